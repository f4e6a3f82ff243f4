/* Forests and chains on a GPU. */
#include <cuda_pipeline_primitives.h>

#include "core/cuda/grid.cuh"
#include "core/network/tables.h"

static_assert(BLOCK == MOVE_WIDTH, "each thread has one of a move's inner offsets");
static_assert(WARP >= XM_MAX_RANK, "each thread of a warp has one digit of a tile's number");

/* Complex numbers are float2 and double2. */
template <typename Real> static __device__ void multiply_add(Real &sum, Real a, Real b) {
    sum += a * b;
}

template <typename Complex> static __device__ void multiply_add_parts(Complex &sum, Complex a, Complex b) {
    sum.x += a.x * b.x;
    sum.y += a.x * b.y;
    sum.x -= a.y * b.y;
    sum.y += a.y * b.x;
}

static __device__ void multiply_add(float2 &sum, float2 a, float2 b) {
    multiply_add_parts(sum, a, b);
}

static __device__ void multiply_add(double2 &sum, double2 a, double2 b) {
    multiply_add_parts(sum, a, b);
}

/* ---- forests: a block for each tree ---- */

template <typename T> static __global__ void run_trees(T *memory, const TinyTree *trees, int64_t slice) {
    await_earlier_kernels();
    const TinyTree tree = trees[blockIdx.x];
    for (uint32_t i = 0; i < tree.step_count; i++) {
        const TinyStep step = TABLE_PART(TinyStep, trees, tree.steps)[i];
        const T *a = memory + factor_start(trees, &step.a, slice);
        const T *b = memory + factor_start(trees, &step.b, slice);
        const OffsetPair *elements = TABLE_PART(OffsetPair, trees, step.offsets);
        const OffsetPair *terms = elements + step.elements;
        for (uint32_t element = threadIdx.x; element < step.elements; element += BLOCK) {
            const OffsetPair start = elements[element];
            T sum = {};
#pragma unroll 4
            for (uint32_t term = 0; term < step.terms; term++)
                multiply_add(sum, a[start.a + terms[term].a], b[start.b + terms[term].b]);
            memory[step.result + element] = sum;
        }
        __syncthreads();
    }
}

/* ---- chains: a block takes one tile after another ---- */

struct Factors {
    const void *at[MOST_STAGES];
};

/* A thread's share of a TileMove: one inner pair, with every step-th of the outer ones. */
struct Mover {
    OffsetPair inner;
    uint32_t first, step;

    __device__ Mover(const Chain *table, const TileMove &move)
        : inner(TABLE_PART(OffsetPair, table, move.inner)[threadIdx.x % move.inner_count]),
          first(threadIdx.x / move.inner_count), step(BLOCK / move.inner_count) {
        if (first == step)
            first = move.outer_count;
    }

    template <typename Copy> __device__ void each(const Chain *chain, const TileMove &move, Copy copy) const {
        const uint2 *outer = TABLE_PART(uint2, chain, move.outer);
        const uint32_t count = move.outer_count;
#pragma unroll 4
        for (uint32_t i = first; i < count; i += step)
            copy(inner.a + outer[i].x, inner.b + outer[i].y);
    }
};

/* In the stem, and in the result. */
static __device__ OffsetPair tile_start(const Chain *chain, uint32_t number) {
    OffsetPair start = {0, 0};
    if (threadIdx.x % WARP < chain->digit_count) {
        const TileDigit digit = chain->digit[threadIdx.x % WARP];
        const uint32_t index = number / digit.place % digit.length;
        start = {index * digit.from_stride, index * digit.to_stride};
    }
#if __CUDA_ARCH__ >= 800
    return {__reduce_add_sync(WHOLE_WARP, start.a), __reduce_add_sync(WHOLE_WARP, start.b)};
#else
    for (int apart = WARP / 2; apart > 0; apart /= 2) {
        start.a += __shfl_xor_sync(WHOLE_WARP, start.a, apart);
        start.b += __shfl_xor_sync(WHOLE_WARP, start.b, apart);
    }
    return start;
#endif
}

/* For wide loads from shared memory. */
template <typename T> struct alignas(16) FactorRow { T at[TASK_SIDE]; };
struct alignas(8) AlignedTask : TileTask {};

/* One lane of a task. */
template <typename T>
static __device__ void run_task(const TileTask &task, uint32_t terms, uint32_t term_stride, uint32_t pitch,
                                const T *from, const T *staged, T *to) {
    const FactorRow<T> *factor = reinterpret_cast<const FactorRow<T> *>(staged + task.factor);
    from += task.from;
    T sum[TASK_SIDE][TASK_SIDE] = {};
#pragma unroll 2
    for (uint32_t term = 0; term < terms; term++, from += term_stride) {
        const FactorRow<T> b = factor[term];
#pragma unroll
        for (int row = 0; row < TASK_SIDE; row++) {
            const T a = from[row * pitch];
#pragma unroll
            for (int column = 0; column < TASK_SIDE; column++)
                multiply_add(sum[row][column], a, b.at[column]);
        }
    }
#pragma unroll
    for (int row = 0; row < TASK_SIDE; row++)
#pragma unroll
        for (int column = 0; column < TASK_SIDE; column++)
            if (row < task.rows && column < task.columns)
                to[task.row[row] + task.column[column]] = sum[row][column];
}

