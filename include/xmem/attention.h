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
 * dtype holds, or as f32 does for a narrower one; a query whose scores overflow gives NaN. An infinity or NaN
 * does not pass between a query and a key that it does not see, in the result or in a gradient.
 *
 * Neither this nor its gradient makes a matrix of positions by positions. Both follow what xm_allow_tf32 says
 * at the time of this call. A tape keeps the operands, the result, and two numbers for each query and head.
 * f32 and f64 are read in place if their rows are contiguous, their leading axes merge, and the offset and
 * strides are multiples of 4 where the width is. So are f16 and bf16, with 8 for 4, on tensor cores and in
 * decoding. Other operands are copied first.
 *
 * Decoding is up to 8 queries with at least 4 keys for each. It shares the keys among all threads, in f32.
 *
 * Otherwise a GPU of compute capability 8.0 or later uses tensor cores for widths that are multiples of 4 up
 * to 128, in any float but f64. With f16 and bf16 they round the weights to that dtype, and sum in f32. With
 * f32 and without TF32, they take three products for each, which keep nearly all of f32's digits. Anything
 * else on a GPU is many times slower. Data that is not finite is slower too.
 *
 * On compute capability 9 and 10, cuDNN 9.13 or later does the forward pass in f16 and bf16, if xmem was
 * built with its headers and finds it. That is for widths of 64 and 128, as many queries as keys, a multiple
 * of 256 of them from 1,024 on (from 2,048 for 64), and 32,768 over all heads, without mask or lengths. Each
 * new shape takes about a second. All of the above holds, but the bits are other ones. XMEM_CUDNN=0 in the
 * environment turns it off, and XMEM_CUDNN=verbose tells on stderr what it takes or why not. */
XTensor *xm_attention(const XTensor *q, const XTensor *k, const XTensor *v, XAttention keys);

/* softmax(scale q k' + bias) v, and otherwise the same. A scale of 0 stands for 1 / sqrt(width). A query sees
 * a key only if `keys`, the mask and the lengths all let it.
 *
 * `mask` is XM_NONE, or broadcasts to [..., heads, queries, keys]: booleans, true where a key is seen, or a
 * bias of any float, in which minus infinity hides a key; a query whose scores are all minus infinity gives
 * zeros. The mask is not expanded, except along leading axes that do not merge. f32 takes no TF32 under a
 * mask. A bias has a gradient, which a GPU finds without tensor cores.
 *
 * `lengths` is XM_NONE, or integers that broadcast to [...]: the keys of each sequence that come before its
 * padding. They move no position, so under XM_CAUSAL the last query is still at the last key of k, as in a
 * batch that is padded on the right. A query in the padding sees the keys before it like any other. A length
 * below 0 or above k's positions is XM_ERR_ARGUMENT; a GPU takes it for 0, and fails the next wait. */
XTensor *xm_attention_with(const XTensor *q, const XTensor *k, const XTensor *v, const XTensor *mask,
                           const XTensor *lengths, XAttention keys, double scale);

#ifdef __cplusplus
}
#endif

#endif
