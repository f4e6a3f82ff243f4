/* The public forms of the formulas, and their gradients. */
#include "core/math/elementwise.h"

#include <math.h>

#include "core/check.h"
#include "core/grad/entries.h"
#include "core/map/map.h"
#include "core/map/rules.h"
#include "core/map/support.h"
#include "core/temporaries.h"
#include "xmem.h"

/* A formula's inputs, then its result. Each is saved in the place of its number. */
enum { A, B, C, RESULT };

/* ---- the last step of a rule, which may write over the incoming gradient ---- */

static bool is_last_wanted(const Node *node, size_t input) {
    while (++input < node->input_count)
        if (wants_gradient(node, input))
            return false;
    return true;
}

/* Gives an input formula(gradient, other), where a formula of one input ignores `other`. */
static XStatus give_mapped(Node *node, size_t input, FormulaId formula, const XTensor *other, double number) {
    Map map = {formula, {node->gradient, other}, {number}};
    if (!other && input_count(&map) > 1)
        return noted_cause()->status;
    if (!is_last_wanted(node, input) || !gradient_is_spare(node))
        return gradient_give(node, input, map_new(&map));
    TRY(map_into(node->gradient, &map));
    return gradient_add(node, input, node->gradient);
}

static XStatus give_scaled(Node *node, size_t input, double factor) {
    return factor == 1 ? gradient_add(node, input, node->gradient)
                       : give_mapped(node, input, FORMULA_SCALE, NULL, factor);
}

static XStatus give_times(Node *node, size_t input, const XTensor *slope) {
    return give_mapped(node, input, FORMULA_MULTIPLY, slope, 0);
}

static XStatus give_over(Node *node, size_t input, const XTensor *divisor) {
    return give_mapped(node, input, FORMULA_DIVIDE, divisor, 0);
}

static XStatus give_where(Node *node, size_t input, const XTensor *keep) {
    return give_mapped(node, input, FORMULA_MASK, keep, 0);
}

/* Writes an input's gradient where it is to lie, which spares the half of a projection a copy. */
static XStatus give_in_place(Node *node, size_t input, const Map *map) {
    XShape shape = input_shape(node, input);
    if (!has_dims(node->gradient, shape.rank, shape.dim))
        return gradient_give(node, input, map_new(map));
    XTensor *target = gradient_target(node, input);
    return target ? map_into(target, map) : noted_cause()->status;
}

/* ---- formulas that are flat in places: there a mask gives 0, where infinity times 0 would be NaN ---- */

static XTensor *differs(const XTensor *x, double number) {
    return xm_not_equal(x, xm_scalar_like(x, number));
}

/* Ties share the gradient. */
static XTensor *share_of_extreme(const XTensor *gradient, const XTensor *loses, const XTensor *ties) {
    return xm_mask(xm_where(ties, xm_scale(gradient, 0.5), gradient), xm_logical_not(loses), 0);
}

/* The slope is b a^(b - 1), but a^0 is constant even at 0. */
static XTensor *gradient_of_base(const XTensor *gradient, const XTensor *a, const XTensor *b) {
    XTensor *slope = xm_multiply(b, xm_power(a, xm_affine(b, 1, -1)));
    return xm_mask(xm_multiply(gradient, slope), differs(b, 0), 0);
}

/* The slope is a^b log(a), but 0^b is constant for b >= 0. */
static XTensor *gradient_of_exponent(const XTensor *gradient, const XTensor *a, const XTensor *b) {
    XTensor *slope = xm_multiply(xm_power(a, b), xm_log(a));
    XTensor *varies = xm_logical_or(differs(a, 0), xm_less(b, xm_scalar_like(b, 0)));
    return xm_mask(xm_multiply(gradient, slope), varies, 0);
}

/* ---- the rules ---- */

/* The gradient of a sum repeats its elements, and may be too large to write out. */
static XTensor *cast_once(XTensor *gradient, XDType dtype) {
    XTensor *distinct = gradient;
    for (int axis = 0; axis < gradient->rank; axis++)
        if (tensor_strides(gradient)[axis] == 0)
            distinct = xm_slice(distinct, axis, 0, 1, 1);
    XTensor *cast = xm_cast(distinct, dtype);
    return distinct == gradient ? cast : xm_expand(cast, xm_shape(gradient));
}

