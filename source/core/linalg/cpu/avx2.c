/* The microkernels in AVX2. */
#include "core/kernel.h"
#include "core/linalg/cpu/microkernels.h"

#if HAS_X86_KERNELS
#include <immintrin.h>

#define TARGET FOR_AVX2

enum { LANES = 8, TILE_ROWS = 4 };

typedef float Floats __attribute__((vector_size(32), aligned(1), may_alias));
typedef uint32_t Bits __attribute__((vector_size(32), aligned(1), may_alias));

TARGET static inline Floats splat(float word) {
    return _mm256_set1_ps(word);
}

TARGET static inline Floats multiply_add(Floats sums, Floats a, Floats b) {
    return _mm256_fmadd_ps(a, b, sums);
}

TARGET static inline Floats zip_low(Floats a, Floats b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}

TARGET static inline Floats zip_high(Floats a, Floats b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

TARGET static inline Bits load_halves(const void *at) {
    return (Bits)_mm256_cvtepu16_epi32(_mm_loadu_si128(at));
}

TARGET static inline Floats load_f16(const void *at) {
    return _mm256_cvtph_ps(_mm_loadu_si128(at));
}

TARGET static inline void copy_padded(Floats *to, const void *from, int64_t bytes) {
    *to = (Floats){0};
    memcpy(to, from, (size_t)bytes);
}

#include "core/linalg/cpu/vectors.inc"

#define STRIP(name) name
#include "core/linalg/cpu/strip.inc"

const Microkernels avx2_kernels = {LANES, 2 * TILE_ROWS, 1, pack, transpose, multiply, multiply_few};
#endif
