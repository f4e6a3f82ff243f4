/* Random numbers as a function of a seed and an index, with the same bits on every device.
 *
 * The bits come from Philox4x32-10 (Salmon et al., 2011). The arithmetic keeps to the operations that IEEE
 * 754 fixes exactly, so it has its own logarithm and sine, and no product is fused with a sum. */
#ifndef XMEM_CORE_MAP_RANDOM_H
#define XMEM_CORE_MAP_RANDOM_H

#include <math.h>
#include <stdint.h>

#include "base/portable.h"

/* The parameters of both distributions, and of a range. A uniform value is cut off at RANDOM_MOST. */
enum { RANDOM_ORIGIN, RANDOM_SCALE, RANDOM_MOST };

typedef struct {
    uint64_t low, high;
} RandomBits;

PORTABLE RandomBits philox(uint64_t seed, uint64_t index) {
    uint32_t key[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    uint32_t word[4] = {(uint32_t)index, (uint32_t)(index >> 32), 0, 0};
    for (int pass = 0; pass < 10; pass++) {
        uint64_t first = UINT64_C(0xd2511f53) * word[0];
        uint64_t second = UINT64_C(0xcd9e8d57) * word[2];
        word[0] = (uint32_t)(second >> 32) ^ word[1] ^ key[0];
        word[1] = (uint32_t)second;
        word[2] = (uint32_t)(first >> 32) ^ word[3] ^ key[1];
        word[3] = (uint32_t)first;
        key[0] += 0x9e3779b9U;
        key[1] += 0xbb67ae85U;
    }
    RandomBits bits = {(uint64_t)word[1] << 32 | word[0], (uint64_t)word[3] << 32 | word[2]};
    return bits;
}

/* a * b + c, rounded twice. A C compiler may fuse only within an expression, but nvcc has to be told. */
PORTABLE double multiply_then_add(double a, double b, double c) {
#ifdef __CUDA_ARCH__
    return __dadd_rn(__dmul_rn(a, b), c);
#else
    double product = a * b;
    return product + c;
#endif
}

/* In [0, 1), and exact. */
PORTABLE double unit_from_bits(uint64_t bits) {
    return (double)(bits >> 11) * 0x1p-53;
}

/* For x above 0. With its fraction f near 1, log f = 2 atanh((f - 1) / (f + 1)), whose series is short. */
PORTABLE double portable_log(double x) {
    const double sqrt_half = 0.70710678118654752;
    const double log_two = 0.69314718055994531;
    int exponent;
    double fraction = frexp(x, &exponent);
    if (fraction < sqrt_half) {
        fraction *= 2;
        exponent--;
    }
    double ratio = (fraction - 1) / (fraction + 1);
    double series = 0;
    for (int power = 19; power > 0; power -= 2)
        series = multiply_then_add(series, ratio * ratio, 2.0 / power);
    return multiply_then_add(series, ratio, exponent * log_two);
}

/* For x in [-pi/2, pi/2]. */
PORTABLE double portable_sin(double x) {
    double series = 1;
    for (int power = 21; power > 1; power -= 2)
        series = multiply_then_add(series, x * x * (-1.0 / (power * (power - 1))), 1);
    return series * x;
}

PORTABLE double uniform_at(uint64_t seed, int64_t index, const double *p) {
    double unit = unit_from_bits(philox(seed, (uint64_t)index).low);
    double value = multiply_then_add(unit, p[RANDOM_SCALE], p[RANDOM_ORIGIN]);
    return value < p[RANDOM_MOST] ? value : p[RANDOM_MOST];
}

/* Box and Muller's method. Over half a turn the sine takes its values as often as over a whole one. */
PORTABLE double normal_at(uint64_t seed, int64_t index, const double *p) {
    const double pi = 3.14159265358979324;
    RandomBits bits = philox(seed, (uint64_t)index);
    double radius = sqrt(-2 * portable_log(1 - unit_from_bits(bits.low)));
    double angle = pi * (unit_from_bits(bits.high) - 0.5);
    return multiply_then_add(radius * portable_sin(angle), p[RANDOM_SCALE], p[RANDOM_ORIGIN]);
}

PORTABLE double range_at(uint64_t seed, int64_t index, const double *p) {
    (void)seed;
    return multiply_then_add((double)index, p[RANDOM_SCALE], p[RANDOM_ORIGIN]);
}

/* Dropout draws 32 bits for each element, those of a group at once. It keeps an element, times DROPOUT_SCALE,
 * if they are at least DROPOUT_THRESHOLD. */
enum { DROPOUT_THRESHOLD, DROPOUT_SCALE };
enum { DROPOUT_GROUP = 4 };

PORTABLE void dropout_draws(uint64_t seed, int64_t group, uint32_t draws[DROPOUT_GROUP]) {
    RandomBits bits = philox(seed, (uint64_t)group);
    draws[0] = (uint32_t)bits.low;
    draws[1] = (uint32_t)(bits.low >> 32);
    draws[2] = (uint32_t)bits.high;
    draws[3] = (uint32_t)(bits.high >> 32);
}

#endif
