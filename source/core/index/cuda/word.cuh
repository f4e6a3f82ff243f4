/* Copying by the widest word that the addresses allow. The width is the same for all threads, so choosing it
 * in a kernel costs little, and one kernel serves all dtypes. */
#ifndef XMEM_CORE_INDEX_CUDA_WORD_CUH
#define XMEM_CORE_INDEX_CUDA_WORD_CUH

#include "core/cuda/grid.cuh"
#include "device/cuda/cuda_word.cuh"

/* In bytes, for the data of two operands that is cut at multiples of `step` bytes. */
static inline int widest_word(const Operand *a, const Operand *b, int64_t step) {
    size_t multiples = sizeof(uint4) | static_cast<size_t>(step) | reinterpret_cast<uintptr_t>(a->data) |
                       reinterpret_cast<uintptr_t>(b->data);
    return static_cast<int>(multiples & -multiples);
}

template <int COUNT>
static __device__ void copy_words(int word, char *to, const char *from, int64_t first, int64_t step,
                                  int64_t end) {
    if (word == 16)
        copy_words_of<COUNT, uint4>(to, from, first, step, end);
    else if (word == 8)
        copy_words_of<COUNT, uint64_t>(to, from, first, step, end);
    else if (word == 4)
        copy_words_of<COUNT, uint32_t>(to, from, first, step, end);
    else if (word == 2)
        copy_words_of<COUNT, uint16_t>(to, from, first, step, end);
    else
        copy_words_of<COUNT, uint8_t>(to, from, first, step, end);
}

#endif