template <typename T>
static __device__ void stage_factors(const Chain *table, const Factors &factors, T *staged) {
    for (uint32_t i = 0; i < table->stage_count; i++) {
        const TileStage stage = table->stage[i];
        for (uint32_t k = threadIdx.x; k < stage.staged_count; k += BLOCK)
            __pipeline_memcpy_async(staged + stage.staged_start + k,
                                    static_cast<const T *>(factors.at[i]) + staged_source(table, &stage, k),
                                    sizeof(T));
    }
}

template <typename T> constexpr int BLOCKS_TOGETHER = sizeof(T) <= 8 ? 3 : 2;

/* Shared memory has two tiles, the staged factors and the hot part of the table. While one tile is stored,
 * the next is loaded into the other. */
template <typename T>
static __global__ void __launch_bounds__(BLOCK, BLOCKS_TOGETHER<T>)
    run_tiles(T *result, const Chain *table, const T *stem, const __grid_constant__ Factors factors) {
    await_earlier_kernels();
    extern __shared__ uint4 shared[];
    const uint32_t tile_size = table->tile_size;
    T *const tiles = reinterpret_cast<T *>(shared);
    T *const staged = tiles + 2 * tile_size;
    uint2 *const hot = reinterpret_cast<uint2 *>(staged + table->staged_size);
    for (uint32_t i = threadIdx.x; i < table->hot_bytes / sizeof *hot; i += BLOCK)
        hot[i] = reinterpret_cast<const uint2 *>(table)[i];
    const Mover loader(table, table->load), storer(table, table->store);
    __syncthreads();

    const Chain *const chain = reinterpret_cast<const Chain *>(hot);
    const uint32_t lane = threadIdx.x % chain->lanes, teams = BLOCK / chain->lanes;
    const uint32_t team = threadIdx.x / chain->lanes < teams ? threadIdx.x / chain->lanes : UINT32_MAX;
    uint32_t current = 0;
    const auto load = [&](uint32_t number) {
        const OffsetPair start = tile_start(chain, number);
        loader.each(chain, chain->load, [&](uint32_t there, uint32_t here) {
            __pipeline_memcpy_async(tiles + current + here, stem + (start.a + there), sizeof(T));
        });
        return start.b;
    };
    uint32_t next_start = load(blockIdx.x);
    stage_factors(table, factors, staged);
    for (uint32_t number = blockIdx.x; number < chain->tiles; number += gridDim.x) {
        __pipeline_commit();
        __pipeline_wait_prior(0);
        __syncthreads();
        for (const TileStage *stage = chain->stage; stage < chain->stage + chain->stage_count; stage++) {
            const uint32_t other = tile_size - current;
            for (uint32_t i = team; i < stage->task_count; i += teams) {
                const AlignedTask task = TABLE_PART(AlignedTask, chain, stage->tasks)[i];
                run_task(task, stage->terms, stage->term_stride, chain->pitch, tiles + current + lane, staged,
                         tiles + other + lane);
            }
            current = other;
            __syncthreads();
        }
        const T *const finished = tiles + current;
        const uint32_t start = next_start;
        current = tile_size - current;
        if (number + gridDim.x < chain->tiles)
            next_start = load(number + gridDim.x);
        storer.each(chain, chain->store,
                    [&](uint32_t there, uint32_t here) { result[start + there] = finished[here]; });
    }
}

template <typename T> static XStatus launch_forest(Queue queue, const KernelCall *call) {
    return launch_grid(queue, run_trees<T>, {static_cast<int64_t>(call->parameter[NETWORK_PIECES]), 1},
                       reinterpret_cast<T *>(call->operand[0].data),
                       reinterpret_cast<const TinyTree *>(call->operand[1].data),
                       static_cast<int64_t>(call->parameter[NETWORK_SLICE]));
}

template <typename T> static XStatus launch_chain(Queue queue, const KernelCall *call) {
    const size_t shared_bytes = static_cast<size_t>(call->parameter[NETWORK_SHARED_BYTES]);
    TRY(cuda_check(cudaFuncSetAttribute(run_tiles<T>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        static_cast<int>(queue.device->shared_bytes)),
                   "allowing a kernel more shared memory"));
    int together = 0;
    TRY(cuda_check(
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&together, run_tiles<T>, BLOCK, shared_bytes),
        "asking how many blocks run together"));
    Factors factors = {};
    for (size_t i = CHAIN_FACTORS; i < call->operand_count; i++)
        factors.at[i - CHAIN_FACTORS] = call->operand[i].data;
    const int64_t blocks = lesser(static_cast<int64_t>(call->parameter[NETWORK_PIECES]),
                                  int64_t{together} * cuda_multiprocessors(queue.device));
    return launch_grid(queue, run_tiles<T>, {blocks, 1, BLOCK, shared_bytes},
                       reinterpret_cast<T *>(call->operand[CHAIN_RESULT].data),
                       reinterpret_cast<const Chain *>(call->operand[CHAIN_TABLE].data),
                       reinterpret_cast<const T *>(call->operand[CHAIN_STEM].data), factors);
}

template <typename Launch> static XStatus for_dtype(XDType dtype, Launch launch) {
    return dtype == XM_F32   ? launch(float{})
           : dtype == XM_F64 ? launch(double{})
           : dtype == XM_C64 ? launch(float2{})
                             : launch(double2{});
}

XStatus cuda_forest(Queue queue, const KernelCall *call) {
    return for_dtype(call->operand[0].dtype,
                     [&](auto zero) { return launch_forest<decltype(zero)>(queue, call); });
}

XStatus cuda_chain(Queue queue, const KernelCall *call) {
    return for_dtype(call->operand[0].dtype,
                     [&](auto zero) { return launch_chain<decltype(zero)>(queue, call); });
}