static XTensor *truncated_quotient(const XTensor *a, const XTensor *b) {
    return DELIVER(map_new(&(Map){FORMULA_TRUNCATED_DIVIDE, {a, b}}));
}

static XStatus unary_backward(Node *node, FormulaId formula) {
    const XTensor *x = node->saved[A];
    const XTensor *y = node->saved[RESULT];
    switch (formula) {
    case FORMULA_COPY:
        if (input_dtype(node, A) != node->gradient->dtype)
            return gradient_give(node, A, cast_once(node->gradient, input_dtype(node, A)));
        return give_scaled(node, A, 1);
    case FORMULA_CONJUGATE:
    case FORMULA_REAL_PART:
        return give_scaled(node, A, 1);
    case FORMULA_NEGATE:
        return give_scaled(node, A, -1);
    case FORMULA_SCALE:
    case FORMULA_AFFINE:
        return give_scaled(node, A, node->number[0]);
    case FORMULA_SQUARE:
        return give_times(node, A, xm_add(x, x));
    case FORMULA_ABS:
        return give_times(node, A, xm_sign(x));
    case FORMULA_CLIP:
        return give_where(node, A, xm_equal(x, xm_clip(x, node->number[0], node->number[1])));
    case FORMULA_RECIPROCAL:
        return give_times(node, A, xm_multiply(xm_negate(y), y));
    case FORMULA_EXP:
        return give_times(node, A, y);
    case FORMULA_EXPM1:
        return give_times(node, A, xm_exp(x));
    case FORMULA_SQRT:
        return give_over(node, A, xm_scale(y, 2));
    case FORMULA_RSQRT:
        return give_times(node, A, xm_multiply(xm_scale(y, -0.5), xm_square(y)));
    case FORMULA_LOG:
        return give_over(node, A, x);
    case FORMULA_LOG1P:
        return give_over(node, A, xm_affine(x, 1, 1));
    case FORMULA_SIN:
        return give_times(node, A, xm_cos(x));
    case FORMULA_COS:
        return give_times(node, A, xm_negate(xm_sin(x)));
    case FORMULA_TAN:
        return give_times(node, A, xm_affine(xm_square(y), 1, 1));
    case FORMULA_ERF:
        return give_times(node, A, xm_scale(xm_exp(xm_negate(xm_square(x))), M_2_SQRTPI));
    case FORMULA_RELU:
        return give_mapped(node, A, FORMULA_RELU_BACKWARD, y, 0);
    case FORMULA_LEAKY_RELU:
        return give_mapped(node, A, FORMULA_LEAKY_RELU_BACKWARD, x, node->number[0]);
    case FORMULA_SIGMOID:
        return give_mapped(node, A, FORMULA_SIGMOID_BACKWARD, y, 0);
    case FORMULA_TANH:
        return give_mapped(node, A, FORMULA_TANH_BACKWARD, y, 0);
    case FORMULA_GELU:
        return give_mapped(node, A, FORMULA_GELU_BACKWARD, x, 0);
    case FORMULA_GELU_TANH:
        return give_mapped(node, A, FORMULA_GELU_TANH_BACKWARD, x, 0);
    case FORMULA_SILU:
        return give_mapped(node, A, FORMULA_SILU_BACKWARD, x, 0);
    case FORMULA_SOFTPLUS:
        return give_mapped(node, A, FORMULA_SOFTPLUS_BACKWARD, x, 0);
    default:
        return fail(XM_ERR_UNSUPPORTED, "its formula has no rule");
    }
}

