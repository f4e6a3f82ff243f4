/* Attention, under the rules of ops.h. */
#ifndef XMEM_ATTENTION_H
#define XMEM_ATTENTION_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Which keys a query sees: all, or those up to its own position. */
typedef enum { XM_ALL_KEYS = 0, XM_CAUSAL } XAttention;

/* softmax(q k' / sqrt(width)) v for each head. The operands and the result are [..., positions, heads,
 * width]. Neither this nor its gradient makes a matrix of positions by positions. */
XTensor *xm_attention(const XTensor *q, const XTensor *k, const XTensor *v, XAttention keys);

#ifdef __cplusplus
}
#endif

#endif
