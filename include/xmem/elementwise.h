/* Element-wise operations, under the rules of ops.h.
 *
 * Shapes    Inputs broadcast as in NumPy, or the call is XM_ERR_SHAPE.
 * Integers  They wrap. Booleans count as 0 and 1, and any result but 0 is true. A double that is given with
 *           either must be one of the dtype's values, or the call is XM_ERR_ARGUMENT.
 * Accuracy  The functions of math.h are within 4 units in the last place, so devices may differ in the last
 *           bits. On one device, a value gives the same bits in every place and layout.
 * Sparse    The result is sparse if it must be zero wherever nothing is stored. That is so for a product with
 *           a sparse factor, and for a sparse dividend over a dense divisor: what is not stored stays +0,
 *           even times an infinity or NaN, or over 0. Otherwise it is so if the operation gives 0 for zeros,
 *           and each input is sparse or one dense element, which is then waited for; xm_where also takes
 *           dense inputs that cannot matter. But a sum with a dense term is dense.
 *           The entries are those of the sparse inputs, repeated where one is broadcast: those that all have
 *           in a product, and else those that any has, for whose number it waits. Computed zeros stay stored.
 *           For a dense result a sparse input is made dense, unless it is a term of the result's shape.
 * In place  xm_NAME_into writes the result into `dst`: a view of the result's dtype, to whose shape the
 *           inputs broadcast, and which repeats no elements. `dst` may be an input, as in
 *           xm_add_into(sum, sum, term), and then nothing is allocated unless a clone shares its data. An
 *           input that overlaps it in another way is read as it was before the call, through a temporary.
 *           A sparse `dst` keeps its keys if the result is sparse and all other inputs are single elements.
 *           Else it gets the result's entries, or its elements that are not zero; that allocates, and while
 *           it is locked is XM_ERR_IN_USE. */
#ifndef XMEM_ELEMENTWISE_H
#define XMEM_ELEMENTWISE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* a + b, a - b and a * b, for all dtypes. */
XTensor *xm_add(const XTensor *a, const XTensor *b);
XStatus xm_add_into(XTensor *dst, const XTensor *a, const XTensor *b);
XTensor *xm_subtract(const XTensor *a, const XTensor *b);
XStatus xm_subtract_into(XTensor *dst, const XTensor *a, const XTensor *b);
XTensor *xm_multiply(const XTensor *a, const XTensor *b);
XStatus xm_multiply_into(XTensor *dst, const XTensor *a, const XTensor *b);

/* a / b, for floats and complex numbers. */
XTensor *xm_divide(const XTensor *a, const XTensor *b);
XStatus xm_divide_into(XTensor *dst, const XTensor *a, const XTensor *b);

/* Python's a // b and a % b, for real numbers. With integers, both are 0 where b is 0. */
XTensor *xm_floor_divide(const XTensor *a, const XTensor *b);
XStatus xm_floor_divide_into(XTensor *dst, const XTensor *a, const XTensor *b);
XTensor *xm_remainder(const XTensor *a, const XTensor *b);
XStatus xm_remainder_into(XTensor *dst, const XTensor *a, const XTensor *b);

/* a to the power of b, for floats. */
XTensor *xm_power(const XTensor *a, const XTensor *b);
XStatus xm_power_into(XTensor *dst, const XTensor *a, const XTensor *b);

/* The greater and the lesser of two real numbers; NaN if either is. */
XTensor *xm_maximum(const XTensor *a, const XTensor *b);
XStatus xm_maximum_into(XTensor *dst, const XTensor *a, const XTensor *b);
XTensor *xm_minimum(const XTensor *a, const XTensor *b);
XStatus xm_minimum_into(XTensor *dst, const XTensor *a, const XTensor *b);

/* Comparisons give booleans. These two take all dtypes. */
XTensor *xm_equal(const XTensor *a, const XTensor *b);
XStatus xm_equal_into(XTensor *dst, const XTensor *a, const XTensor *b);
XTensor *xm_not_equal(const XTensor *a, const XTensor *b);
XStatus xm_not_equal_into(XTensor *dst, const XTensor *a, const XTensor *b);

