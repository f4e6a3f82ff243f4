/* The kernels that have been compiled for each GPU. Any thread may call these, with that GPU current. */
#ifndef XMEM_CORE_EVAL_CUDA_CACHE_H
#define XMEM_CORE_EVAL_CUDA_CACHE_H

#include <cuda.h>

#include "core/eval/cuda/form.h"
#include "core/eval/program.h"

enum { KEPT_KERNELS = 256 };

typedef struct {
    CUfunction function;
    bool can_wait; /* for the kernels before it, so that it may be launched early */
} Kernel;

/* Finds the kernel, or else compiles it. It stays loaded until it has been given back and its launches have
 * run. */
XStatus kernel_take(const Device *gpu, const Form *form, const Program *program, Kernel **kernel);
void kernel_give_back(Kernel *kernel);

/* For tests: how many a GPU has now, and how many have been loaded there. */
typedef struct {
    size_t kept, loaded;
} KernelCounts;
KernelCounts kernel_counts(const Device *gpu);

#endif
