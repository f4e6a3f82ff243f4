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

/* Copies the words first, first + step and so on before `end`, COUNT at most. All loads are issued before the
 * first store, which hides their latency. */
template <int COUNT, typename Word, typename Index>
static __device__ void copy_words_of(char *to, const char *from, Index first, Index step, Index end) {
    Word words[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        if (first + i * step < end)
            words[i] = reinterpret_cast<const Word *>(from)[first + i * step];
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        if (first + i * step < end)
            reinterpret_cast<Word *>(to)[first + i * step] = words[i];
}

#endif
