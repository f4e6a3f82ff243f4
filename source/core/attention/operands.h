/* Running attention's kernels on tensors of any layout and dtype. */
#ifndef XMEM_CORE_ATTENTION_OPERANDS_H
#define XMEM_CORE_ATTENTION_OPERANDS_H

#include "core/attention/heads.h"
#include "tensor/tensor.h"

typedef struct {
    XMem *pool;
    bool is_causal, in_tf32;
    double scale;
    const XTensor *tensor[WORKSPACE]; /* NULL for those that the call lacks */
} Attention;

/* Copies the operands that the kernel cannot take as they lie, and finds it workspace. */
XStatus attention_run(const Attention *attention, KernelId id);

/* [..., heads, queries, keys] */
XShape scores_shape(const XTensor *q, const XTensor *k);

/* The same, but 1 along the axes where the mask repeats. The leading ones count as a single axis. */
XShape distinct_mask_shape(const Attention *attention);

#endif
