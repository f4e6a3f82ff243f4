/* Large strided copies within a GPU, by tiles that pass through shared memory. */
#include <cuda_pipeline_primitives.h>

#include "device/cuda/cuda_copy.h"
#include "device/cuda/cuda_word.cuh"
#include "device/tiling.h"

namespace {

constexpr unsigned WARP = 32;
constexpr unsigned THREADS = 256;
constexpr unsigned BLOCKS_A_MULTIPROCESSOR = 2;
constexpr unsigned STAGES = 3; /* tiles that a block has in shared memory or on their way there */

template <typename Word> constexpr unsigned WORDS_A_THREAD = sizeof(Word) <= 4 ? 16 : 64 / sizeof(Word);

/* Spreads any stride that is a power of two over all banks. */
__device__ unsigned banked(unsigned index) {
    return index ^ ((index >> 5 ^ index >> 10) % WARP);
}

/* Where each of a thread's words lies within any tile, counting in one side's order. */
template <unsigned Words>
__device__ void locate(const TileAxis *axes, int rank, unsigned (&offsets)[Words],
                       unsigned (&places)[Words]) {
    unsigned rest[Words];
#pragma unroll
    for (unsigned i = 0; i < Words; i++) {
        rest[i] = threadIdx.x + i * THREADS;
        offsets[i] = places[i] = 0;
    }
    for (int axis = 0; axis < rank; axis++) {
#pragma unroll
        for (unsigned i = 0; i < Words; i++) {
            unsigned outer = __umulhi(rest[i], axes[axis].reciprocal);
            unsigned index = rest[i] - outer * axes[axis].extent;
            offsets[i] += index * axes[axis].stride;
            places[i] += index * axes[axis].buffer_stride;
            rest[i] = outer;
        }
    }
}

struct Corner {
    int64_t to, from;
};

__device__ Corner corner_of(const Tiling &tiling, unsigned tile) {
    Corner corner = {0, 0};
    for (int a = 0; a < tiling.grid_rank; a++) {
        const GridAxis &axis = tiling.grid[a];
        int64_t start = min(tile % axis.count * axis.extent, axis.last_start);
        corner.to += start * axis.to_stride;
        corner.from += start * axis.from_stride;
        tile /= axis.count;
    }
    return corner;
}

/* Left to itself the compiler keeps each offset widened and scaled, in twice the registers. */
__device__ unsigned kept_narrow(unsigned offset) {
    asm volatile("" : "+r"(offset));
    return offset;
}

/* Words under 4 bytes cannot go to shared memory directly, so all are loaded before the first is stored. */
template <typename Word, unsigned Words>
__device__ void start_loading(Word *buffer, const Word *source, const unsigned (&reads)[Words],
                              unsigned count) {
    Word words[Words] = {};
#pragma unroll
    for (unsigned i = 0; i < Words; i++) {
        if (i >= count)
            continue;
        const Word *word = source + kept_narrow(reads[i]);
        if constexpr (sizeof(Word) >= 4)
            __pipeline_memcpy_async(&buffer[banked(threadIdx.x + i * THREADS)], word, sizeof(Word));
        else
            words[i] = *word;
    }
#pragma unroll
    for (unsigned i = 0; i < Words && sizeof(Word) < 4; i++)
        buffer[banked(threadIdx.x + i * THREADS)] = words[i];
}

/* A block works out its offsets once and then takes many tiles, loading the next ones while it stores one. */
template <typename Word>
__global__ void __launch_bounds__(THREADS, BLOCKS_A_MULTIPROCESSOR)
    copy_tiles(Word *to, const Word *from, const __grid_constant__ Tiling tiling) {
    constexpr unsigned Words = WORDS_A_THREAD<Word>;
    __shared__ Word buffers[STAGES][THREADS * Words];
    unsigned reads[Words];
    unsigned writes[Words];
    unsigned places[Words];
    locate(tiling.read, tiling.tile_rank, reads, places);
    locate(tiling.written, tiling.tile_rank, writes, places);
#pragma unroll
    for (unsigned i = 0; i < Words; i++)
        places[i] = banked(places[i]);
    unsigned own_words = (tiling.tile_words + THREADS - 1 - threadIdx.x) / THREADS;

    Word *corners[STAGES] = {};
    Corner ahead = {}; /* each lane of a warp has the corner of one of the block's next tiles */
    unsigned loaded = 0;
    auto load = [&](unsigned tile, unsigned stage) {
        if (tile < tiling.tile_count) {
            if (loaded % WARP == 0)
                ahead = corner_of(tiling, tile + threadIdx.x % WARP * gridDim.x);
            int lane = static_cast<int>(loaded++ % WARP);
            corners[stage] = to + __shfl_sync(~0U, ahead.to, lane);
            start_loading(buffers[stage], from + __shfl_sync(~0U, ahead.from, lane), reads, own_words);
        }
        __pipeline_commit();
    };
#pragma unroll
    for (unsigned stage = 0; stage + 1 < STAGES; stage++)
        load(blockIdx.x + stage * gridDim.x, stage);
    for (unsigned tile = blockIdx.x; tile < tiling.tile_count;) {
#pragma unroll
        for (unsigned stage = 0; stage < STAGES && tile < tiling.tile_count; stage++, tile += gridDim.x) {
            __pipeline_wait_prior(STAGES - 2);
            __syncthreads(); /* this stage has arrived, and the one before has been stored */
            load(tile + (STAGES - 1) * gridDim.x, (stage + STAGES - 1) % STAGES);
#pragma unroll
            for (unsigned i = 0; i < Words; i++)
                if (i < own_words)
                    corners[stage][kept_narrow(writes[i])] = buffers[stage][places[i]];
        }
    }
}

} // namespace

bool launch_tiled_copy(Queue queue, const StridedCopy *copy, cudaError_t *error) {
    return with_word(copy->word, [&](auto word) {
        using Word = decltype(word);
        Tiling tiling;
        if (!tiling_plan(&tiling, copy, THREADS * WORDS_A_THREAD<Word>))
            return false;
        unsigned blocks =
            min(tiling.tile_count,
                BLOCKS_A_MULTIPROCESSOR * static_cast<unsigned>(cuda_multiprocessors(queue.device)));
        void *arguments[] = {const_cast<char **>(&copy->to), const_cast<const char **>(&copy->from), &tiling};
        *error = cudaLaunchKernel(reinterpret_cast<const void *>(copy_tiles<Word>), blocks, THREADS,
                                  arguments, 0, static_cast<cudaStream_t>(queue.handle));
        return true;
    });
}
