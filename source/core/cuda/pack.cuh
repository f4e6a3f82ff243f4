/* Packs: neighbouring numbers that a thread loads or stores in one access. A GPU reaches the speed of its
 * memory only with wide accesses, and with some 32 bytes a thread under way at once. */
#ifndef XMEM_CORE_CUDA_PACK_CUH
#define XMEM_CORE_CUDA_PACK_CUH

#include <type_traits>

#include "core/cuda/divisor.h"
#include "core/cuda/grid.cuh"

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
    const Layout &layout = operand.layout;
    size_t alignment = min_size(16, static_cast<size_t>(n) * xm_dtype_size(operand.dtype));
    bool packed = last_stride(&operand, 1) == 1 && reinterpret_cast<uintptr_t>(operand.data) % alignment == 0;
    for (int axis = 0; axis < layout.rank - 1; axis++)
        packed &= layout.stride[axis] % n == 0;
    return packed && last_dim(&operand, 1) % n == 0;
}

struct Divisor : Division {
    Divisor() = default;
    explicit Divisor(int64_t divisor) : Division(division_by(divisor)) {}
    __device__ uint32_t quotient(uint32_t dividend) const {
        return quotient_of(dividend, *this);
    }
};

#endif
