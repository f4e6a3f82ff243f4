/* cuDNN's fused attention, for the forward pass in f16 and bf16. Its backward pass is of no use here: on
 * generation 90 it either sums in an open order or keeps a matrix of positions by positions. */
#ifndef XMEM_CORE_ATTENTION_CUDA_FUSED_H
#define XMEM_CORE_ATTENTION_CUDA_FUSED_H

#include "core/attention/heads.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { FUSED_ALIGNMENT = 256 };

/* For a call of KERNEL_ATTENTION, whose addresses are not known yet: the workspace with which cuDNN takes it,
 * or 0 if it does not. It takes only shapes that fill the blocks and strips of our own pass. */
XStatus fused_workspace(const Device *device, const KernelCall *call, size_t *bytes);

/* For a call with that workspace. Writes the result, and the log totals. */
XStatus fused_attend(Queue queue, const Heads *heads);

/* [all heads, queries] in the workspace: the natural logarithm of the sum of exp(score). */
PORTABLE float *fused_log_totals(const Heads *heads) {
    char *workspace = heads->operand[WORKSPACE].data;
    return (float *)(workspace + (0 - (uintptr_t)workspace) % FUSED_ALIGNMENT);
}

#ifdef __cplusplus
}
#endif

#endif
