/* Floats of 8 and 16 bits. Widening is exact; narrowing rounds to nearest, ties to even. */
#ifndef XMEM_BASE_MINIFLOAT_H
#define XMEM_BASE_MINIFLOAT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/portable.h"

#define F32_FRACTION_BITS 23
#define F32_BIAS 127U
#define F32_SIGN 0x80000000U
#define F32_INFINITY 0x7f800000U
#define F32_QUIET_NAN 0x7fc00000U

PORTABLE uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

PORTABLE float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

PORTABLE uint64_t double_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

PORTABLE double double_from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* bits / 2^shift, to nearest with ties to even. The shift is 1 to 31, and the top bit is clear. */
PORTABLE uint32_t shift_to_nearest(uint32_t bits, unsigned shift) {
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

/* A format with fewer exponent bits than float. One without infinity spends its highest exponent on finite
 * values, all but the last, which is its only NaN and also stands for overflow. */
typedef struct {
    unsigned exponent_bits, fraction_bits;
    bool has_infinity;
} Minifloat;

PORTABLE uint32_t minifloat_bias(Minifloat format) {
    return (1U << (format.exponent_bits - 1)) - 1;
}

PORTABLE uint32_t minifloat_sign(Minifloat format) {
    return 1U << (format.exponent_bits + format.fraction_bits);
}

/* The code that follows the greatest finite value. */
PORTABLE uint32_t minifloat_overflow(Minifloat format) {
    return minifloat_sign(format) - (format.has_infinity ? 1U << format.fraction_bits : 1U);
}

PORTABLE float minifloat_widen(Minifloat format, uint32_t code) {
    uint32_t sign = code & minifloat_sign(format) ? F32_SIGN : 0;
    uint32_t magnitude = code & (minifloat_sign(format) - 1);
    uint32_t rebias = F32_BIAS - minifloat_bias(format);
    if (magnitude >= minifloat_overflow(format)) {
        bool infinite = format.has_infinity && magnitude == minifloat_overflow(format);
        return float_from_bits(sign | (infinite ? F32_INFINITY : F32_QUIET_NAN));
    }
    if (magnitude >> format.fraction_bits == 0) {
        float least = float_from_bits((rebias + 1 - format.fraction_bits) << F32_FRACTION_BITS);
        return float_from_bits(sign | float_bits((float)magnitude * least));
    }
    uint32_t aligned = magnitude << (F32_FRACTION_BITS - format.fraction_bits);
    return float_from_bits(sign | (aligned + (rebias << F32_FRACTION_BITS)));
}

PORTABLE uint32_t minifloat_narrow(Minifloat format, float value) {
    uint32_t sign = float_bits(value) & F32_SIGN ? minifloat_sign(format) : 0;
    uint32_t magnitude = float_bits(value) & ~F32_SIGN;
    if (magnitude > F32_INFINITY)
        return sign | (minifloat_sign(format) - 1);

    uint32_t exponent = magnitude >> F32_FRACTION_BITS;
    uint32_t rebias = F32_BIAS - minifloat_bias(format);
    unsigned shift = F32_FRACTION_BITS - format.fraction_bits;
    if (exponent > rebias) { /* a carry out of the fraction raises the exponent, as it should */
        uint32_t code = shift_to_nearest(magnitude - (rebias << F32_FRACTION_BITS), shift);
        return sign | (code < minifloat_overflow(format) ? code : minifloat_overflow(format));
    }
    uint32_t leading_one = 1U << F32_FRACTION_BITS;
    uint32_t significand = leading_one | (magnitude & (leading_one - 1));
    shift += rebias + 1 - exponent;
    return sign | (shift < 32 ? shift_to_nearest(significand, shift) : 0);
}

#define DEFINE_MINIFLOAT(name, Code, ...)             \
    PORTABLE float name##_to_float(Code code) {       \
        Minifloat format = {__VA_ARGS__};             \
        return minifloat_widen(format, code);         \
    }                                                 \
    PORTABLE Code name##_from_float(float value) {    \
        Minifloat format = {__VA_ARGS__};             \
        return (Code)minifloat_narrow(format, value); \
    }

#ifdef __CUDA_ARCH__
PORTABLE float f16_to_float(uint16_t code) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(code));
    return value;
}

PORTABLE uint16_t f16_from_float(float value) {
    uint16_t code;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(value));
    return code;
}
#else
DEFINE_MINIFLOAT(f16, uint16_t, 5, 10, true)
#endif
DEFINE_MINIFLOAT(e5m2, uint8_t, 5, 2, true)
DEFINE_MINIFLOAT(e4m3, uint8_t, 4, 3, false)

/* A bf16 is the upper half of a float. */
PORTABLE float bf16_to_float(uint16_t code) {
    return float_from_bits((uint32_t)code << 16);
}

PORTABLE uint16_t bf16_from_float(float value) {
#if defined __CUDA_ARCH__ && __CUDA_ARCH__ >= 800
    uint16_t code;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(code) : "f"(value));
    return code;
#else
    uint32_t sign = (float_bits(value) & F32_SIGN) >> 16;
    uint32_t magnitude = float_bits(value) & ~F32_SIGN;
    return (uint16_t)(sign |
                      (magnitude > F32_INFINITY ? F32_QUIET_NAN >> 16 : shift_to_nearest(magnitude, 16)));
#endif
}

#endif
