/* The conversions of one wide type:
 *
 * widen_f32(scalar, array, index)          Loads a boolean, or a number of a dtype that this type is wide
 * for. narrow_f32(scalar, array, index, value)  Stores as any dtype, by the rules of xm_cast. */

#ifndef Part

PORTABLE Wide WIDE(widen)(XDType scalar, const void *array, int64_t index) {
    if (scalar == XM_BOOL)
        return ((const uint8_t *)array)[index] ? 1 : 0;
    if (!scalar_is_float(scalar))
        return (Wide)load_u64(scalar, array, index);
    return scalar == XM_F64 ? (Wide)load_f64(scalar, array, index) : (Wide)load_f32(scalar, array, index);
}

/* An integer's own bits, or those of the type's nearest value towards 0 from a float. */
PORTABLE uint64_t WIDE(integer_bits)(XDType scalar, Wide value) {
#ifdef MATH
    unsigned bits = scalar_value_bits(scalar);
    uint64_t most = UINT64_MAX >> (64 - bits);
    Wide limit = 2 * (Wide)(UINT64_C(1) << (bits - 1));
    if (value >= limit)
        return most;
    if (!(value > (scalar_is_signed_integer(scalar) ? -limit : 0)))
        return scalar_is_signed_integer(scalar) && !isnan(value) ? ~most : 0;
    if (bits < 32)
        return (uint64_t)(int32_t)value;
    return bits < 64 ? (uint64_t)(int64_t)value : (uint64_t)value;
#else
    (void)scalar;
    return (uint64_t)value;
#endif
}

PORTABLE void WIDE(narrow)(XDType scalar, void *array, int64_t index, Wide value) {
    XDType part = scalar_part(scalar);
    if (scalar_is_complex(scalar)) {
        index *= 2;
        store_f64(part, array, index + 1, 0);
    }
    if (part == XM_BOOL)
        store_u64(part, array, index, value != 0);
    else if (scalar_is_integer(part))
        store_u64(part, array, index, WIDE(integer_bits)(part, value));
    else if (part == XM_F64 || (part != XM_F32 && sizeof value > sizeof(float)))
        store_f64(part, array, index, (double)value);
    else
        store_f32(part, array, index, (float)value);
}

#else

PORTABLE Wide WIDE(complex_of)(Part re, Part im) {
    Wide value = {re, im};
    return value;
}

PORTABLE Wide WIDE(widen)(XDType scalar, const void *array, int64_t index) {
    if (scalar == XM_BOOL)
        return WIDE(complex_of)((Part)load_u64(scalar, array, index), 0);
    return WIDE(complex_of)(((const Part *)array)[2 * index], ((const Part *)array)[2 * index + 1]);
}

PORTABLE void WIDE(narrow)(XDType scalar, void *array, int64_t index, Wide value) {
    if (scalar_is_complex(scalar)) {
        store_f64(scalar_part(scalar), array, 2 * index, value.re);
        store_f64(scalar_part(scalar), array, 2 * index + 1, value.im);
    } else if (scalar == XM_BOOL) {
        store_u64(scalar, array, index, value.re != 0 || value.im != 0);
    } else if (sizeof value.re == sizeof(float)) {
        narrow_f32(scalar, array, index, (float)value.re);
    } else {
        narrow_f64(scalar, array, index, value.re);
    }
}

#endif
