/* The rescaling of exponents.h: two kernels for a large tensor, and one block for a tiny one. */
#ifndef XMEM_CORE_NETWORK_CUDA_RESCALE_CUH
#define XMEM_CORE_NETWORK_CUDA_RESCALE_CUH

#include "core/cuda/grid.cuh"
#include "core/network/exponents.h"

/* The whole block calls it, for a thread's parts up to `end`. */
template <typename Real>
static __device__ void note_largest(const Real *parts, int64_t first, int64_t end, int32_t *slot) {
    Real largest = 0;
    for (int64_t i = first + threadIdx.x; i < end; i += BLOCK)
        largest = isfinite(parts[i]) ? fmax(largest, fabs(parts[i])) : largest;
    atomicMax(slot, biased_exponent(largest));
    __syncthreads();
}

/* Every step-th part from the first. */
template <typename Real>
static __device__ void strip(Real *parts, int64_t first, int64_t end, int64_t step, int32_t exponent) {
    const Real factor = static_cast<Real>(stripping_factor(exponent, sizeof(Real)));
    for (int64_t i = first; exponent != 0 && i < end; i += step)
        parts[i] *= factor;
}

constexpr int SEARCHED_AT_ONCE = 8 * BLOCK;

template <typename Real>
static __global__ void find_largest(const Real *parts, int64_t count, int32_t *slot) {
    await_earlier_kernels();
    __shared__ int32_t largest;
    if (threadIdx.x == 0)
        largest = NO_EXPONENT;
    __syncthreads();
    for (int64_t first = int64_t{SEARCHED_AT_ONCE} * blockIdx.x; first < count;
         first += int64_t{SEARCHED_AT_ONCE} * gridDim.x) {
        note_largest(parts, first, lesser(first + SEARCHED_AT_ONCE, count), &largest);
        if (__syncthreads_or(is_large_enough(largest)))
            break;
    }
    if (threadIdx.x == 0)
        atomicMax(slot, largest);
}

template <typename Real>
static __global__ void strip_exponent(Real *parts, int64_t count, int32_t *slots, size_t slot) {
    await_earlier_kernels();
    const int32_t exponent = exponent_to_strip(slots[slot], count);
    strip(parts, grid_thread(), count, grid_threads(), exponent);
    if (grid_thread() == 0)
        slots[STRIPPED_SLOT] += exponent;
}

/* By one block, for what it has written. */
template <typename Real> static __device__ void rescale_in_block(Real *parts, int64_t count, int32_t *slots) {
    __shared__ int32_t largest;
    if (threadIdx.x == 0)
        largest = NO_EXPONENT;
    __syncthreads();
    note_largest(parts, 0, count, &largest);
    const int32_t exponent = exponent_to_strip(largest, count);
    strip(parts, threadIdx.x, count, BLOCK, exponent);
    if (threadIdx.x == 0)
        atomicAdd(&slots[STRIPPED_SLOT], exponent);
}

#endif
