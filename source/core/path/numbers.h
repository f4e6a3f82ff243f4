/* Arithmetic that has the same bits on every machine, which the C library's logarithms do not. */
#ifndef XMEM_CORE_PATH_NUMBERS_H
#define XMEM_CORE_PATH_NUMBERS_H

#include <stdint.h>
#include <string.h>

#ifdef __clang__ /* GCC fuses nothing in ISO C */
#pragma STDC FP_CONTRACT OFF
#endif

/* Where sizes and costs stop. That leaves room to sum them over all steps and slices. */
#define SATURATED 0x1p900

static inline double lesser(double a, double b) {
    return a < b ? a : b;
}

static inline double greater(double a, double b) {
    return a > b ? a : b;
}

static inline double saturate(double value) {
    return lesser(value, SATURATED);
}

/* Of a positive value, to within 0.008. */
static inline double rough_log2(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    double fraction = (double)(int64_t)(bits << 12 >> 12) * 0x1p-52;
    return (double)((int)(bits >> 52) - 1023) + fraction + 0.3466 * fraction * (1 - fraction);
}

/* To within 0.3%, for a power between -1000 and 1000. */
static inline double rough_exp2(double power) {
    int64_t whole = (int64_t)(power + 1023);
    double fraction = power + 1023 - (double)whole;
    double scale;
    uint64_t bits = (uint64_t)whole << 52;
    memcpy(&scale, &bits, sizeof scale);
    return scale * (1 + fraction - 0.3398 * fraction * (1 - fraction));
}

/* SplitMix64. Any state will do as a seed. */
typedef struct {
    uint64_t state;
} Random;

static inline uint64_t draw_bits(Random *random) {
    uint64_t bits = random->state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

static inline int32_t draw_below(Random *random, int32_t bound) {
    return (int32_t)((draw_bits(random) >> 32) * (uint64_t)bound >> 32);
}

/* Never either end. */
static inline double draw_between(Random *random, double least, double most) {
    return least + (most - least) * ((double)(int64_t)(draw_bits(random) >> 12) + 0.5) * 0x1p-52;
}

#endif
