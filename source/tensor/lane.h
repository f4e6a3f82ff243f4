/* Reading and writing one number of any real type, on the host and in kernels.
 *
 * Arithmetic is done in one of three wide types: u64 for booleans and integers, and f32 or f64 for floats.
 * Each function takes an aligned array of the type `lane`, and an index into it. */
#ifndef XMEM_TENSOR_LANE_H
#define XMEM_TENSOR_LANE_H

#include "base/minifloat.h"
#include "xmem/dtype.h"

PORTABLE bool lane_is_integer(XDType lane) {
    return lane >= XM_I8 && lane <= XM_U64;
}

PORTABLE bool lane_is_signed_integer(XDType lane) {
    return lane == XM_I8 || lane == XM_I16 || lane == XM_I32 || lane == XM_I64;
}

PORTABLE bool lane_is_float(XDType lane) {
    return lane >= XM_F8_E4M3 && lane <= XM_F64;
}

PORTABLE bool lane_is_complex(XDType lane) {
    return lane == XM_C64 || lane == XM_C128;
}

/* Its bits are moved, and never read as a number. */
PORTABLE bool lane_is_opaque(XDType lane) {
    return lane > XM_C128;
}

/* A complex lane has two parts, and any other is its own single part. */
PORTABLE XDType lane_part(XDType lane) {
    return lane_is_complex(lane) ? (XDType)(lane == XM_C64 ? XM_F32 : XM_F64) : lane;
}

PORTABLE int lane_part_count(XDType lane) {
    return lane_is_complex(lane) ? 2 : 1;
}

/* X(lane, its bytes) */
// clang-format off
#define LANES(X)                                                                     \
    X(XM_BOOL, 1) X(XM_I8, 1) X(XM_U8, 1) X(XM_I16, 2) X(XM_U16, 2) X(XM_I32, 4)     \
    X(XM_U32, 4) X(XM_I64, 8) X(XM_U64, 8) X(XM_F8_E4M3, 1) X(XM_F8_E5M2, 1)         \
    X(XM_F16, 2) X(XM_BF16, 2) X(XM_F32, 4) X(XM_F64, 8) X(XM_C64, 8) X(XM_C128, 16)
// clang-format on

/* The bits of a boolean or an integer, without its sign. */
PORTABLE unsigned lane_value_bits(XDType lane) {
    return lane == XM_BOOL ? 1 : (8U << (lane - XM_I8) / 2) - lane_is_signed_integer(lane);
}

/* The wide type for the lane's parts: XM_U64, XM_F32 or XM_F64. */
PORTABLE XDType lane_wide(XDType lane) {
    if (!lane_is_float(lane_part(lane)))
        return XM_U64;
    return lane_part(lane) == XM_F64 ? XM_F64 : XM_F32;
}

/* Signed integers are extended by their sign. */
PORTABLE uint64_t load_u64(XDType lane, const void *array, int64_t index) {
    switch (lane) {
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
PORTABLE void store_u64(XDType lane, void *array, int64_t index, uint64_t value) {
    if (lane == XM_BOOL)
        ((uint8_t *)array)[index] = value != 0;
    else if (lane == XM_I8 || lane == XM_U8)
        ((uint8_t *)array)[index] = (uint8_t)value;
    else if (lane == XM_I16 || lane == XM_U16)
        ((uint16_t *)array)[index] = (uint16_t)value;
    else if (lane == XM_I32 || lane == XM_U32)
        ((uint32_t *)array)[index] = (uint32_t)value;
    else
        ((uint64_t *)array)[index] = value;
}

/* For floats of up to 32 bits. */
PORTABLE float load_f32(XDType lane, const void *array, int64_t index) {
    if (lane == XM_F32)
        return ((const float *)array)[index];
    if (lane == XM_BF16)
        return bf16_to_float(((const uint16_t *)array)[index]);
    if (lane == XM_F16)
        return f16_to_float(((const uint16_t *)array)[index]);
    uint8_t code = ((const uint8_t *)array)[index];
    return lane == XM_F8_E5M2 ? e5m2_to_float(code) : e4m3_to_float(code);
}

PORTABLE void store_f32(XDType lane, void *array, int64_t index, float value) {
    if (lane == XM_F32)
        ((float *)array)[index] = value;
    else if (lane == XM_BF16)
        ((uint16_t *)array)[index] = bf16_from_float(value);
    else if (lane == XM_F16)
        ((uint16_t *)array)[index] = f16_from_float(value);
    else
        ((uint8_t *)array)[index] = lane == XM_F8_E5M2 ? e5m2_from_float(value) : e4m3_from_float(value);
}

/* An f32 that rounds to a narrower float as the value itself would: it is cut off, and odd if that lost
 * anything. */
PORTABLE float f32_rounded_to_odd(double value) {
    float nearest = (float)value;
    bool overshot = value < 0 ? nearest < value : nearest > value;
    return float_from_bits((float_bits(nearest) - overshot) | (nearest != value));
}

/* For all floats. */
PORTABLE double load_f64(XDType lane, const void *array, int64_t index) {
    return lane == XM_F64 ? ((const double *)array)[index] : (double)load_f32(lane, array, index);
}

PORTABLE void store_f64(XDType lane, void *array, int64_t index, double value) {
    if (lane == XM_F64)
        ((double *)array)[index] = value;
    else
        store_f32(lane, array, index, lane == XM_F32 ? (float)value : f32_rounded_to_odd(value));
}

/* As -0.0 is, and NaN is not. */
PORTABLE bool part_is_zero(XDType part, const void *array, int64_t index) {
    return lane_is_float(part) ? load_f64(part, array, index) == 0 : load_u64(part, array, index) == 0;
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

/* The value as a float of the type `lane` would hold it. */
PORTABLE double lane_round(XDType lane, double value) {
    Number number = {0};
    store_f64(lane, &number, 0, value);
    return load_f64(lane, &number, 0);
}

#endif
