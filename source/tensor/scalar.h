/* Reading and writing one number of any real type, on the host and in kernels.
 *
 * Arithmetic is done in one of three wide types: u64 for booleans and integers, and f32 or f64 for floats.
 * Each function takes an aligned array of the type `scalar`, and an index into it. */
#ifndef XMEM_TENSOR_SCALAR_H
#define XMEM_TENSOR_SCALAR_H

#include <math.h>

#include "base/minifloat.h"
#include "xmem/dtype.h"

PORTABLE bool scalar_is_integer(XDType scalar) {
    return scalar >= XM_I8 && scalar <= XM_U64;
}

PORTABLE bool scalar_is_signed_integer(XDType scalar) {
    return scalar == XM_I8 || scalar == XM_I16 || scalar == XM_I32 || scalar == XM_I64;
}

PORTABLE bool scalar_is_float(XDType scalar) {
    return scalar >= XM_F8_E4M3 && scalar <= XM_F64;
}

PORTABLE bool scalar_is_complex(XDType scalar) {
    return scalar == XM_C64 || scalar == XM_C128;
}

/* Its bits are moved, and never read as a number. */
PORTABLE bool scalar_is_opaque(XDType scalar) {
    return scalar > XM_C128;
}

/* A complex scalar has two parts, and any other is its own single part. */
PORTABLE XDType scalar_part(XDType scalar) {
    return scalar_is_complex(scalar) ? (XDType)(scalar == XM_C64 ? XM_F32 : XM_F64) : scalar;
}

PORTABLE int scalar_part_count(XDType scalar) {
    return scalar_is_complex(scalar) ? 2 : 1;
}

/* X(scalar, its bytes) */
// clang-format off
#define SCALAR_TYPES(X)                                                                     \
    X(XM_BOOL, 1) X(XM_I8, 1) X(XM_U8, 1) X(XM_I16, 2) X(XM_U16, 2) X(XM_I32, 4)     \
    X(XM_U32, 4) X(XM_I64, 8) X(XM_U64, 8) X(XM_F8_E4M3, 1) X(XM_F8_E5M2, 1)         \
    X(XM_F16, 2) X(XM_BF16, 2) X(XM_F32, 4) X(XM_F64, 8) X(XM_C64, 8) X(XM_C128, 16)
// clang-format on

/* The bits of a boolean or an integer, without its sign. */
PORTABLE unsigned scalar_value_bits(XDType scalar) {
    return scalar == XM_BOOL ? 1 : (8U << (scalar - XM_I8) / 2) - scalar_is_signed_integer(scalar);
}

/* The wide type for the scalar's parts: XM_U64, XM_F32 or XM_F64. */
PORTABLE XDType scalar_wide(XDType scalar) {
    if (!scalar_is_float(scalar_part(scalar)))
        return XM_U64;
    return scalar_part(scalar) == XM_F64 ? XM_F64 : XM_F32;
}

/* Signed integers are extended by their sign. */
PORTABLE uint64_t load_u64(XDType scalar, const void *array, int64_t index) {
    switch (scalar) {
    case XM_BOOL:
        return ((const uint8_t *)array)[index] != 0;
    case XM_I8:
        return (uint64_t)((const int8_t *)array)[index];
    case XM_U8:
        return ((const uint8_t *)array)[index];
    case XM_I16:
        return (uint64_t)((const int16_t *)array)[index];
    case XM_U16:
        return ((const uint16_t *)array)[index];
    case XM_I32:
        return (uint64_t)((const int32_t *)array)[index];
    case XM_U32:
        return ((const uint32_t *)array)[index];
    default:
        return ((const uint64_t *)array)[index];
    }
}

/* Integers wrap. */
PORTABLE void store_u64(XDType scalar, void *array, int64_t index, uint64_t value) {
    if (scalar == XM_BOOL)
        ((uint8_t *)array)[index] = value != 0;
    else if (scalar == XM_I8 || scalar == XM_U8)
        ((uint8_t *)array)[index] = (uint8_t)value;
    else if (scalar == XM_I16 || scalar == XM_U16)
        ((uint16_t *)array)[index] = (uint16_t)value;
    else if (scalar == XM_I32 || scalar == XM_U32)
        ((uint32_t *)array)[index] = (uint32_t)value;
    else
        ((uint64_t *)array)[index] = value;
}

/* For floats of up to 32 bits. */
PORTABLE float load_f32(XDType scalar, const void *array, int64_t index) {
    if (scalar == XM_F32)
        return ((const float *)array)[index];
    if (scalar == XM_BF16)
        return bf16_to_float(((const uint16_t *)array)[index]);
    if (scalar == XM_F16)
        return f16_to_float(((const uint16_t *)array)[index]);
    uint8_t code = ((const uint8_t *)array)[index];
    return scalar == XM_F8_E5M2 ? e5m2_to_float(code) : e4m3_to_float(code);
}

PORTABLE void store_f32(XDType scalar, void *array, int64_t index, float value) {
    if (scalar == XM_F32)
        ((float *)array)[index] = value;
    else if (scalar == XM_BF16)
        ((uint16_t *)array)[index] = bf16_from_float(value);
    else if (scalar == XM_F16)
        ((uint16_t *)array)[index] = f16_from_float(value);
    else
        ((uint8_t *)array)[index] = scalar == XM_F8_E5M2 ? e5m2_from_float(value) : e4m3_from_float(value);
}

/* An f32 that rounds to a narrower float as the value itself would: it is cut off, and odd if that lost
 * anything. */
PORTABLE float f32_rounded_to_odd(double value) {
    float nearest = (float)value;
    bool overshot = fabs((double)nearest) > fabs(value);
    return float_from_bits((float_bits(nearest) - overshot) | (nearest != value));
}

/* For all floats. */
PORTABLE double load_f64(XDType scalar, const void *array, int64_t index) {
    return scalar == XM_F64 ? ((const double *)array)[index] : (double)load_f32(scalar, array, index);
}

PORTABLE void store_f64(XDType scalar, void *array, int64_t index, double value) {
    if (scalar == XM_F64)
        ((double *)array)[index] = value;
    else
        store_f32(scalar, array, index, scalar == XM_F32 ? (float)value : f32_rounded_to_odd(value));
}

/* As -0.0 is, and NaN is not. */
PORTABLE bool part_is_zero(XDType part, const void *array, int64_t index) {
    return scalar_is_float(part) ? load_f64(part, array, index) == 0 : load_u64(part, array, index) == 0;
}

/* Room for one number of any real type. */
typedef union {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
} Number;

/* The value as a float of the type `scalar` would hold it. */
PORTABLE double scalar_round(XDType scalar, double value) {
    Number number = {0};
    store_f64(scalar, &number, 0, value);
    return load_f64(scalar, &number, 0);
}

#endif
