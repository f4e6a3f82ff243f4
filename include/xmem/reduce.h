/* Reductions over any set of axes, softmax and the norms of layers, under the rules of ops.h.
 *
 *     xm_sum(x, XM_ALL_AXES)
 *     xm_mean(x, XM_AXIS(0) | XM_AXIS(-1) | XM_KEEP_AXES)
 *
 * Accuracy   The host accumulates in f64. A GPU accumulates floats under 64 bits in f32: a reduction over
 *            stretches of a row, which it adds in f64; softmax, the norms and cross-entropy over the whole
 *            row. The order follows from the device, dtype, shape, strides and address modulo 16, so two
 *            layouts may differ in the last bits. On a GPU a probability under 2^-126 is 0, except in f64.
 * Range      A sum, mean, variance or norm is infinite only if its value is out of range. Rows that
 *            need rescaling for that, or hold an infinity or NaN, are slower.
 * Workspace  Long rows, and reduced axes that do not form one in memory, take 8 to 32 bytes a stretch. x is
 *            copied if more than five axes cannot be merged, and by xm_argmax and xm_argmin if their axes do
 *            not form one in row-major order.
 */
#ifndef XMEM_REDUCE_H
#define XMEM_REDUCE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A set of axes, joined with |. The result lacks them, or with XM_KEEP_AXES has them with length 1. The empty
 * set, 0, reduces each element alone. An axis that is named twice counts once. One that the tensor lacks is
 * XM_ERR_ARGUMENT. */
typedef uint64_t XAxes;

/* An axis from -28 to 31; a negative one counts from the end. The argument is evaluated twice. */
#define XM_AXIS(axis) ((XAxes)1 << ((XAxes)(axis) + 28 < 60 ? (XAxes)(axis) + 28 : 60))
#define XM_ALL_AXES ((XAxes)1 << 62)
#define XM_KEEP_AXES ((XAxes)1 << 63)

/* For any dtype. Booleans and signed integers give i64 and unsigned ones u64, which wrap. No terms give 0. */
XTensor *xm_sum(const XTensor *x, XAxes axes);

/* Sums floats or complex numbers over the axes along which `shape` would be broadcast to the tensor, and so
 * gives the gradient of a broadcast operand. XM_ERR_SHAPE if `shape` does not broadcast to the tensor's. */
XTensor *xm_sum_to(const XTensor *x, XShape shape);

/* For any dtype. Booleans and integers give f64. No terms give NaN. */
XTensor *xm_mean(const XTensor *x, XAxes axes);

/* The sum of the n squared distances from the mean, over max(n - correction, 0). The correction is finite: 0
 * for a whole population and 1 for a sample. A large mean costs no accuracy. For real dtypes; booleans and
 * integers give f64. */
XTensor *xm_variance(const XTensor *x, XAxes axes, double correction);

/* The greatest or least element, or NaN if there is one among them. For real dtypes. To reduce an empty axis
 * is XM_ERR_SHAPE. */
XTensor *xm_max(const XTensor *x, XAxes axes);
XTensor *xm_min(const XTensor *x, XAxes axes);

/* Where the first such element lies, as i64. Over several axes it is the row-major number within them. */
XTensor *xm_argmax(const XTensor *x, XAxes axes);
XTensor *xm_argmin(const XTensor *x, XAxes axes);

/* The running sums along an axis, the first of which is the first element. Dtypes are as for xm_sum. Floats
 * are summed in f64 on every device. A few long rows take workspace, some 16 bytes for 128 numbers at
 * most. x is copied unless the axes before that one can be merged, and likewise those after it. */
XTensor *xm_cumsum(const XTensor *x, int axis);

/* exp(x) / sum(exp(x)) along an axis of floats, and its logarithm, without overflow. -infinity rules an
 * element out. A row with NaN or +infinity, or with only -infinity, becomes NaN. */
XTensor *xm_softmax(const XTensor *x, int axis);
XTensor *xm_log_softmax(const XTensor *x, int axis);

/* (x - mean) / sqrt(variance + epsilon) along the last axis of floats, with no correction of the variance. A
 * large mean costs no accuracy. `epsilon` is finite and at least 0; 1e-5 is usual. */
XTensor *xm_standardize(const XTensor *x, double epsilon);

/* The same, times `weight` plus `bias`, which may be XM_NONE. They are vectors as long as the last axis. Both
 * have x's dtype, or both are f32 beside a narrower x, as master weights are: they are then not rounded, and
 * their gradients are f32. A tape keeps x and the weight. */
XTensor *xm_layer_norm(const XTensor *x, const XTensor *weight, const XTensor *bias, double epsilon);

/* x / sqrt(mean(x^2) + epsilon) * weight along the last axis, rounded once. The weight may be XM_NONE, and
 * all else is as for xm_layer_norm. */
XTensor *xm_rms_norm(const XTensor *x, const XTensor *weight, double epsilon);

#ifdef __cplusplus
}
#endif

#endif