/* These take real numbers. */
XTensor *xm_less(const XTensor *a, const XTensor *b);
XStatus xm_less_into(XTensor *dst, const XTensor *a, const XTensor *b);
XTensor *xm_less_equal(const XTensor *a, const XTensor *b);
XStatus xm_less_equal_into(XTensor *dst, const XTensor *a, const XTensor *b);
XTensor *xm_greater(const XTensor *a, const XTensor *b);
XStatus xm_greater_into(XTensor *dst, const XTensor *a, const XTensor *b);
XTensor *xm_greater_equal(const XTensor *a, const XTensor *b);
XStatus xm_greater_equal_into(XTensor *dst, const XTensor *a, const XTensor *b);

/* Booleans from any dtype, in which all but zero is true. */
XTensor *xm_logical_and(const XTensor *a, const XTensor *b);
XStatus xm_logical_and_into(XTensor *dst, const XTensor *a, const XTensor *b);
XTensor *xm_logical_or(const XTensor *a, const XTensor *b);
XStatus xm_logical_or_into(XTensor *dst, const XTensor *a, const XTensor *b);
XTensor *xm_logical_not(const XTensor *x);
XStatus xm_logical_not_into(XTensor *dst, const XTensor *x);

/* Booleans from floats and complex numbers. */
XTensor *xm_is_nan(const XTensor *x);
XStatus xm_is_nan_into(XTensor *dst, const XTensor *x);
XTensor *xm_is_finite(const XTensor *x);
XStatus xm_is_finite_into(XTensor *dst, const XTensor *x);

/* -x, x * x and the complex conjugate, for all dtypes. */
XTensor *xm_negate(const XTensor *x);
XStatus xm_negate_into(XTensor *dst, const XTensor *x);
XTensor *xm_square(const XTensor *x);
XStatus xm_square_into(XTensor *dst, const XTensor *x);
XTensor *xm_conjugate(const XTensor *x);
XStatus xm_conjugate_into(XTensor *dst, const XTensor *x);

/* For all dtypes. Those of a complex number are floats of its precision. */
XTensor *xm_abs(const XTensor *x);
XStatus xm_abs_into(XTensor *dst, const XTensor *x);
XTensor *xm_real_part(const XTensor *x);
XStatus xm_real_part_into(XTensor *dst, const XTensor *x);
XTensor *xm_imaginary_part(const XTensor *x);
XStatus xm_imaginary_part_into(XTensor *dst, const XTensor *x);

/* -1, 0 or 1 for a real number, and NaN for NaN. */
XTensor *xm_sign(const XTensor *x);
XStatus xm_sign_into(XTensor *dst, const XTensor *x);

/* 1 / x and e to the power of x, for floats and complex numbers. */
XTensor *xm_reciprocal(const XTensor *x);
XStatus xm_reciprocal_into(XTensor *dst, const XTensor *x);
XTensor *xm_exp(const XTensor *x);
XStatus xm_exp_into(XTensor *dst, const XTensor *x);

/* As in math.h, for floats; rsqrt is 1 / sqrt(x). */
XTensor *xm_sqrt(const XTensor *x);
XStatus xm_sqrt_into(XTensor *dst, const XTensor *x);
XTensor *xm_rsqrt(const XTensor *x);
XStatus xm_rsqrt_into(XTensor *dst, const XTensor *x);
XTensor *xm_expm1(const XTensor *x);
XStatus xm_expm1_into(XTensor *dst, const XTensor *x);
XTensor *xm_log(const XTensor *x);
XStatus xm_log_into(XTensor *dst, const XTensor *x);
XTensor *xm_log1p(const XTensor *x);
XStatus xm_log1p_into(XTensor *dst, const XTensor *x);
XTensor *xm_sin(const XTensor *x);
XStatus xm_sin_into(XTensor *dst, const XTensor *x);
XTensor *xm_cos(const XTensor *x);
XStatus xm_cos_into(XTensor *dst, const XTensor *x);
XTensor *xm_tan(const XTensor *x);
XStatus xm_tan_into(XTensor *dst, const XTensor *x);
XTensor *xm_erf(const XTensor *x);
XStatus xm_erf_into(XTensor *dst, const XTensor *x);