static XStatus input_backward(Node *node, FormulaId formula, size_t input) {
    const XTensor *a = node->saved[A];
    const XTensor *b = node->saved[B];
    const XTensor *own = input == A ? a : b;
    const XTensor *other = input == A ? b : a;
    const XTensor *gradient = node->gradient;
    switch (formula) {
    case FORMULA_ADD:
        return give_scaled(node, input, 1);
    case FORMULA_SUBTRACT:
        return give_scaled(node, input, input == A ? 1 : -1);
    case FORMULA_ADD_SCALED:
        return give_scaled(node, input, input == A ? 1 : node->number[0]);
    case FORMULA_MULTIPLY:
        return give_times(node, input, other);
    case FORMULA_DIVIDE:
        return input == A ? give_over(node, A, b)
                          : give_times(node, B, xm_divide(xm_divide(a, b), xm_negate(b)));
    case FORMULA_REMAINDER:
        return input == A ? give_scaled(node, A, 1) : give_times(node, B, xm_negate(xm_floor_divide(a, b)));
    case FORMULA_FMOD:
        return input == A ? give_scaled(node, A, 1)
                          : give_times(node, B, xm_negate(truncated_quotient(a, b)));
    case FORMULA_POWER:
        return gradient_give(node, input,
                             input == A ? gradient_of_base(gradient, a, b)
                                        : gradient_of_exponent(gradient, a, b));
    case FORMULA_GATED_SILU:
        return give_in_place(node, input,
                             input == A ? &(Map){FORMULA_GATED_SILU_BACKWARD, {gradient, a, b}}
                                        : &(Map){FORMULA_GATED_SILU, {a, gradient}});
    case FORMULA_MAXIMUM:
        return gradient_give(node, input, share_of_extreme(gradient, xm_less(own, other), xm_equal(a, b)));
    case FORMULA_MINIMUM:
        return gradient_give(node, input, share_of_extreme(gradient, xm_less(other, own), xm_equal(a, b)));
    case FORMULA_MASK:
        return give_where(node, A, b);
    case FORMULA_WHERE:
        return give_where(node, input, input == B ? a : xm_logical_not(a));
    default:
        return unary_backward(node, formula);
    }
}

static XStatus map_backward(Node *node) {
    for (size_t input = A; input <= C; input++)
        if (wants_gradient(node, input))
            TRY(input_backward(node, (FormulaId)node->whole[0], input));
    return XM_OK;
}

/* ---- recording ---- */

enum { KEEP_A = 1 << A, KEEP_B = 1 << B, KEEP_RESULT = 1 << RESULT, KEEP_BOTH = KEEP_A | KEEP_B, FLAT = 16 };

/* What the gradient of each input needs. A FLAT formula has the slope 0 wherever it has one. */
static const uint8_t needs[FORMULA_COUNT][MAX_INPUTS] = {
    [FORMULA_IMAGINARY_PART] = {FLAT},
    [FORMULA_SIGN] = {FLAT},
    [FORMULA_FLOOR] = {FLAT},
    [FORMULA_CEIL] = {FLAT},
    [FORMULA_ROUND] = {FLAT},
    [FORMULA_FLOOR_DIVIDE] = {FLAT, FLAT},
    [FORMULA_SQUARE] = {KEEP_A},
    [FORMULA_ABS] = {KEEP_A},
    [FORMULA_CLIP] = {KEEP_A},
    [FORMULA_EXPM1] = {KEEP_A},
    [FORMULA_LOG] = {KEEP_A},
    [FORMULA_LOG1P] = {KEEP_A},
    [FORMULA_SIN] = {KEEP_A},
    [FORMULA_COS] = {KEEP_A},
    [FORMULA_ERF] = {KEEP_A},
    [FORMULA_LEAKY_RELU] = {KEEP_A},
    [FORMULA_GELU] = {KEEP_A},
    [FORMULA_GELU_TANH] = {KEEP_A},
    [FORMULA_SILU] = {KEEP_A},
    [FORMULA_SOFTPLUS] = {KEEP_A},
    [FORMULA_RECIPROCAL] = {KEEP_RESULT},
    [FORMULA_EXP] = {KEEP_RESULT},
    [FORMULA_SQRT] = {KEEP_RESULT},
    [FORMULA_RSQRT] = {KEEP_RESULT},
    [FORMULA_TAN] = {KEEP_RESULT},
    [FORMULA_RELU] = {KEEP_RESULT},
    [FORMULA_SIGMOID] = {KEEP_RESULT},
    [FORMULA_TANH] = {KEEP_RESULT},
    [FORMULA_MULTIPLY] = {KEEP_B, KEEP_A},
    [FORMULA_DIVIDE] = {KEEP_B, KEEP_BOTH},
    [FORMULA_REMAINDER] = {0, KEEP_BOTH},
    [FORMULA_FMOD] = {0, KEEP_BOTH},
    [FORMULA_POWER] = {KEEP_BOTH, KEEP_BOTH},
    [FORMULA_GATED_SILU] = {KEEP_BOTH, KEEP_A},
    [FORMULA_MAXIMUM] = {KEEP_BOTH, KEEP_BOTH},
    [FORMULA_MINIMUM] = {KEEP_BOTH, KEEP_BOTH},
    [FORMULA_MASK] = {KEEP_B},
    [FORMULA_WHERE] = {0, KEEP_A, KEEP_A},
};

