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
 * its positions, of which there are at most 2^29, and in its heads: with 3 for q's 9, q's first 3 heads share
 * the first, which is not copied. A query that sees no key gives zeros. Scores may be half as great as the
 * dtype holds; a query whose scores overflow gives NaN. An infinity or NaN does not pass between a query and
 * a key that it does not see, in the result or in a gradient.
 *
 * Neither this nor its gradient makes a matrix of positions by positions. Both follow what xm_allow_tf32 says
 * at the time of this call. A tape keeps the operands, the result, and two numbers for each query and head.
 * f32 and f64 are read in place if their rows are contiguous, their leading axes merge, and the offset and
 * strides are multiples of 4 where the width is. Other operands are copied first.
 *
 * A GPU of compute capability 8.0 or later uses tensor cores for widths that are multiples of 4 up to 128, in
 * any float but f64; without TF32, it takes three such products for each, which keep nearly all of f32's
 * digits. Anything else on a GPU is many times slower. Data that is not finite is slower too. */
XTensor *xm_attention(const XTensor *q, const XTensor *k, const XTensor *v, XAttention keys);

#ifdef __cplusplus
}
#endif

#endif
