/* What a formula takes and gives, and the checks of that. */
#ifndef XMEM_CORE_MAP_RULES_H
#define XMEM_CORE_MAP_RULES_H

#include <float.h>

#include "core/map/formula.h"
#include "tensor/element.h"
#include "tensor/scalar.h"
#include "tensor/tensor.h"

enum { INTEGERS = 1, FLOATS = 2, COMPLEX_NUMBERS = 4, ALL_KINDS = 7 };

#define DESCRIBE(ID, name, inputs, gives, takes) [FORMULA_##ID] = {inputs, gives, takes},
static const struct {
    int inputs;
    Gives gives;
    unsigned takes;
} formulas[] = {
    // clang-format off
    ANY_FORMULAS(DESCRIBE, ALL_KINDS)
    ORDERED_FORMULAS(DESCRIBE, INTEGERS | FLOATS)
    INEXACT_FORMULAS(DESCRIBE, FLOATS | COMPLEX_NUMBERS)
    REAL_FORMULAS(DESCRIBE, FLOATS)
    // clang-format on
};

enum { FORMULA_COUNT = COUNT_OF(formulas) };

static inline int input_count(const Map *map) {
    return formulas[map->formula].inputs;
}

/* The input that only chooses among values, or -1. */
static inline int condition_of(const Map *map) {
    return map->formula == FORMULA_WHERE ? 0 : map->formula == FORMULA_MASK ? 1 : -1;
}

static inline const XTensor *first_values(const Map *map) {
    return map->input[condition_of(map) == 0];
}

static inline XDType with_scalar(XDType dtype, XDType scalar) {
    return XM_VEC(scalar, dtype_components(dtype));
}

/* The dtype in which the values meet. */
static inline XDType domain_of(const Map *map) {
    return map->dtype ? map->dtype : first_values(map)->dtype;
}

/* Only a map with a dtype of its own and a sparse result may have such an input, which is dense and has many
 * elements. Just those under the result's entries are widened. */
static inline bool is_narrow_input(const Map *map, int i) {
    return map->formula != FORMULA_COPY && i != condition_of(map) && map->input[i]->dtype != domain_of(map);
}

static inline bool has_narrow_input(const Map *map) {
    for (int i = 0; map->dtype && i < MAX_INPUTS && map->input[i]; i++)
        if (is_narrow_input(map, i))
            return true;
    return false;
}

static inline XDType result_dtype(const Map *map) {
    if (map->formula == FORMULA_COPY || map->formula == FORMULA_CONSTANT)
        return map->dtype;
    XDType dtype = domain_of(map);
    Gives gives = formulas[map->formula].gives;
    return gives == GIVES_SAME
               ? dtype
               : with_scalar(dtype, gives == GIVES_TRUTH ? XM_BOOL : scalar_part(dtype_scalar(dtype)));
}

static inline bool formula_takes(FormulaId formula, XDType scalar) {
    return formulas[formula].takes & (scalar_is_complex(scalar) ? COMPLEX_NUMBERS
                                      : scalar_is_float(scalar) ? FLOATS
                                                                : INTEGERS);
}

/* For messages, of a formula that does not take all dtypes. */
static inline const char *formula_kinds(FormulaId formula) {
    unsigned takes = formulas[formula].takes;
    return takes & INTEGERS ? "real numbers" : takes == FLOATS ? "real floats" : "floats or complex numbers";
}

/* Whether a boolean or integer dtype has exactly this value. Any other takes all numbers, by rounding. */
static inline bool dtype_holds(XDType dtype, double number) {
    XDType scalar = dtype_scalar(dtype);
    if (scalar > XM_U64)
        return true;
    double limit = ldexp(1, (int)scalar_value_bits(scalar));
    return number == floor(number) && number < limit &&
           number >= (scalar_is_signed_integer(scalar) ? -limit : 0);
}

/* Whether a bound of FORMULA_CLIP that its dtype does not hold lies beyond all values, on its own side. */
static inline bool bound_is_beyond(double bound, bool is_lower) {
    return bound == floor(bound) && is_lower == (bound < 0);
}

/* Whether a formula's first number is a factor that f32 cannot hold, though it may hold the products. */
static inline bool factor_needs_f64(FormulaId formula, double number) {
    double size = fabs(number);
    if (size == 0 || (size >= FLT_MIN && size <= FLT_MAX) || !isfinite(size))
        return false;
    return formula == FORMULA_SCALE || formula == FORMULA_AFFINE || formula == FORMULA_ADD_SCALED ||
           formula == FORMULA_LEAKY_RELU || formula == FORMULA_LEAKY_RELU_BACKWARD;
}

/* Their devices and dtypes, and the numbers. */
XStatus map_check_inputs(const Map *map);

/* The numbers alone, for values like these. */
XStatus map_check_numbers(const Map *map, const XTensor *values);

/* The shape to which the tensors broadcast. Any may be NULL. */
XStatus broadcast_shape(const XTensor *const *tensors, int count, XShape *shape);

static inline XStatus map_result_shape(const Map *map, XShape *shape) {
    return broadcast_shape(map->input, input_count(map), shape);
}

XStatus map_check_destination(const XTensor *dst, const Map *map);

#endif
