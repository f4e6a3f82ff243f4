#include "core/map/cpu/apply.h"

#include "core/cpu/vector.h"
#include "core/map/arithmetic.h"

#define FORMULA_CASE(ID, name, inputs, gives, w)                                                         \
    case FORMULA_##ID:                                                                                   \
        INDEPENDENT_TURNS for (int64_t i = 0; i < count; i++) result[i] =                                \
            name##_##w((inputs) > 0 ? a[i] : p, (inputs) > 1 ? b[i] : p, (inputs) > 2 ? c[i] : p, p, q); \
        return;

#define DEFINE_APPLY(w, Wide, dtype, kind)                                                          \
    VECTORIZED static void apply_##w(FormulaId formula, void *const *arrays, const double *numbers, \
                                     int64_t count) {                                               \
        typedef Wide Element;                                                                       \
        Element *result = arrays[0];                                                                \
        const Element *a = arrays[1], *b = arrays[2], *c = arrays[3];                               \
        Element p = number_##w(numbers[0]), q = number_##w(numbers[1]);                             \
        switch (formula) { kind##_FORMULAS(FORMULA_CASE, w) default : return; }                     \
    }
WIDE_TYPES(DEFINE_APPLY)

#define APPLY_ENTRY(w, Wide, dtype, kind) [dtype] = apply_##w,
Apply *const cpu_appliers[] = {WIDE_TYPES(APPLY_ENTRY)};
