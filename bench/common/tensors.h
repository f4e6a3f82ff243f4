/* The tensors of a list, laid out in a pool as a measurement needs them. */
#ifndef BENCH_TENSORS_H
#define BENCH_TENSORS_H

#include "list.h"

typedef struct {
    const List *list;
    XTensor **handles;
    void **addresses; /* good while the tensors are locked */
    size_t version;   /* of the pattern last written to them */
    XTensor **spacers;
    size_t spacer_count;
} Tensors;

/* A pool whose step is LIST_STEP. */
XMem *list_pool_new(int dev_id, XMemKind kind);

/* New tensors, scattered over `pool`. */
Tensors tensors_new(const List *list, XMem *pool);
void tensors_free(Tensors *tensors);

/* Replaces the tensors by new ones in `pool`: in a shuffled order, with other blocks between them, and none
 * touching the one before it in the list. */
void tensors_scatter(Tensors *tensors, XMem *pool);

/* The seconds from the call of xm_flush until all of its work has ended. */
double tensors_flush(Tensors *tensors, XMem *to);

void tensors_lock(Tensors *tensors, XAccess access);
void tensors_unlock(Tensors *tensors);

/* For tensors on the host: writes a new version of the pattern, and checks for a given one. */
void tensors_write(Tensors *tensors);
void tensors_check(Tensors *tensors, size_t version, const char *mover);

#endif
