/* The wide types, in which element-wise arithmetic is done. Each holds every value of its dtypes, and can be
 * stored as any dtype. So a cast is a copy, and a comparison gives the number 0 or 1. */
#ifndef XMEM_CORE_WIDE_H
#define XMEM_CORE_WIDE_H

#include <math.h>

#include "tensor/scalar.h"

typedef struct {
    float re, im;
} ComplexF32;

typedef struct {
    double re, im;
} ComplexF64;

// clang-format off
/* X(suffix, type, dtype, kind) */
#define WIDE_TYPES(X)                     \
    X(i32, int32_t, XM_I32, INTEGER)      \
    X(i64, int64_t, XM_I64, INTEGER)      \
    X(u64, uint64_t, XM_U64, INTEGER)     \
    X(f32, float, XM_F32, FLOAT)          \
    X(f64, double, XM_F64, FLOAT)         \
    X(c64, ComplexF32, XM_C64, COMPLEX)   \
    X(c128, ComplexF64, XM_C128, COMPLEX)
// clang-format on

#define NAME_DTYPE(w, Wide, dtype, kind) DTYPE_##w = (dtype),
enum { WIDE_TYPES(NAME_DTYPE) };
#undef NAME_DTYPE

/* The dtype of a scalar's wide type. */
PORTABLE_CONSTANT XDType wide_of(XDType scalar) {
    if (scalar < XM_U64)
        return scalar <= XM_I32 ? XM_I32 : XM_I64;
    return scalar == XM_U64 || scalar > XM_F32 ? scalar : (XDType)XM_F32;
}

#define FOR_EACH_WIDE "core/wide.inc"
#include "core/each_wide.inc"

#endif
