/* The loops of convert.c for one wide type: one for each dtype, in which that is a constant. */

VECTORIZED static void WIDE(widen_all)(XDType lane, void *restrict to, const void *restrict from,
                                       int64_t count) {
#define WIDEN_CASE(LANE, bytes)                         \
    if (lane == (LANE) && can_widen(LANE, WIDE(DTYPE))) \
        for (int64_t i = 0; i < count; i++)             \
            ((Wide *)to)[i] = WIDE(widen)(LANE, from, i);
    LANES(WIDEN_CASE)
#undef WIDEN_CASE
}

VECTORIZED static void WIDE(narrow_all)(XDType lane, void *restrict to, const void *restrict from,
                                        int64_t count) {
#define NARROW_CASE(LANE, bytes)            \
    if (lane == (LANE))                     \
        for (int64_t i = 0; i < count; i++) \
            WIDE(narrow)(LANE, to, i, ((const Wide *)from)[i]);
    LANES(NARROW_CASE)
#undef NARROW_CASE
}