/* As tape_record, for the result of any formula. */
static XTensor *record_map(const char *call, XTensor *result, const Map *map) {
    unsigned keep = 0;
    for (size_t input = A; input <= C; input++)
        keep |= is_recorded(map->input[input]) ? needs[map->formula][input] : 0;
    if (keep & FLAT && !scalar_is_complex(dtype_scalar(map->input[A]->dtype)))
        return result;
    const XTensor *const *in = map->input;
    return tape_record(
        result, &(Operation){call,
                             map_backward,
                             {in[A], in[B], in[C]},
                             {keep & KEEP_A ? in[A] : NULL,
                              keep & KEEP_B ? in[B] : NULL, [RESULT] = keep & KEEP_RESULT ? result : NULL},
                             {map->number[0], map->number[1]},
                             {map->formula}});
}

/* ---- sparse results ---- */

bool varies_only_at_entries(const Map *map) {
    bool varies = false;
    for (int i = 0; i < MAX_INPUTS && map->input[i]; i++) {
        const XTensor *input = map->input[i];
        if (!is_recorded(input))
            continue;
        if (tensor_is_sparse(input) ? !is_made_by(input, entries_backward) : !map_is_product(map))
            return false;
        varies = true;
    }
    return varies;
}

static XStatus sample_input(const char *call, Map *map, int i, const XTensor *pattern, Temporaries *made) {
    const XTensor **input = &map->input[i];
    *input = temporaries_keep(made, recorded_sample(call, *input, pattern));
    if (*input && is_narrow_input(map, i))
        *input = temporaries_keep(
            made, map_new_recorded(call, &(Map){FORMULA_COPY, {*input}, .dtype = map->dtype}));
    return *input ? XM_OK : noted_cause()->status;
}

/* Such a result is recorded as if it had been made from vectors, so that its gradient is one too. One that is
 * permuted has the keys and strides of its only input. */
static XTensor *record_by_entries(const char *call, XTensor *result, Map map) {
    Temporaries made = {0};
    const XTensor *pattern = result->row_major ? result : temporaries_keep(&made, tensor_whole(result));
    if (pattern && !result->row_major &&
        !(map.input[A] = temporaries_keep(&made, tensor_whole(map.input[A]))))
        pattern = NULL;
    for (int i = 0; pattern && i < input_count(&map); i++)
        if (sample_input(call, &map, i, pattern, &made) != XM_OK)
            pattern = NULL;
    const XTensor *values = pattern ? temporaries_keep(&made, record_map(call, map_new(&map), &map)) : NULL;
    if (values)
        tape_record((XTensor *)pattern, &(Operation){call, entries_backward, {values}, {pattern}});
    temporaries_release(&made);
    return tensor_if_ok(result, values ? XM_OK : noted_cause()->status);
}

static XTensor *apply_recorded(const char *call, const Map *map) {
    XTensor *result = map_new(map);
    bool by_entries = result && tensor_is_sparse(result) && scalar_is_float(dtype_scalar(result->dtype)) &&
                      varies_only_at_entries(map);
    return by_entries ? record_by_entries(call, result, *map) : record_map(call, result, map);
}

/* ---- the calls ---- */

XTensor *map_new_recorded(const char *call, const Map *map) {
    return tape_is_open() ? apply_recorded(call, map) : map_new(map);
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
        return (present) ? DELIVER(map_new_recorded(__func__, &(Map){__VA_ARGS__})) : MISSING_RESULT();     \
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
OPERATION(gated_silu, (const XTensor *gate, const XTensor *x), LIVE(gate) && LIVE(x),
          FORMULA_GATED_SILU, {gate, x})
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
    return LIVE(x) ? DELIVER(map_new_recorded(__func__, &(Map){FORMULA_COPY, {x}, .dtype = dtype}))
                   : MISSING_RESULT();
}

XStatus xm_cast_into(XTensor *dst, const XTensor *x) {
    return LIVE(dst) && LIVE(x)
               ? REPORT(apply_into(__func__, dst, &(Map){FORMULA_COPY, {x}, .dtype = dst->dtype}))
               : MISSING();
}
