/* Writing and checking the pattern on either side of the bus, without xmem's help. */
#ifndef BENCH_FLUSH_CONTENTS_H
#define BENCH_FLUSH_CONTENTS_H

#include "common/tensors.h"

/* Sets up for lists whose span is at most this. */
void contents_start(size_t largest_span);
void contents_stop(void);

/* For a list that lies packed from `block` on the GPU. Both wait until they are done. */
void contents_write_block(const List *list, void *block, size_t version);
void contents_check_block(const List *list, const void *block, size_t version, const char *mover);

/* As tensors_write and tensors_check, also for tensors that lie packed on the GPU. */
void contents_write(Tensors *tensors);
void contents_check(Tensors *tensors, size_t version, const char *mover);

#endif
