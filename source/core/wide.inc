/* The conversions of one wide type:
 *
 * widen_f32(lane, array, index)          Loads a boolean, or a number of a dtype that this type is wide for.
 * narrow_f32(lane, array, index, value)  Stores as any dtype, by the rules of xm_cast. */

#ifndef Part

PORTABLE Wide WIDE(widen)(XDType lane, const void *array, int64_t index) {
    if (lane == XM_BOOL)
        return ((const uint8_t *)array)[index] ? 1 : 0;
    if (!lane_is_float(lane))
        return (Wide)load_u64(lane, array, index);
    return lane == XM_F64 ? (Wide)load_f64(lane, array, index) : (Wide)load_f32(lane, array, index);
}

/* An integer's own bits, or those of the lane's nearest value towards 0 from a float. */
PORTABLE uint64_t WIDE(integer_bits)(XDType lane, Wide value) {
#ifdef MATH
    unsigned bits = lane_value_bits(lane);
    uint64_t most = UINT64_MAX >> (64 - bits);
    Wide limit = 2 * (Wide)(UINT64_C(1) << (bits - 1));
    if (value >= limit)
        return most;
    if (!(value > (lane_is_signed_integer(lane) ? -limit : 0)))
        return lane_is_signed_integer(lane) && !isnan(value) ? ~most : 0;
    if (bits < 32)
        return (uint64_t)(int32_t)value;
    return bits < 64 ? (uint64_t)(int64_t)value : (uint64_t)value;
#else
    (void)lane;
    return (uint64_t)value;
#endif
}

PORTABLE void WIDE(narrow)(XDType lane, void *array, int64_t index, Wide value) {
    XDType part = lane_part(lane);
    if (lane_is_complex(lane)) {
        index *= 2;
        store_f64(part, array, index + 1, 0);
    }
    if (part == XM_BOOL)
        store_u64(part, array, index, value != 0);
    else if (lane_is_integer(part))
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

PORTABLE Wide WIDE(widen)(XDType lane, const void *array, int64_t index) {
    if (lane == XM_BOOL)
        return WIDE(complex_of)((Part)load_u64(lane, array, index), 0);
    return WIDE(complex_of)(((const Part *)array)[2 * index], ((const Part *)array)[2 * index + 1]);
}

PORTABLE void WIDE(narrow)(XDType lane, void *array, int64_t index, Wide value) {
    if (lane_is_complex(lane)) {
        store_f64(lane_part(lane), array, 2 * index, value.re);
        store_f64(lane_part(lane), array, 2 * index + 1, value.im);
    } else if (lane == XM_BOOL) {
        store_u64(lane, array, index, value.re != 0 || value.im != 0);
    } else if (sizeof value.re == sizeof(float)) {
        narrow_f32(lane, array, index, (float)value.re);
    } else {
        narrow_f64(lane, array, index, value.re);
    }
}

#endif
