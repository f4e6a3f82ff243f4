/* The microkernels in the vectors of 16 bytes that every compiler has for every processor. */
#include "base/minifloat.h"
#include "core/kernel.h"
#include "core/linalg/cpu/microkernels.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#define TARGET

/* A tile takes three quarters of the registers. */
#ifdef __x86_64__
enum { LANES = 4, TILE_ROWS = 4 };
#else
enum { LANES = 4, TILE_ROWS = 8 };
#endif

typedef float Floats __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint32_t Bits __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint16_t Halves __attribute__((vector_size(8), aligned(1), may_alias));

static inline Floats splat(float word) {
    return (Floats){word, word, word, word};
}

static inline Floats multiply_add(Floats sums, Floats a, Floats b) {
#ifdef __aarch64__
    return (Floats)vfmaq_f32((float32x4_t)sums, (float32x4_t)a, (float32x4_t)b);
#else
    return sums + a * b;
#endif
}

static inline Floats zip_low(Floats a, Floats b) {
    return (Floats){a[0], b[0], a[1], b[1]};
}

static inline Floats zip_high(Floats a, Floats b) {
    return (Floats){a[2], b[2], a[3], b[3]};
}

static inline Bits load_halves(const void *at) {
    return __builtin_convertvector(*(const Halves *)at, Bits);
}

/* Scaling by the difference of the biases is exact, for subnormals too. */
static inline Floats load_f16(const void *at) {
    Bits codes = load_halves(at);
    Bits magnitudes = codes & 0x7fff;
    Bits finite = (Bits)((Floats)(magnitudes << 13) * 0x1p112F);
    return (Floats)(finite | ((Bits)(magnitudes >= 0x7c00) & F32_INFINITY) | (codes ^ magnitudes) << 16);
}

static inline void copy_padded(Floats *to, const void *from, int64_t bytes) {
    *to = (Floats){0};
    memcpy(to, from, (size_t)bytes);
}

#include "core/linalg/cpu/vectors.inc"

#define STRIP(name) name
#include "core/linalg/cpu/strip.inc"

const Microkernels portable_kernels = {LANES, 2 * TILE_ROWS, 1, pack, transpose, multiply, multiply_few};
