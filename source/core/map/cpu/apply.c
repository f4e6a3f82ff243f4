#include "core/map/cpu/apply.h"

#include "core/cpu/vector.h"
#include "core/map/kernel.h"

/* On a fused formula's arrays, which are in the cache, a loop this short would spend half its time on
 * counting. */
#define IS_BRIEF(ID, w)                                                  \
    (((int)DTYPE_##w == (int)XM_F32 || (int)DTYPE_##w == (int)XM_F64) && \
     (FORMULA_##ID == FORMULA_ADD || FORMULA_##ID == FORMULA_SUBTRACT || FORMULA_##ID == FORMULA_MULTIPLY))

#define FORMULA_CASE(ID, name, inputs, gives, w)                                                             \
    case FORMULA_##ID:                                                                                       \
        INDEPENDENT_TURNS UNROLLED_BY(IS_BRIEF(ID, w) ? 4 : 1) for (int64_t i = 0; i < count; i++)           \
            result[i] =                                                                                      \
                name##_##w((inputs) > 0 ? a[i] : p, (inputs) > 1 ? b[i] : p, (inputs) > 2 ? c[i] : p, p, q); \
        return;

#define DEFINE_APPLY(w, Wide, dtype, kind)                                                          \
    VECTORIZED static void apply_##w(FormulaId formula, void *const *arrays, const double *numbers, \
                                     int64_t count) {                                               \
        typedef Wide Element;                                                                       \
        Element *result = arrays[0];                                                                \
        const Element *a = arrays[1];                                                               \
        const Element *b = arrays[2];                                                               \
        const Element *c = arrays[3];                                                               \
        Element p = number_##w(numbers[0]);                                                         \
        Element q = number_##w(numbers[1]);                                                         \
        switch (formula) { kind##_FORMULAS(FORMULA_CASE, w) default : return; }                     \
    }
WIDE_TYPES(DEFINE_APPLY)

/* ---- the same bits in every place ---- */

/* The vector forms of math.h round otherwise than the plain ones, which would take the odd end of a loop. */
bool has_vector_math(FormulaId formula) {
    switch (formula) {
    case FORMULA_EXP:
    case FORMULA_EXPM1:
    case FORMULA_LOG:
    case FORMULA_LOG1P:
    case FORMULA_POWER:
    case FORMULA_SIN:
    case FORMULA_COS:
    case FORMULA_TAN:
    case FORMULA_ERF:
    case FORMULA_SIGMOID:
    case FORMULA_TANH:
    case FORMULA_GELU:
    case FORMULA_GELU_TANH:
    case FORMULA_SILU:
    case FORMULA_SOFTPLUS:
    case FORMULA_GATED_SILU:
    case FORMULA_GELU_BACKWARD:
    case FORMULA_GELU_TANH_BACKWARD:
    case FORMULA_SILU_BACKWARD:
    case FORMULA_SOFTPLUS_BACKWARD:
    case FORMULA_GATED_SILU_BACKWARD:
        return true;
    default:
        return false;
    }
}

/* Fills up the odd end with its last element, so that all go in whole vectors. */
#define DEFINE_PADDED(w, Wide, dtype, kind)                                                                  \
    __attribute__((noinline)) static void apply_padded_##w(FormulaId formula, void *const *arrays,           \
                                                           const double *numbers, int64_t count) {           \
        int64_t whole = count - count % LONGEST_VECTOR;                                                      \
        apply_##w(formula, arrays, numbers, whole);                                                          \
        Wide padded[1 + MAX_INPUTS][LONGEST_VECTOR];                                                         \
        for (int k = 1; k <= MAX_INPUTS && arrays[k]; k++)                                                   \
            for (int i = 0; i < LONGEST_VECTOR; i++)                                                         \
                padded[k][i] = ((const Wide *)arrays[k])[lesser(whole + i, count - 1)];                      \
        apply_##w(formula, (void *[]){padded[0], padded[1], padded[2], padded[3]}, numbers, LONGEST_VECTOR); \
        memcpy((Wide *)arrays[0] + whole, padded[0], (size_t)(count - whole) * sizeof(Wide));                \
    }                                                                                                        \
    static void apply_evenly_##w(FormulaId formula, void *const *arrays, const double *numbers,              \
                                 int64_t count) {                                                            \
        if (has_vector_math(formula) && count % LONGEST_VECTOR != 0)                                         \
            apply_padded_##w(formula, arrays, numbers, count);                                               \
        else                                                                                                 \
            apply_##w(formula, arrays, numbers, count);                                                      \
    }
WIDE_TYPES(DEFINE_PADDED)

#define APPLY_ENTRY(w, Wide, dtype, kind) [dtype] = apply_evenly_##w,
Apply *const cpu_appliers[] = {WIDE_TYPES(APPLY_ENTRY)};
