/* The microkernels in AVX-512, and those that it has for pairs of bf16. */
#include "core/kernel.h"
#include "core/linalg/cpu/microkernels.h"

#if HAS_X86_KERNELS
#include <immintrin.h>

#define TARGET FOR_AVX512

enum { LANES = 16, TILE_ROWS = 8 };

typedef float Floats __attribute__((vector_size(64), aligned(1), may_alias));
typedef uint32_t Bits __attribute__((vector_size(64), aligned(1), may_alias));

TARGET static inline Floats splat(float word) {
    return _mm512_set1_ps(word);
}

TARGET static inline Floats multiply_add(Floats sums, Floats a, Floats b) {
    return _mm512_fmadd_ps(a, b, sums);
}

static const Bits FIRST_HALVES = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};

TARGET static inline Floats zip_low(Floats a, Floats b) {
    return _mm512_permutex2var_ps(a, (__m512i)FIRST_HALVES, b);
}

TARGET static inline Floats zip_high(Floats a, Floats b) {
    return _mm512_permutex2var_ps(a, (__m512i)(FIRST_HALVES + LANES / 2), b);
}

TARGET static inline Bits load_halves(const void *at) {
    return (Bits)_mm512_cvtepu16_epi32(_mm256_loadu_si256(at));
}

TARGET static inline Floats load_f16(const void *at) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(at));
}

TARGET static inline void copy_padded(Floats *to, const void *from, int64_t bytes) {
    *to = (Floats)_mm512_maskz_loadu_epi8((UINT64_C(1) << bytes) - 1, from);
}

#include "core/linalg/cpu/vectors.inc"

#define STRIP(name) name
#include "core/linalg/cpu/strip.inc"

const Microkernels avx512_kernels = {LANES, 2 * TILE_ROWS, 1, pack, transpose, multiply, multiply_few};

/* ---- pairs of bf16 ---- */

/* The second line may be NULL, for zeros. */
TARGET static inline void interleave(Grid to, const char *first, const char *second, int64_t length) {
    for (int64_t done = 0; done < length; done += LANES, to.words += to.vector_step) {
        __mmask16 mask = (__mmask16)((1U << lesser(length - done, LANES)) - 1);
        Bits words = (Bits)_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, first + 2 * done));
        if (second)
            words |= (Bits)_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, second + 2 * done)) << 16;
        *(Bits *)to.words = words;
    }
}

/* Terms that lie side by side are pairs already. */
TARGET static void pack_pairs(Grid to, const Lines *from) {
    const Lines lines = *from;
    if (lines.along_terms) {
        pack_as(XM_F32, to, lines, 2 * lines.length);
        return;
    }
    for (int64_t line = 0; line < lines.count; line += 2) {
        const char *first = lines.data + line * lines.lead;
        interleave(line_of(to, line / 2), first, line + 1 < lines.count ? first + lines.lead : NULL,
                   lines.length);
    }
    pad_lines(to, divided_up(lines.count, 2), lines.length);
}

#undef TARGET
#define TARGET FOR_AVX512_BF16

TARGET static inline Floats multiply_add_pairs(Floats sums, Floats a, Floats b) {
    return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
}

#define STRIP(name) name##_pairs
#include "core/linalg/cpu/strip.inc"

const Microkernels avx512_bf16_kernels = {LANES,     2 * TILE_ROWS,  2,           pack_pairs,
                                          transpose, multiply_pairs, multiply_few};
const Microkernels amx_kernels = {LANES,     MOST_STRIP_ROWS,   2,           pack_pairs,
                                  transpose, multiply_on_tiles, multiply_few};
#endif
