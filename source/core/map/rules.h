/* What a formula takes and gives, and the checks of that. */
#ifndef XMEM_CORE_MAP_RULES_H
#define XMEM_CORE_MAP_RULES_H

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

static inline XDType result_dtype(const Map *map) {
    if (map->formula == FORMULA_COPY || map->formula == FORMULA_CONSTANT)
        return map->dtype;
    XDType dtype = first_values(map)->dtype;
    Gives gives = formulas[map->formula].gives;
    return gives == GIVES_SAME
               ? dtype
               : with_scalar(dtype, gives == GIVES_TRUTH ? XM_BOOL : scalar_part(dtype_scalar(dtype)));
}

/* Whether a boolean or integer dtype has exactly this value. Any other takes all numbers, by rounding. */
bool dtype_holds(XDType dtype, double number);

/* Their devices and dtypes, and the numbers. */
XStatus map_check_inputs(const Map *map);

/* The numbers alone, for values like these. */
XStatus map_check_numbers(const Map *map, const XTensor *values);

XStatus map_result_shape(const Map *map, XShape *shape);
XStatus map_check_destination(const XTensor *dst, const Map *map);

#endif
