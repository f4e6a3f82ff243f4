/* The words in which kernels copy. */
#ifndef XMEM_DEVICE_CUDA_CUDA_WORD_CUH
#define XMEM_DEVICE_CUDA_CUDA_WORD_CUH

#include <cuda_runtime.h>
#include <stdint.h>

/* Calls `with` on a value of the widest word whose size divides `bytes`. */
template <typename With> auto with_word(size_t bytes, With with) {
    if (bytes % 16 == 0)
        return with(uint4{});
    if (bytes % 8 == 0)
        return with(uint64_t{});
    if (bytes % 4 == 0)
        return with(uint32_t{});
    return bytes % 2 == 0 ? with(uint16_t{}) : with(uint8_t{});
}

#endif
