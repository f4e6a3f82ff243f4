/* The text that NVRTC compiles. */
#ifndef XMEM_CORE_EVAL_CUDA_SOURCE_H
#define XMEM_CORE_EVAL_CUDA_SOURCE_H

#include "core/eval/cuda/form.h"
#include "core/eval/program.h"

/* For free(); NULL with a cause. It is made of the library's own names and of places in lists, so nothing
 * that a user has written is in it, not even a number. */
char *kernel_source(const Form *form, const Program *program);

/* All that it includes. */
typedef struct {
    int count;
    const char *const *names;
    const char *const *texts;
} Headers;
extern const Headers kernel_headers;

#endif
