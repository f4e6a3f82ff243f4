/* The loops of convert.c for one wide type: one for each dtype, in which that is a constant. */

VECTORIZED static void WIDE(widen_all)(XDType scalar, void *restrict to, const void *restrict from,
                                       int64_t count) {
#define WIDEN_CASE(SCALAR, bytes)                             \
    if (scalar == (SCALAR) && can_widen(SCALAR, WIDE(DTYPE))) \
        for (int64_t i = 0; i < count; i++)                   \
            ((Wide *)to)[i] = WIDE(widen)(SCALAR, from, i);
    SCALAR_TYPES(WIDEN_CASE)
#undef WIDEN_CASE
}

VECTORIZED static void WIDE(narrow_all)(XDType scalar, void *restrict to, const void *restrict from,
                                        int64_t count) {
#define NARROW_CASE(SCALAR, bytes)          \
    if (scalar == (SCALAR))                 \
        for (int64_t i = 0; i < count; i++) \
            WIDE(narrow)(SCALAR, to, i, ((const Wide *)from)[i]);
    SCALAR_TYPES(NARROW_CASE)
#undef NARROW_CASE
}
