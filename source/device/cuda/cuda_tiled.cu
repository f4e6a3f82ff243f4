/* Large strided copies within a GPU, by tiles that pass through shared memory. */
#include <cuda_pipeline_primitives.h>

#include "base/size.h"
#include "device/cuda/cuda_copy.h"
#include "device/cuda/cuda_launch.cuh"
#include "device/cuda/cuda_word.cuh"
#include "device/tiling.h"

namespace {

constexpr unsigned WARP = 32;
constexpr unsigned STAGES = 3; /* tiles that a block has in shared memory or on their way there */

template <unsigned Threads, unsigned Bytes, unsigned Blocks, typename Element> struct Geometry {
    using Word = Element;
    static constexpr unsigned THREADS = Threads;
    static constexpr unsigned BLOCKS_A_MULTIPROCESSOR = Blocks;
    static constexpr unsigned WORDS_A_THREAD = Bytes / (sizeof(Word) < 4 ? 4 : sizeof(Word));
    static constexpr unsigned TILE_WORDS = THREADS * WORDS_A_THREAD;
    static constexpr int SHARED_BYTES = STAGES * TILE_WORDS * sizeof(Word);
};

/* Large tiles have longer runs, but take microseconds more to start, and cannot hide the loads of narrow
 * words. */
template <typename Word> using SmallTiles = Geometry<256, 64, 2, Word>;
template <typename Word> using LargeTiles = Geometry<1024, 32, 1, Word>;
constexpr size_t WORTH_LARGE_TILES = 80 * MIB;

/* Spreads any stride that is a power of two over all banks, with the mask of mask_of_banks. */
__device__ unsigned banked(unsigned index, unsigned mask) {
    return index ^ ((index >> 5 ^ index >> 10) & mask);
}

/* A stride that is no multiple of 4 is spread better as it is. */
__device__ unsigned mask_of_banks(const Tiling &tiling) {
    return tiling.written[0].buffer_stride % 4 == 0 ? WARP - 1 : 0;
}

/* Where each of a thread's words lies within any tile, counting in one side's order. */
template <unsigned THREADS, unsigned Words>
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

/* The rest of the cache line comes along into L2, where a neighbouring tile will find it. */
template <typename Word> __device__ void copy_async(Word *shared, const Word *global) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2;" ::"r"(
                     static_cast<unsigned>(__cvta_generic_to_shared(shared))),
                 "l"(global), "n"(sizeof(Word))
                 : "memory");
#else
    *shared = *global;
#endif
}

/* Words under 4 bytes cannot go to shared memory directly, so all are loaded before the first is stored. */
template <unsigned THREADS, typename Word, unsigned Words>
__device__ void start_loading(Word *buffer, const Word *source, const unsigned (&reads)[Words],
                              unsigned count, unsigned mask) {
    Word words[Words] = {};
#pragma unroll
    for (unsigned i = 0; i < Words; i++) {
        if (i >= count)
            continue;
        const Word *word = source + kept_narrow(reads[i]);
        if constexpr (sizeof(Word) >= 4)
            copy_async(&buffer[banked(threadIdx.x + i * THREADS, mask)], word);
        else
            words[i] = *word;
    }
#pragma unroll
    for (unsigned i = 0; i < Words && sizeof(Word) < 4; i++)
        buffer[banked(threadIdx.x + i * THREADS, mask)] = words[i];
}

/* A block works out its offsets once and then takes many tiles, loading the next ones while it stores one. */
template <typename Tiles, typename Word = typename Tiles::Word>
__global__ void __launch_bounds__(Tiles::THREADS, Tiles::BLOCKS_A_MULTIPROCESSOR)
    copy_tiles(Word *to, const Word *from, const __grid_constant__ Tiling tiling) {
    constexpr unsigned THREADS = Tiles::THREADS;
    constexpr unsigned Words = Tiles::WORDS_A_THREAD;
    extern __shared__ uint4 shared[];
    auto *buffers = reinterpret_cast<Word(*)[Tiles::TILE_WORDS]>(shared);
    unsigned reads[Words];
    unsigned writes[Words];
    unsigned places[Words];
    locate<THREADS>(tiling.read, tiling.tile_rank, reads, places);
    unsigned mask = mask_of_banks(tiling);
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
            start_loading<THREADS>(buffers[stage], from + __shfl_sync(~0U, ahead.from, lane), reads,
                                   own_words, mask);
        }
        __pipeline_commit();
    };
    await_earlier_kernels();
#pragma unroll
    for (unsigned stage = 0; stage + 1 < STAGES; stage++)
        load(blockIdx.x + stage * gridDim.x, stage);
    locate<THREADS>(tiling.written, tiling.tile_rank, writes, places);
#pragma unroll
    for (unsigned i = 0; i < Words; i++)
        places[i] = banked(places[i], mask);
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

template <typename Tiles> bool launch_tiles(Queue queue, const StridedCopy *copy, cudaError_t *error) {
    Tiling tiling;
    if (!tiling_plan(&tiling, copy, Tiles::TILE_WORDS))
        return false;
    const void *kernel = reinterpret_cast<const void *>(copy_tiles<Tiles>);
    unsigned blocks = min(tiling.tile_count, Tiles::BLOCKS_A_MULTIPROCESSOR *
                                                 static_cast<unsigned>(cuda_multiprocessors(queue.device)));
    void *arguments[] = {const_cast<char **>(&copy->to), const_cast<const char **>(&copy->from), &tiling};
    *error =
        Tiles::SHARED_BYTES > 48 << 10
            ? cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, Tiles::SHARED_BYTES)
            : cudaSuccess;
    if (*error == cudaSuccess)
        *error = launch_early(queue, kernel, {blocks, 1, Tiles::THREADS, Tiles::SHARED_BYTES}, arguments);
    return true;
}

} // namespace

bool launch_tiled_copy(Queue queue, const StridedCopy *copy, cudaError_t *error) {
    return with_word(copy->word, [&](auto word) {
        using Word = decltype(word);
        if constexpr (sizeof word >= 4)
            if (strided_copy_words(copy) * sizeof word >= WORTH_LARGE_TILES &&
                queue.device->shared_bytes >= LargeTiles<Word>::SHARED_BYTES)
                return launch_tiles<LargeTiles<Word>>(queue, copy, error);
        return launch_tiles<SmallTiles<Word>>(queue, copy, error);
    });
}
