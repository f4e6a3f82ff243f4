/* Operations on two tensors whose axes are matched by labels, under the rules of ops.h.
 *
 * A spec is written as for NumPy's einsum, "bij,bjk->bik": a letter for each axis of a, of b, and after the
 * arrow of the result. Case matters and blanks do not. A scalar has no letters. Once in each term, "..."
 * stands for any number of axes, which are matched from the last. A letter that one operand repeats takes
 * the diagonal of those axes. Between the operands, an axis of length 1 broadcasts.
 *
 * A spec that is NULL or malformed is XM_ERR_ARGUMENT. One that does not fit the ranks, gives a label two
 * lengths, or asks for more than XM_MAX_RANK axes is XM_ERR_SHAPE. */
#ifndef XMEM_EINSUM_H
#define XMEM_EINSUM_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The products of a and b, summed over the labels that the result lacks. Without an arrow, the result has the
 * axes of "...", and then the letters that occur just once, in ASCII order. For the dtypes of xm_matmul;
 * nothing is conjugated. A label that only one operand has is summed first; for 16-bit floats all is then
 * computed on f32 copies, and rounded once. Workspace holds such sums and copies, and a copy of an operand or
 * the result where a BLAS cannot take it as it lies.
 *
 * It is one batched product. An operand is copied if its batch, free or contracted labels do not make one
 * axis, or if its matrices have no stride of 1. The result is copied unless its labels are the batch's, then
 * one operand's, then the other's. Spared are a batch of two axes whose outer one is short or whose products
 * are large, as in "bqhd,bkhd->bhqk"; and one free label in front if the last ones span 16 elements, as in
 * "ijk,jl->ilk". "bi,bi->b" runs as xm_dot in f32 and f64, and "ij,ij->ij" as xm_multiply. */
XTensor *xm_einsum(const char *spec, const XTensor *a, const XTensor *b);

/* a + b as by xm_add, with the axes matched by their labels: "ij,ji" adds the transpose of b. An operand is
 * repeated along the labels that it lacks, and the result must have them all. Without an arrow, it has them
 * in the order in which they first occur. Neither operand is copied. */
XTensor *xm_add_by_labels(const char *spec, const XTensor *a, const XTensor *b);

#ifdef __cplusplus
}
#endif

#endif
