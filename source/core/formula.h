/* The element-wise operations. A new one takes a line here and its arithmetic in formula.inc; both back ends
 * then have its kernel for every dtype. */
#ifndef XMEM_CORE_FORMULA_H
#define XMEM_CORE_FORMULA_H

#include <float.h>
#include <math.h>
#include <stdint.h>

#include "base/portable.h"

/* X(ID, name, results, operands): the results are the first of the operands. A general formula takes any
 * dtype, and the parts of a complex number one by one. */
#define GENERAL_FORMULAS(X) X(ADD, add, 1, 3)

#define FLOAT_FORMULAS(X)                 \
    X(RELU, relu, 1, 2)                   \
    X(TANH, tanh, 1, 2)                   \
    X(RELU_BACKWARD, relu_backward, 1, 3) \
    X(TANH_BACKWARD, tanh_backward, 1, 3) \
    X(ADAMW, adamw, 3, 4)

#define FORMULA_ID(ID, name, results, operands) FORMULA_##ID,
typedef enum { GENERAL_FORMULAS(FORMULA_ID) FLOAT_FORMULAS(FORMULA_ID) } FormulaId;
#undef FORMULA_ID

/* The parameters of FORMULA_ADAMW. */
enum {
    ADAMW_SHRINK,
    ADAMW_MEAN_KEPT,
    ADAMW_MEAN_TAKEN,
    ADAMW_SQUARE_KEPT,
    ADAMW_SQUARE_TAKEN,
    ADAMW_STEP_SIZE,
    ADAMW_ROOT_SCALE,
    ADAMW_EPSILON
};

/* Defines name_u64, name_f32 or name_f64 over one element `x` of each operand, and the parameters `p`. */
#define FORMULA(name) PORTABLE void WIDE(name)(Wide x[], __attribute__((unused)) const Wide p[])

#define Wide uint64_t
#define WIDE(name) name##_u64
#include "core/formula.inc"

#define Wide float
#define WIDE(name) name##_f32
#define MATH(function) function##f
#define LEAST_NORMAL FLT_MIN
#include "core/formula.inc"

#define Wide double
#define WIDE(name) name##_f64
#define MATH(function) function
#define LEAST_NORMAL DBL_MIN
#include "core/formula.inc"

#endif
