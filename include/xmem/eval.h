/* Fused formulas: element-wise arithmetic in one pass over memory, under the rules of elementwise.h.
 *
 *     XTensor *y = xm_eval("(a - b) * tanh(c) + 2", (XTensor *[]){x, mean, gate}, 3);
 *
 * Letters    a to z are the operands in their order. One that the formula does not name plays no part.
 * Numbers    They are written as in C, in any locale, but never in octal and with no suffix other than a
 *            float's f; or inf, nan or pi.
 * Operators  ?: || && == != < <= > >= + - * / % and the unary - + ! have C's precedence and meaning. So
 *            / and % of integers cut towards 0, and % of floats is fmod. An integer over 0 gives 0.
 * Functions  Those of elementwise.h without their xm_, such as gelu(a) or leaky_relu(a, 0.1); and max, min,
 *            pow, fabs, fmod, isnan and isfinite. Where one takes a double it takes a number, but clip
 *            takes any bounds. A dtype's name is a cast: bf16(f32(a) * b).
 * Dtypes     Values that meet have one dtype, or are a complex one and its real part's. A number takes the
 *            dtype that it meets, and so does a boolean, as 0 or 1: (a > 0) * b has b's. If they meet none,
 *            as in a > 0 ? 1 : -1, they take that of the first operand that is not boolean, or else i32.
 *            For integers a number is one of the dtype's values, and below 2^53; a / 2.0 is refused, since
 *            C would not cut it. Any dtype is a condition.
 * Bits       They are those of the separate calls, but for a NaN's. Floats under 32 bits are computed in
 *            f32, numbers too, and rounded only by a cast and at the end.
 * Sparse     With a sparse operand the separate calls are made and recorded, with their temporaries and
 *            waits. So the result is sparse where theirs is, as for -a * 2 + b * b. Only the last call
 *            writes into `dst`, and under 32 bits that is a cast of the wider result.
 * Tape       It records one operation, which keeps no more than the operands. One more pass gives all their
 *            gradients. That of an operand which is broadcast is then summed from a temporary.
 * GPU        A formula is one kernel. NVRTC compiles it on first use, in some tenths of a second, and again
 *            for other dtypes or kinds of layout, but not for other numbers. A GPU keeps 256 kernels; the
 *            next one waits for it, and drops the half that has lain idle longest. Without the toolkit's
 *            libnvrtc the call is XM_ERR_UNSUPPORTED.
 * Errors     A bad formula is XM_ERR_ARGUMENT, with the column, from 1, and the cause. A dtype that a
 *            function does not take is XM_ERR_UNSUPPORTED. */
#ifndef XMEM_EVAL_H
#define XMEM_EVAL_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The most characters of a formula, and how deep its brackets, calls, unary operators and ?: may nest. */
#define XM_MAX_FORMULA_LENGTH 1024
#define XM_MAX_FORMULA_DEPTH 64

/* For 1 to 26 operands. Of dense ones, it reads each once, and allocates only the result. */
XTensor *xm_eval(const char *formula, XTensor *const *operands, size_t count);
XStatus xm_eval_into(XTensor *dst, const char *formula, XTensor *const *operands, size_t count);

#ifdef __cplusplus
}
#endif

#endif
