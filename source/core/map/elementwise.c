/* The public forms of the formulas. */
#include "xmem/elementwise.h"

#include "core/compose.h"
#include "core/grad/rules.h"
#include "core/map/map.h"

static inline XTensor *apply(const char *call, const Map *map) {
    return tape_is_open() ? record_map(call, map_new(map), map) : map_new(map);
}

static inline XStatus apply_into(const char *call, XTensor *dst, const Map *map) {
    return tape_is_open() ? tape_record_write(map_into(dst, map), call, dst, map->input) : map_into(dst, map);
}

#define UNWRAP(...) __VA_ARGS__

/* Defines xm_NAME and xm_NAME_into from their parameters, the test that each tensor is live, and a Map's
 * fields. */
// NOLINTBEGIN(bugprone-macro-parentheses): a definition cannot stand in them
#define OPERATION(name, parameters, present, ...)                                                           \
    XTensor *xm_##name(UNWRAP parameters) {                                                                 \
        return (present) ? DELIVER(apply(__func__, &(Map){__VA_ARGS__})) : MISSING_RESULT();                \
    }                                                                                                       \
    XStatus xm_##name##_into(XTensor *dst, UNWRAP parameters) {                                             \
        return LIVE(dst) && (present) ? REPORT(apply_into(__func__, dst, &(Map){__VA_ARGS__})) : MISSING(); \
    }
// NOLINTEND(bugprone-macro-parentheses)

#define UNARY(name, ID) OPERATION(name, (const XTensor *x), LIVE(x), FORMULA_##ID, {x})
#define BINARY(name, ID) \
    OPERATION(name, (const XTensor *a, const XTensor *b), LIVE(a) && LIVE(b), FORMULA_##ID, {a, b})

BINARY(add, ADD)
BINARY(subtract, SUBTRACT)
BINARY(multiply, MULTIPLY)
BINARY(divide, DIVIDE)
BINARY(floor_divide, FLOOR_DIVIDE)
BINARY(remainder, REMAINDER)
BINARY(power, POWER)
BINARY(maximum, MAXIMUM)
BINARY(minimum, MINIMUM)
BINARY(equal, EQUAL)
BINARY(not_equal, NOT_EQUAL)
BINARY(less, LESS)
BINARY(less_equal, LESS_EQUAL)
BINARY(greater, GREATER)
BINARY(greater_equal, GREATER_EQUAL)
BINARY(logical_and, LOGICAL_AND)
BINARY(logical_or, LOGICAL_OR)
UNARY(logical_not, LOGICAL_NOT)
UNARY(is_nan, IS_NAN)
UNARY(is_finite, IS_FINITE)
UNARY(negate, NEGATE)
UNARY(square, SQUARE)
UNARY(conjugate, CONJUGATE)
UNARY(abs, ABS)
UNARY(real_part, REAL_PART)
UNARY(imaginary_part, IMAGINARY_PART)
UNARY(sign, SIGN)
UNARY(reciprocal, RECIPROCAL)
UNARY(exp, EXP)
UNARY(sqrt, SQRT)
UNARY(rsqrt, RSQRT)
UNARY(expm1, EXPM1)
UNARY(log, LOG)
UNARY(log1p, LOG1P)
UNARY(sin, SIN)
UNARY(cos, COS)
UNARY(tan, TAN)
UNARY(erf, ERF)
UNARY(floor, FLOOR)
UNARY(ceil, CEIL)
UNARY(round, ROUND)
UNARY(relu, RELU)
UNARY(sigmoid, SIGMOID)
UNARY(tanh, TANH)
UNARY(silu, SILU)
UNARY(softplus, SOFTPLUS)
UNARY(gelu, GELU)
UNARY(gelu_tanh, GELU_TANH)

// clang-format off
OPERATION(leaky_relu, (const XTensor *x, double slope), LIVE(x), FORMULA_LEAKY_RELU, {x}, {slope})
OPERATION(scale, (const XTensor *x, double factor), LIVE(x), FORMULA_SCALE, {x}, {factor})
OPERATION(affine, (const XTensor *x, double factor, double shift), LIVE(x),
          FORMULA_AFFINE, {x}, {factor, shift})
OPERATION(clip, (const XTensor *x, double low, double high), LIVE(x), FORMULA_CLIP, {x}, {low, high})
OPERATION(add_scaled, (const XTensor *a, const XTensor *b, double factor), LIVE(a) && LIVE(b),
          FORMULA_ADD_SCALED, {a, b}, {factor})
OPERATION(mask, (const XTensor *x, const XTensor *keep, double fill), LIVE(x) && LIVE(keep),
          FORMULA_MASK, {x, keep}, {fill})
OPERATION(where, (const XTensor *condition, const XTensor *a, const XTensor *b),
          LIVE(condition) && LIVE(a) && LIVE(b), FORMULA_WHERE, {condition, a, b})
// clang-format on

XTensor *xm_cast(const XTensor *x, XDType dtype) {
    return LIVE(x) ? DELIVER(apply(__func__, &(Map){FORMULA_COPY, {x}, .dtype = dtype})) : MISSING_RESULT();
}

XStatus xm_cast_into(XTensor *dst, const XTensor *x) {
    return LIVE(dst) && LIVE(x)
               ? REPORT(apply_into(__func__, dst, &(Map){FORMULA_COPY, {x}, .dtype = dst->dtype}))
               : MISSING();
}

XTensor *tensor_add(const XTensor *a, const XTensor *b) {
    return map_new(&(Map){FORMULA_ADD, {a, b}});
}

XTensor *tensor_multiply(const XTensor *a, const XTensor *b) {
    return map_new(&(Map){FORMULA_MULTIPLY, {a, b}});
}
