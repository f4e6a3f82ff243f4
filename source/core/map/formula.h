/* The element-wise operations. A new one takes a line here, its arithmetic in arithmetic.inc, and its public
 * functions and its gradient in math/elementwise.c, which eval/derive.c repeats for fused formulas; one that
 * calls a function of core/cpu/vector.h also joins has_vector_math in cpu/apply.c. Both back ends then have
 * its kernel for every dtype. */
#ifndef XMEM_CORE_MAP_FORMULA_H
#define XMEM_CORE_MAP_FORMULA_H

#include "xmem/tensor.h"

enum { MAX_INPUTS = 3, MAP_OPERANDS = 1 + MAX_INPUTS, MAX_NUMBERS = 2 };

/* The dtype of a result: that of the inputs, that of their parts, or bool. */
typedef enum { GIVES_SAME, GIVES_PART, GIVES_TRUTH } Gives;

// clang-format off
/* X(ID, name, inputs, gives, w), where `w` is handed through. They are listed by the dtypes that they take.
 * All dtypes: */
#define ANY_FORMULAS(X, w)                              \
    X(CONSTANT, constant, 0, GIVES_SAME, w)             \
    X(COPY, copy, 1, GIVES_SAME, w)                     \
    X(NEGATE, negate, 1, GIVES_SAME, w)                 \
    X(SQUARE, square, 1, GIVES_SAME, w)                 \
    X(ABS, abs, 1, GIVES_PART, w)                       \
    X(CONJUGATE, conjugate, 1, GIVES_SAME, w)           \
    X(REAL_PART, real_part, 1, GIVES_PART, w)           \
    X(IMAGINARY_PART, imaginary_part, 1, GIVES_PART, w) \
    X(SCALE, scale, 1, GIVES_SAME, w)                   \
    X(AFFINE, affine, 1, GIVES_SAME, w)                 \
    X(LOGICAL_NOT, logical_not, 1, GIVES_TRUTH, w)      \
    X(ADD, add, 2, GIVES_SAME, w)                       \
    X(SUBTRACT, subtract, 2, GIVES_SAME, w)             \
    X(MULTIPLY, multiply, 2, GIVES_SAME, w)             \
    X(ADD_SCALED, add_scaled, 2, GIVES_SAME, w)         \
    X(EQUAL, equal, 2, GIVES_TRUTH, w)                  \
    X(NOT_EQUAL, not_equal, 2, GIVES_TRUTH, w)          \
    X(LOGICAL_AND, logical_and, 2, GIVES_TRUTH, w)      \
    X(LOGICAL_OR, logical_or, 2, GIVES_TRUTH, w)        \
    X(MASK, mask, 2, GIVES_SAME, w)                     \
    X(WHERE, where, 3, GIVES_SAME, w)

/* All but complex numbers: */
#define ORDERED_FORMULAS(X, w)                              \
    X(SIGN, sign, 1, GIVES_SAME, w)                         \
    X(CLIP, clip, 1, GIVES_SAME, w)                         \
    X(FLOOR_DIVIDE, floor_divide, 2, GIVES_SAME, w)         \
    X(REMAINDER, remainder, 2, GIVES_SAME, w)               \
    X(TRUNCATED_DIVIDE, truncated_divide, 2, GIVES_SAME, w) \
    X(FMOD, fmod, 2, GIVES_SAME, w)                         \
    X(MAXIMUM, maximum, 2, GIVES_SAME, w)                   \
    X(MINIMUM, minimum, 2, GIVES_SAME, w)                   \
    X(LESS, less, 2, GIVES_TRUTH, w)                        \
    X(LESS_EQUAL, less_equal, 2, GIVES_TRUTH, w)            \
    X(GREATER, greater, 2, GIVES_TRUTH, w)                  \
    X(GREATER_EQUAL, greater_equal, 2, GIVES_TRUTH, w)

