/* Seeded random numbers for tensors of floats, under the rules of ops.h.
 *
 * A value depends only on the seed, the other arguments and its row-major place in the tensor, lanes counted.
 * So it has the same bits on every device and in every layout, and equal seeds repeat the same numbers: give
 * each fill its own. A view that repeats elements cannot be filled: XM_ERR_ARGUMENT. Nor can a sparse
 * tensor: XM_ERR_UNSUPPORTED. */
#ifndef XMEM_RANDOM_H
#define XMEM_RANDOM_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Uniform in [low, high): rounding to the dtype never yields `high`, unless `low` rounds to it too. The
 * difference high - low is finite and at least 0, or the call is XM_ERR_ARGUMENT. */
XStatus xm_fill_uniform(XTensor *tensor, double low, double high, uint64_t seed);

/* Normal. Both figures are finite and the standard deviation is not negative, or it is XM_ERR_ARGUMENT. */
XStatus xm_fill_normal(XTensor *tensor, double mean, double deviation, uint64_t seed);

/* Sets each element to 0 with the probability `rate`, in [0, 1], and divides the others by 1 - rate. The same
 * seed drops the same places, so a tape keeps no mask. */
XTensor *xm_dropout(const XTensor *x, double rate, uint64_t seed);

#ifdef __cplusplus
}
#endif

#endif
