/* Attention, under the rules of ops.h. */
#ifndef XMEM_ATTENTION_H
#define XMEM_ATTENTION_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

#define XM_MAX_HEAD_WIDTH 256

/* Which keys a query sees: all, or those up to its own position. The last query is at the last key's
 * position, so a few new queries can follow a cache of keys. */
typedef enum { XM_ALL_KEYS = 0, XM_CAUSAL } XAttention;

/* softmax(q k' / sqrt(width)) v for each head. The operands and the result are floats without lanes, of shape
 * [..., positions, heads, width]. k and v have one shape, which may differ from that of q and the result in
 * its positions, of which there are at most 2^29. A query that sees no key gives zeros. An infinity or NaN
 * does not pass between a query and a key that it does not see, in the result or in a gradient.
 *
 * Neither this nor its gradient makes a matrix of positions by positions. Both follow what xm_allow_tf32 says
 * at the time of this call. */
XTensor *xm_attention(const XTensor *q, const XTensor *k, const XTensor *v, XAttention keys);

#ifdef __cplusplus
}
#endif

#endif
