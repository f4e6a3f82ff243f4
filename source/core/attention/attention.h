/* Attention for the tape. Neither call publishes a failure, or gives a tensor to a scope. */
#ifndef XMEM_CORE_ATTENTION_ATTENTION_H
#define XMEM_CORE_ATTENTION_ATTENTION_H

#include "core/attention/heads.h"
#include "tensor/tensor.h"

typedef struct {
    bool is_causal, in_tf32;
    const XTensor *tensor[ATTENTION_OPERANDS]; /* in the user's dtype and shape, but for LOG_SUMS */
} Attention;

/* Fills the three gradients, given all other tensors but MEANS. They may be views, but do not overlap. */
XStatus attention_backward(const Attention *attention);

#endif
