/* What the CUDA kernels share: launching, loops over the grid, and numbers by their wide type. */
#ifndef XMEM_CORE_CUDA_GRID_CUH
#define XMEM_CORE_CUDA_GRID_CUH

#include "core/cuda/kernels.h"
#include "device/cuda/cuda_launch.cuh"

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffU;
constexpr int64_t MOST_BLOCKS = 1 << 16; /* kernels loop over whatever is left */

/* Kernels take the descriptor by value, and read it where the launch put it. Each of its bytes slows the
 * launch, so it is cut off after the operands that they may use. */
template <size_t OPERANDS> struct ShortCall {
    alignas(KernelCall) char bytes[offsetof(KernelCall, operand) + OPERANDS * sizeof(Operand)];

    ShortCall(const KernelCall &call) {
        memcpy(bytes, &call, sizeof bytes);
    }
    __device__ operator const KernelCall &() const {
        return *reinterpret_cast<const KernelCall *>(bytes);
    }
};
#define CALL_PARAMETER_OF(operands) const __grid_constant__ ShortCall<operands> descriptor
#define CALL_PARAMETER CALL_PARAMETER_OF(4)

template <typename T> struct Exactly { using Type = T; };

template <typename... Parameters>
static XStatus launch_grid(Queue queue, void (*kernel)(Parameters...), Grid grid,
                           const typename Exactly<Parameters>::Type &...arguments) {
    void *addresses[] = {const_cast<void *>(static_cast<const void *>(&arguments))...};
    return cuda_check(launch_early(queue, reinterpret_cast<const void *>(kernel), grid, addresses),
                      grid.columns > INT32_MAX ? "launching a kernel over so many rows"
                                               : "launching a kernel");
}

/* Queues enough blocks of BLOCK threads for each to take `items_in_a_block` of the items. */
template <typename... Parameters>
static XStatus launch(Queue queue, void (*kernel)(Parameters...), int64_t items, int64_t items_in_a_block,
                      const typename Exactly<Parameters>::Type &...arguments) {
    return launch_grid(queue, kernel, {lesser((items - 1) / items_in_a_block + 1, MOST_BLOCKS), 1},
                       arguments...);
}

static inline __device__ int64_t grid_thread() {
    return static_cast<int64_t>(blockIdx.x) * BLOCK + threadIdx.x;
}

static inline __device__ int64_t grid_threads() {
    return static_cast<int64_t>(gridDim.x) * BLOCK;
}

/* The operand's number at an offset from its data. Its dtype is the same for all threads, so the choice
 * costs little beside the memory access. */
template <typename Wide> __device__ Wide load(const Operand &operand, int64_t offset);

#define DEFINE_ACCESS(wide, Wide)                                                           \
    template <> inline __device__ Wide load<Wide>(const Operand &operand, int64_t offset) { \
        return load_##wide(scalar_part(operand.dtype), operand.data, offset);               \
    }                                                                                       \
    inline __device__ void store(const Operand &operand, int64_t offset, Wide value) {      \
        store_##wide(scalar_part(operand.dtype), operand.data, offset, value);              \
    }

DEFINE_ACCESS(u64, uint64_t)
DEFINE_ACCESS(f32, float)
DEFINE_ACCESS(f64, double)
#undef DEFINE_ACCESS

#endif
