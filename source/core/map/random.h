/* Random numbers as a function of a seed and an index, with the same bits on every device.
 *
 * The bits come from Philox4x32-10 (Salmon et al., 2011). The arithmetic keeps to the operations that IEEE
 * 754 fixes exactly, so it has its own logarithm and sine, and no product is fused with a sum. */
#ifndef XMEM_CORE_MAP_RANDOM_H
#define XMEM_CORE_MAP_RANDOM_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/minifloat.h"
#include "core/kernel.h"

/* The parameters of both distributions, and of a range. A uniform value is cut off at RANDOM_MOST. */
enum { RANDOM_ORIGIN, RANDOM_SCALE, RANDOM_MOST };

typedef struct {
    uint64_t low, high;
} RandomBits;

enum { PHILOX_ROUNDS = 10 };
#define PHILOX_FACTOR_0 UINT64_C(0xd2511f53)
#define PHILOX_FACTOR_1 UINT64_C(0xcd9e8d57)
#define PHILOX_KEY_STEP_0 0x9e3779b9U
#define PHILOX_KEY_STEP_1 0xbb67ae85U

PORTABLE RandomBits philox(uint64_t seed, uint64_t index) {
    uint32_t key[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    uint32_t word[4] = {(uint32_t)index, (uint32_t)(index >> 32), 0, 0};
    for (int pass = 0; pass < PHILOX_ROUNDS; pass++) {
        uint64_t first = PHILOX_FACTOR_0 * word[0];
        uint64_t second = PHILOX_FACTOR_1 * word[2];
        word[0] = (uint32_t)(second >> 32) ^ word[1] ^ key[0];
        word[1] = (uint32_t)second;
        word[2] = (uint32_t)(first >> 32) ^ word[3] ^ key[1];
        word[3] = (uint32_t)first;
        key[0] += PHILOX_KEY_STEP_0;
        key[1] += PHILOX_KEY_STEP_1;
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

/* The top 53 bits as a fraction: in [0, 1), and exact. Few vector units convert 64-bit integers or split
 * doubles, so here and in the logarithm both are done on the bits. */
PORTABLE double unit_from_bits(uint64_t bits) {
    double all_but_last = double_from_bits(double_bits(1) | bits >> 12) - 1;
    return all_but_last + double_from_bits(double_bits(0x1p-53) & (0 - (bits >> 11 & 1)));
}

/* For x above the subnormals. With its fraction f near 1, log f = 2 atanh((f - 1) / (f + 1)), whose series is
 * short. */
PORTABLE double portable_log(double x) {
    const double sqrt_half = 0.70710678118654752;
    const double log_two = 0.69314718055994531;
    uint64_t biased = (double_bits(x) + double_bits(1) - double_bits(sqrt_half)) >> 52;
    double exponent = double_from_bits(double_bits(0x1p52) | biased) - (0x1p52 + 1023);
    double fraction = double_from_bits(double_bits(x) + double_bits(1) - (biased << 52));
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

PORTABLE double uniform_from(uint64_t bits, const double *p) {
    double value = multiply_then_add(unit_from_bits(bits), p[RANDOM_SCALE], p[RANDOM_ORIGIN]);
    return value < p[RANDOM_MOST] ? value : p[RANDOM_MOST];
}

/* Box and Muller's method. Over half a turn the sine takes its values as often as over a whole one. */
PORTABLE double normal_radius(uint64_t bits) {
    return sqrt(-2 * portable_log(1 - unit_from_bits(bits)));
}

PORTABLE double normal_from(double radius, uint64_t bits, const double *p) {
    const double pi = 3.14159265358979324;
    double angle = pi * (unit_from_bits(bits) - 0.5);
    return multiply_then_add(radius * portable_sin(angle), p[RANDOM_SCALE], p[RANDOM_ORIGIN]);
}

PORTABLE double uniform_at(uint64_t seed, int64_t index, const double *p) {
    return uniform_from(philox(seed, (uint64_t)index).low, p);
}

PORTABLE double normal_at(uint64_t seed, int64_t index, const double *p) {
    RandomBits bits = philox(seed, (uint64_t)index);
    return normal_from(normal_radius(bits.low), bits.high, p);
}

PORTABLE double range_at(uint64_t seed, int64_t index, const double *p) {
    (void)seed;
    return multiply_then_add((double)index, p[RANDOM_SCALE], p[RANDOM_ORIGIN]);
}

/* Dropout draws 32 bits for each element, those of a group at once. It keeps an element, times DROPOUT_SCALE,
 * if they are at least DROPOUT_THRESHOLD. */
enum { DROPOUT_THRESHOLD, DROPOUT_SCALE };
enum { DROPOUT_GROUP = 4 };

PORTABLE void dropout_draws(RandomBits bits, uint32_t draws[DROPOUT_GROUP]) {
    draws[0] = (uint32_t)bits.low;
    draws[1] = (uint32_t)(bits.low >> 32);
    draws[2] = (uint32_t)bits.high;
    draws[3] = (uint32_t)(bits.high >> 32);
}

/* An entry of a sparse tensor gets the draws of its element. */
PORTABLE void drop_entry(const KernelCall *call, int64_t entry) {
    const Operand *input = &call->operand[1];
    XDType scalar = input->dtype & 0xffffU;
    int64_t lanes = (input->dtype >> 16) + 1;
    double scale = scalar == XM_F64 ? call->parameter[DROPOUT_SCALE] : (float)call->parameter[DROPOUT_SCALE];
    for (int64_t lane = 0; lane < lanes; lane++) {
        uint64_t place = (uint64_t)input->keys[entry] * (uint64_t)lanes + (uint64_t)lane;
        uint32_t draws[DROPOUT_GROUP];
        dropout_draws(philox(call->seed, place / DROPOUT_GROUP), draws);
        bool is_kept = draws[place % DROPOUT_GROUP] >= call->parameter[DROPOUT_THRESHOLD];
        double value = is_kept ? load_f64(scalar, input->data, entry * lanes + lane) * scale : 0;
        store_f64(scalar, call->operand[0].data, entry * lanes + lane,
                  scalar == XM_F64 ? value : (float)value);
    }
}

#endif
