/* The types that a network's kernels work in. Complex numbers are float2 and double2. */
#ifndef XMEM_CORE_NETWORK_CUDA_NUMBERS_CUH
#define XMEM_CORE_NETWORK_CUDA_NUMBERS_CUH

#include <type_traits>

#include "core/cuda/grid.cuh"

template <typename T> constexpr int64_t PARTS = std::is_floating_point_v<T> ? 1 : 2;
template <typename T> using Part = std::conditional_t<sizeof(T) / PARTS<T> == sizeof(float), float, double>;

/* Calls launch with a zero of the type. */
template <typename Launch> static XStatus for_dtype(XDType dtype, Launch launch) {
    return dtype == XM_F32   ? launch(float{})
           : dtype == XM_F64 ? launch(double{})
           : dtype == XM_C64 ? launch(float2{})
                             : launch(double2{});
}

template <typename T> static __device__ void multiply_add(T &sum, T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
        sum += a * b;
    } else {
        sum.x += a.x * b.x;
        sum.y += a.x * b.y;
        sum.x -= a.y * b.y;
        sum.y += a.y * b.x;
    }
}

template <typename T> static __device__ bool is_zero(T value) {
    if constexpr (std::is_floating_point_v<T>)
        return value == 0;
    else
        return value.x == 0 && value.y == 0;
}

#endif
