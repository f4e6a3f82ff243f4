/* Moves bytes to a lower address that overlaps them, with no memory but the registers. */
#include <cooperative_groups.h>

#include "device/cuda/cuda_copy.h"

namespace {

constexpr unsigned THREADS = 1024;
constexpr unsigned WORDS_A_THREAD = 8;

/* The whole grid loads a stretch before any of it is stored. The stores end below the next stretch, so one
 * barrier a round is enough. */
__global__ void __launch_bounds__(THREADS) slide(uint4 *to, const uint4 *from, size_t count) {
    size_t threads = size_t{gridDim.x} * THREADS;
    for (size_t stretch = 0; stretch < count; stretch += threads * WORDS_A_THREAD) {
        size_t first = stretch + size_t{blockIdx.x} * THREADS + threadIdx.x;
        uint4 words[WORDS_A_THREAD];
#pragma unroll
        for (unsigned i = 0; i < WORDS_A_THREAD; i++)
            if (first + i * threads < count)
                words[i] = from[first + i * threads];
        cooperative_groups::this_grid().sync();
#pragma unroll
        for (unsigned i = 0; i < WORDS_A_THREAD; i++)
            if (first + i * threads < count)
                to[first + i * threads] = words[i];
    }
}

} // namespace

cudaError_t launch_slide(Queue queue, Piece piece) {
    size_t count = piece.bytes / sizeof(uint4);
    size_t blocks = min(count / (size_t{THREADS} * WORDS_A_THREAD) + 1,
                        static_cast<size_t>(cuda_multiprocessors(queue.device)));
    void *arguments[] = {&piece.to, &piece.from, &count};
    return cudaLaunchCooperativeKernel(reinterpret_cast<const void *>(slide), static_cast<unsigned>(blocks),
                                       THREADS, arguments, 0, static_cast<cudaStream_t>(queue.handle));
}
