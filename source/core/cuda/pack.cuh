/* Packs as kernels have them. */
#ifndef XMEM_CORE_CUDA_PACK_CUH
#define XMEM_CORE_CUDA_PACK_CUH

#include <type_traits>

#include "core/cuda/divisor.h"
#include "core/cuda/grid.cuh"
#include "core/cuda/pack.h"

/* The type that holds a float of a dtype in memory, and the one in which it is computed. */
template <XDType SCALAR>
using Stored = std::conditional_t<
    SCALAR == XM_F64, double,
    std::conditional_t<SCALAR == XM_F32, float,
                       std::conditional_t<SCALAR == XM_F16 || SCALAR == XM_BF16, uint16_t, uint8_t>>>;
template <XDType SCALAR> using Computed = std::conditional_t<SCALAR == XM_F64, double, float>;

template <typename T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack { T at[N]; };

/* Whether the operand's last axis can be taken in packs of `n`. */
inline bool lies_in_packs(const Operand &operand, int64_t n) {
    return packs_are_aligned(&operand, n) && last_dim(&operand, 1) % n == 0;
}

struct Divisor : Division {
    Divisor() = default;
    explicit Divisor(int64_t divisor) : Division(division_by(divisor)) {}
    __device__ uint32_t quotient(uint32_t dividend) const {
        return quotient_of(dividend, *this);
    }
};

#endif