/* Floats and complex numbers: */
#define INEXACT_FORMULAS(X, w)                  \
    X(RECIPROCAL, reciprocal, 1, GIVES_SAME, w) \
    X(EXP, exp, 1, GIVES_SAME, w)               \
    X(IS_NAN, is_nan, 1, GIVES_TRUTH, w)        \
    X(IS_FINITE, is_finite, 1, GIVES_TRUTH, w)  \
    X(DIVIDE, divide, 2, GIVES_SAME, w)

/* Floats: */
#define REAL_FORMULAS(X, w)                                       \
    X(SQRT, sqrt, 1, GIVES_SAME, w)                               \
    X(RSQRT, rsqrt, 1, GIVES_SAME, w)                             \
    X(EXPM1, expm1, 1, GIVES_SAME, w)                             \
    X(LOG, log, 1, GIVES_SAME, w)                                 \
    X(LOG1P, log1p, 1, GIVES_SAME, w)                             \
    X(SIN, sin, 1, GIVES_SAME, w)                                 \
    X(COS, cos, 1, GIVES_SAME, w)                                 \
    X(TAN, tan, 1, GIVES_SAME, w)                                 \
    X(ERF, erf, 1, GIVES_SAME, w)                                 \
    X(FLOOR, floor, 1, GIVES_SAME, w)                             \
    X(CEIL, ceil, 1, GIVES_SAME, w)                               \
    X(ROUND, round, 1, GIVES_SAME, w)                             \
    X(RELU, relu, 1, GIVES_SAME, w)                               \
    X(LEAKY_RELU, leaky_relu, 1, GIVES_SAME, w)                   \
    X(SIGMOID, sigmoid, 1, GIVES_SAME, w)                         \
    X(TANH, tanh, 1, GIVES_SAME, w)                               \
    X(GELU, gelu, 1, GIVES_SAME, w)                               \
    X(GELU_TANH, gelu_tanh, 1, GIVES_SAME, w)                     \
    X(SILU, silu, 1, GIVES_SAME, w)                               \
    X(SOFTPLUS, softplus, 1, GIVES_SAME, w)                       \
    X(POWER, power, 2, GIVES_SAME, w)                             \
    X(GATED_SILU, gated_silu, 2, GIVES_SAME, w)                   \
    X(RELU_BACKWARD, relu_backward, 2, GIVES_SAME, w)             \
    X(LEAKY_RELU_BACKWARD, leaky_relu_backward, 2, GIVES_SAME, w) \
    X(SIGMOID_BACKWARD, sigmoid_backward, 2, GIVES_SAME, w)       \
    X(TANH_BACKWARD, tanh_backward, 2, GIVES_SAME, w)             \
    X(GELU_BACKWARD, gelu_backward, 2, GIVES_SAME, w)             \
    X(GELU_TANH_BACKWARD, gelu_tanh_backward, 2, GIVES_SAME, w)   \
    X(SILU_BACKWARD, silu_backward, 2, GIVES_SAME, w)             \
    X(SOFTPLUS_BACKWARD, softplus_backward, 2, GIVES_SAME, w)     \
    X(GATED_SILU_BACKWARD, gated_silu_backward, 3, GIVES_SAME, w)
// clang-format on

/* Those of each kind of wide type. Floats have them all. */
#define INTEGER_FORMULAS(X, w) ANY_FORMULAS(X, w) ORDERED_FORMULAS(X, w)
#define COMPLEX_FORMULAS(X, w) ANY_FORMULAS(X, w) INEXACT_FORMULAS(X, w)
#define FLOAT_FORMULAS(X, w) INTEGER_FORMULAS(X, w) INEXACT_FORMULAS(X, w) REAL_FORMULAS(X, w)

#define FORMULA_ID(ID, ...) FORMULA_##ID,
typedef enum { FLOAT_FORMULAS(FORMULA_ID, ) } FormulaId;
#undef FORMULA_ID

/* A formula with its arguments. */
typedef struct {
    FormulaId formula;
    const XTensor *input[MAX_INPUTS]; /* NULL after the last */
    double number[MAX_NUMBERS];
    XDType dtype; /* of the result, for FORMULA_COPY and FORMULA_CONSTANT; else 0, or as domain_of has it */
} Map;

#endif