/* To whole numbers, for floats. xm_round takes ties to the even one. */
XTensor *xm_floor(const XTensor *x);
XStatus xm_floor_into(XTensor *dst, const XTensor *x);
XTensor *xm_ceil(const XTensor *x);
XStatus xm_ceil_into(XTensor *dst, const XTensor *x);
XTensor *xm_round(const XTensor *x);
XStatus xm_round_into(XTensor *dst, const XTensor *x);

/* Activations, for floats: max(x, 0), 1 / (1 + exp(-x)), tanh(x), x * sigmoid(x) and log(1 + exp(x)). */
XTensor *xm_relu(const XTensor *x);
XStatus xm_relu_into(XTensor *dst, const XTensor *x);
XTensor *xm_sigmoid(const XTensor *x);
XStatus xm_sigmoid_into(XTensor *dst, const XTensor *x);
XTensor *xm_tanh(const XTensor *x);
XStatus xm_tanh_into(XTensor *dst, const XTensor *x);
XTensor *xm_silu(const XTensor *x);
XStatus xm_silu_into(XTensor *dst, const XTensor *x);
XTensor *xm_softplus(const XTensor *x);
XStatus xm_softplus_into(XTensor *dst, const XTensor *x);

/* silu(gate) * x, for floats: the middle of a SwiGLU layer, whose operands may be the halves of one
 * projection. A tape keeps only those two. */
XTensor *xm_gated_silu(const XTensor *gate, const XTensor *x);
XStatus xm_gated_silu_into(XTensor *dst, const XTensor *gate, const XTensor *x);

/* x times the normal distribution's share below x; and GPT-2's approximation of that by tanh. */
XTensor *xm_gelu(const XTensor *x);
XStatus xm_gelu_into(XTensor *dst, const XTensor *x);
XTensor *xm_gelu_tanh(const XTensor *x);
XStatus xm_gelu_tanh_into(XTensor *dst, const XTensor *x);

/* x where it is at least 0, and else slope * x, for floats. */
XTensor *xm_leaky_relu(const XTensor *x, double slope);
XStatus xm_leaky_relu_into(XTensor *dst, const XTensor *x, double slope);

/* factor * x, for all dtypes. A sparse view keeps its keys and strides, here and in xm_cast. */
XTensor *xm_scale(const XTensor *x, double factor);
XStatus xm_scale_into(XTensor *dst, const XTensor *x, double factor);

/* factor * x + shift, for all dtypes. */
XTensor *xm_affine(const XTensor *x, double factor, double shift);
XStatus xm_affine_into(XTensor *dst, const XTensor *x, double factor, double shift);

/* a + factor * b, for all dtypes. */
XTensor *xm_add_scaled(const XTensor *a, const XTensor *b, double factor);
XStatus xm_add_scaled_into(XTensor *dst, const XTensor *a, const XTensor *b, double factor);

/* The nearest value in [low, high], for real numbers; NaN stays. A bound may lie beyond the dtype's values on
 * its own side, as an infinity does. XM_ERR_ARGUMENT unless low <= high. */
XTensor *xm_clip(const XTensor *x, double low, double high);
XStatus xm_clip_into(XTensor *dst, const XTensor *x, double low, double high);

/* a where the condition holds, and else b, for all dtypes. The condition is booleans with their lanes. */
XTensor *xm_where(const XTensor *condition, const XTensor *a, const XTensor *b);
XStatus xm_where_into(XTensor *dst, const XTensor *condition, const XTensor *a, const XTensor *b);

/* x where `keep` holds, and else `fill`. */
XTensor *xm_mask(const XTensor *x, const XTensor *keep, double fill);
XStatus xm_mask_into(XTensor *dst, const XTensor *x, const XTensor *keep, double fill);

/* The values as another dtype with as many lanes, the same on every device but for the bits of a NaN. Floats
 * round to nearest, ties to even; a large integer may be rounded twice on its way to a bf16. A float becomes
 * an integer by dropping its fraction, and then takes the nearest value in range; NaN becomes 0. Integers
 * wrap, complex numbers lose their imaginary part, and all but zero is true. */
XTensor *xm_cast(const XTensor *x, XDType dtype);
XStatus xm_cast_into(XTensor *dst, const XTensor *x);

#ifdef __cplusplus
}
#endif

#endif
