/* Passing numbers among the lanes of a warp, all of which make each call. A pair is a complex number. */
#ifndef XMEM_CORE_CUDA_WARP_CUH
#define XMEM_CORE_CUDA_WARP_CUH

#include <type_traits>

#include "core/cuda/grid.cuh"

template <typename Number> __device__ Number plus(Number a, Number b) {
    if constexpr (std::is_class_v<Number>)
        return {a.x + b.x, a.y + b.y};
    else
        return a + b;
}

/* From the lane whose number differs from this one's in the bits of `distance`. */
template <typename Value> __device__ Value from_lane_across(Value value, int distance) {
    int words[sizeof value / sizeof(int)];
    static_assert(sizeof words == sizeof value);
    memcpy(words, &value, sizeof value);
    for (int &word : words)
        word = __shfl_xor_sync(WHOLE_WARP, word, distance);
    memcpy(&value, words, sizeof value);
    return value;
}

/* Of so many neighbours, which all get the same bits. */
template <int LANES = WARP, typename Number> __device__ Number sum_of_lanes(Number sum) {
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        sum = plus(sum, from_lane_across(sum, distance));
    return sum;
}

template <typename Real> __device__ Real largest_of_lanes(Real largest) {
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        largest = fmax(largest, from_lane_across(largest, distance));
    return largest;
}

#endif
