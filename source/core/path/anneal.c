#include "core/path/anneal.h"

#include "base/isa.h"

#define INLINED static inline __attribute__((always_inline))

void climate_set_temperature(Climate *climate, double temperature) {
    for (int i = 0; i < TOLERANCES; i++)
        climate->tolerances[i] = rough_exp2(-temperature * rough_log2((i + 0.5) / TOLERANCES));
}

/* The two steps of a rotation. */
typedef struct {
    double size;         /* of the lower one's result */
    double lower, upper; /* their multiply-adds */
} Pair;

/* For (a c) b, whose result is `top`. */
INLINED Pair weigh(const Window *window, int32_t a, int32_t c, int32_t b, int32_t top, int32_t words) {
    const uint64_t *in_a = set_of(window, a);
    const uint64_t *in_b = set_of(window, b);
    const uint64_t *in_c = set_of(window, c);
    const uint64_t *in_top = set_of(window, top);
    if (window->has_equal_lengths) {
        int counts[3] = {0};
        for (int32_t i = 0; i < words; i++) {
            uint64_t kept = (in_a[i] | in_c[i]) & (in_b[i] | in_top[i]);
            counts[0] += __builtin_popcountll(kept);
            counts[1] += __builtin_popcountll(in_a[i] | in_c[i]);
            counts[2] += __builtin_popcountll(kept | in_b[i]);
        }
        return (Pair){window->powers[counts[0]], window->powers[counts[1]], window->powers[counts[2]]};
    }
    /* Only the labels that meet are multiplied out, since they are the fewest. */
    double summed_below = 1;
    double batched = 1;
    double summed_above = 1;
    for (int32_t i = 0; i < words; i++) {
        summed_below *= word_size(window, i, in_a[i] & in_c[i] & ~(in_b[i] | in_top[i]));
        batched *= word_size(window, i, in_a[i] & in_c[i] & (in_b[i] | in_top[i]));
        summed_above *= word_size(window, i, in_b[i] & ~in_top[i]);
    }
    const Vertex *vertices = window->vertices;
    double lower = vertices[a].size / (summed_below * batched) * vertices[c].size;
    return (Pair){lower / summed_below, lower, vertices[top].size * summed_above};
}

INLINED void try_rotation(Window *window, const Climate *climate, int32_t at, uint64_t chance,
                          int32_t words) {
    Vertex *vertices = window->vertices;
    Vertex *lower = &vertices[at];
    const int32_t top = lower->parent;
    Vertex *upper = &vertices[top];
    int32_t *place_of_b = &lower->factors[chance & 1];
    int32_t *place_of_c = &upper->factors[upper->factors[0] == at];
    const int32_t a = lower->factors[~chance & 1];
    const int32_t b = *place_of_b;
    const int32_t c = *place_of_c;

    const Pair pair = weigh(window, a, c, b, top, words);
    const double moved = 2 * climate->traffic_weight; /* written, and read again */
    const double before = lower->multiply_adds + upper->multiply_adds + moved * lower->size;
    const double after = pair.lower + pair.upper + moved * pair.size;
    if (after > before * climate->tolerances[(chance >> 1) % TOLERANCES] || after >= SATURATED)
        return;

    for (int32_t i = 0; i < words; i++)
        set_of(window, at)[i] =
            (set_of(window, a)[i] | set_of(window, c)[i]) & (set_of(window, b)[i] | set_of(window, top)[i]);
    *place_of_b = c;
    *place_of_c = b;
    vertices[b].parent = top;
    vertices[c].parent = at;
    lower->size = pair.size;
    lower->multiply_adds = pair.lower;
    upper->multiply_adds = pair.upper;
}

INLINED void run_sweeps(Window window, const Climate *climate, int32_t sweeps, Random *random) {
    uint64_t chances = 0;
    for (int32_t sweep = 0; sweep < sweeps; sweep++)
        for (int32_t i = 1; i < window.step_count; i++) {
            chances = i % 8 == 1 ? draw_bits(random) : chances >> 8;
            try_rotation(&window, climate, window.steps[i], chances, window.words);
        }
}

static void anneal_portable(const Window *window, const Climate *climate, int32_t sweeps, Random *random) {
    run_sweeps(*window, climate, sweeps, random);
}

#if HAS_X86_KERNELS
/* For the instruction that counts bits. */
FOR_AVX2 static void anneal_avx2(const Window *window, const Climate *climate, int32_t sweeps,
                                 Random *random) {
    run_sweeps(*window, climate, sweeps, random);
}
#else
#define anneal_avx2 anneal_portable
#endif

double anneal(Window *window, const Climate *climate, int32_t sweeps, Random *random) {
    (isa_best(ISA_AVX2) == ISA_AVX2 ? anneal_avx2 : anneal_portable)(window, climate, sweeps, random);
    const double rotation = window->has_equal_lengths ? 12 + window->words : 30 + 5 * window->words;
    return rotation * sweeps * window->step_count;
}
