/* Rescaling, forests and chains on a GPU. */
#include <atomic>
#include <cuda_pipeline_primitives.h>

#include "core/network/cuda/numbers.cuh"
#include "core/network/cuda/rescale.cuh"
#include "core/network/tables.h"

static_assert(BLOCK == MOVE_WIDTH, "each thread has one of a move's inner offsets");
static_assert(WARP >= XM_MAX_RANK, "each thread of a warp has one digit of a tile's number");

/* ---- forests: a block for each tree ---- */

template <typename T>
static __global__ void run_trees(T *memory, const TinyTree *trees, int64_t slice, int32_t *slots) {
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
        if (slots)
            rescale_in_block(reinterpret_cast<Part<T> *>(memory + step.result), step.elements * PARTS<T>,
                             slots);
        __syncthreads();
    }
}

/* ---- chains: a block takes one tile after another ---- */

struct Factors {
    const void *at[MOST_STAGES];
};

constexpr int IN_FLIGHT = 4;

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

    /* Hands over several elements' offsets at a time, so that their accesses overlap. The last may repeat. */
    template <typename Copy> __device__ void each(const Chain *chain, const TileMove &move, Copy copy) const {
        const uint2 *outer = TABLE_PART(uint2, chain, move.outer);
        const uint32_t count = move.outer_count;
#pragma unroll 1
        for (uint32_t next = first; next < count; next += IN_FLIGHT * step) {
            OffsetPair offsets[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                const uint2 pair = outer[min(next + i * step, count - 1)];
                offsets[i] = {inner.a + pair.x, inner.b + pair.y};
            }
            copy(offsets);
        }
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

/* One lane of a task. `offset_of` tells where a term lies from the first. */
template <typename T, typename Offset>
static __device__ void run_task(const TileTask &task, uint32_t terms, Offset offset_of, const T *from,
                                const T *staged, T *to) {
    const FactorRow<T> *factor = reinterpret_cast<const FactorRow<T> *>(staged + task.factor);
    T sum[TASK_SIDE][TASK_SIDE] = {};
#pragma unroll(sizeof(T) > 8 ? 1 : 4)
    for (uint32_t term = 0; term < terms; term++) {
        const FactorRow<T> b = factor[term];
        const uint32_t offset = offset_of(term);
#pragma unroll
        for (int row = 0; row < TASK_SIDE; row++) {
            const T a = (from + task.from[row])[offset];
#pragma unroll
            for (int column = 0; column < TASK_SIDE; column++)
                multiply_add(sum[row][column], a, b.at[column]);
        }
    }
#pragma unroll
    for (int row = 0; row < TASK_SIDE; row++)
#pragma unroll
        for (int column = 0; column < TASK_SIDE; column++)
            (to + task.row[row])[task.column[column]] = sum[row][column];
}

/* Moves a group's terms that are not zero to its front, and tells whether there are others. A warp does it.
 */
template <typename T>
static __device__ bool sift(const TileStage &stage, FactorRow<T> *rows, SiftedTerm *sifted) {
    uint32_t count = 0;
    for (uint32_t first = 0; first < stage.terms; first += WARP) {
        const uint32_t term = first + threadIdx.x % WARP;
        const FactorRow<T> row = term < stage.terms ? rows[term] : FactorRow<T>{};
        bool stays = false;
        for (const T &element : row.at)
            stays |= !is_zero(element);
        const uint32_t staying = __ballot_sync(WHOLE_WARP, stays);
        const uint32_t before = count + __popc(staying & ((1U << threadIdx.x % WARP) - 1));
        __syncwarp();
        if (stays)
            rows[before] = row;
        if (term < stage.terms)
            sifted[stays ? before : stage.terms - 1 - (term - before)].offset =
                static_cast<uint16_t>(term * stage.term_stride);
        count += __popc(staying);
    }
    for (uint32_t term = count + threadIdx.x % WARP; term < stage.terms; term += WARP)
        rows[term] = {};
    if (threadIdx.x % WARP == 0)
        sifted->count = static_cast<uint16_t>(count);
    return count < stage.terms;
}

template <typename T> static __device__ void sift_factors(Chain *chain, T *staged, SiftedTerm *sifted) {
    for (TileStage *stage = chain->stage; stage < chain->stage + chain->stage_count; stage++) {
        const uint32_t end = (stage->staged_start + stage->staged_count) / TASK_SIDE;
        for (uint32_t row = stage->staged_start / TASK_SIDE + threadIdx.x / WARP * stage->terms;
             stage->terms >= LEAST_SIFTED_TERMS && row < end; row += BLOCK / WARP * stage->terms)
            if (sift(*stage, reinterpret_cast<FactorRow<T> *>(staged) + row, sifted + row))
                stage->has_zeros = true;
    }
}

/* Of this thread's share. */
template <typename T> static __device__ bool share_is_finite(const T *tile, uint32_t size) {
    struct alignas(16) Parts {
        Part<T> at[16 / sizeof(Part<T>)];
    };
    Part<T> zero = 0;
#pragma unroll 3
    for (uint32_t i = threadIdx.x; i < size * sizeof(T) / sizeof(Parts); i += BLOCK) {
        const Parts parts = reinterpret_cast<const Parts *>(tile)[i];
        for (const Part<T> part : parts.at)
            zero += part * 0;
    }
    return zero == 0;
}

/* The teams of a warp keep step, so they should have tasks of about one length. A warp sorts a stage's. */
static __device__ void sort_tasks(Chain *chain, const SiftedTerm *sifted) {
    const uint32_t own = threadIdx.x % WARP;
    for (uint32_t i = threadIdx.x / WARP; i < chain->stage_count; i += BLOCK / WARP) {
        const TileStage &stage = chain->stage[i];
        if (stage.terms < LEAST_SIFTED_TERMS || stage.task_count > WARP)
            continue;
        TileTask *tasks = reinterpret_cast<TileTask *>(reinterpret_cast<char *>(chain) + stage.tasks);
        const TileTask task = tasks[min(own, stage.task_count - 1)];
        const uint32_t key = sifted[task.factor / TASK_SIDE].count * WARP + own;
        uint32_t place = 0;
        for (uint32_t other = 0; other < stage.task_count; other++)
            place += __shfl_sync(WHOLE_WARP, key, static_cast<int>(other)) < key;
        __syncwarp();
        if (own < stage.task_count)
            tasks[place] = task;
    }
}

/* Those of a gate on two qubits, for which the loop's own cost would be a tenth. */
constexpr uint32_t USUAL_TERMS = 4;

template <typename T>
static __device__ void run_stage(const Chain *chain, const TileStage stage, bool skips_zeros, uint32_t team,
                                 uint32_t teams, const T *from, const T *staged, const SiftedTerm *sifted,
                                 T *to) {
    for (uint32_t i = team; i < stage.task_count; i += teams) {
        const TileTask task = TABLE_PART(TileTask, chain, stage.tasks)[i];
        const SiftedTerm *left = sifted + task.factor / TASK_SIDE;
        const auto in_order = [&](uint32_t term) { return term * stage.term_stride; };
        const auto as_sifted = [&](uint32_t term) { return left[term].offset; };
        if (stage.terms == USUAL_TERMS)
            run_task(task, USUAL_TERMS, in_order, from, staged, to);
        else if (stage.terms < LEAST_SIFTED_TERMS || left->count == stage.terms)
            run_task(task, stage.terms, in_order, from, staged, to);
        else
            run_task(task, skips_zeros ? left->count : stage.terms, as_sifted, from, staged, to);
    }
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

constexpr int BLOCKS_TOGETHER = 2;

/* Shared memory has two tiles, the staged factors, the hot part of the table and the sifted terms. While one
 * tile is stored, the next is loaded into the other. */
template <typename T>
static __global__ void __launch_bounds__(BLOCK, BLOCKS_TOGETHER)
    run_tiles(T *result, const Chain *table, const T *stem, const __grid_constant__ Factors factors) {
    await_earlier_kernels();
    extern __shared__ uint4 shared[];
    const uint32_t tile_size = table->tile_size;
    T *const tiles = reinterpret_cast<T *>(shared);
    T *const staged = tiles + 2 * tile_size;
    uint2 *const hot = reinterpret_cast<uint2 *>(staged + table->staged_size);
    for (uint32_t i = threadIdx.x; i < table->hot_bytes / sizeof *hot; i += BLOCK)
        hot[i] = reinterpret_cast<const uint2 *>(table)[i];
    for (uint32_t i = threadIdx.x; i < 2 * tile_size * sizeof(T) / sizeof *shared; i += BLOCK)
        shared[i] = {}; /* so that the padding is finite */
    SiftedTerm *const sifted = reinterpret_cast<SiftedTerm *>(hot + table->hot_bytes / sizeof *hot);
    const Mover loader(table, table->load), storer(table, table->store);
    __syncthreads();

    Chain *const chain = reinterpret_cast<Chain *>(hot);
    const uint32_t lane = threadIdx.x % chain->lanes, teams = BLOCK / chain->lanes;
    const uint32_t team = threadIdx.x / chain->lanes < teams ? threadIdx.x / chain->lanes : UINT32_MAX;
    uint32_t current = 0;
    const auto load = [&](uint32_t number) {
        const OffsetPair start = tile_start(chain, number);
        loader.each(chain, chain->load, [&](const OffsetPair(&offsets)[IN_FLIGHT]) {
            for (const OffsetPair offset : offsets)
                __pipeline_memcpy_async(tiles + current + offset.b, stem + (start.a + offset.a), sizeof(T));
        });
        return start.b;
    };
    const auto await_loads = [] {
        __pipeline_commit();
        __pipeline_wait_prior(0);
        __syncthreads();
    };
    uint32_t next_start = load(blockIdx.x);
    stage_factors(table, factors, staged);
    await_loads();
    sift_factors(chain, staged, sifted);
    if (chain->tiles > gridDim.x) {
        __syncthreads();
        sort_tasks(chain, sifted);
    }
    for (uint32_t number = blockIdx.x; number < chain->tiles; number += gridDim.x) {
        await_loads();
        for (const TileStage *stage = chain->stage; stage < chain->stage + chain->stage_count; stage++) {
            const uint32_t other = tile_size - current;
            /* Zeros add nothing only to a finite tile. For any other, the stage runs again with them. */
            for (bool skips_zeros = true, is_done = false; !is_done; skips_zeros = false) {
                const bool is_right =
                    !skips_zeros || !stage->has_zeros || share_is_finite(tiles + current, tile_size);
                run_stage(chain, *stage, skips_zeros, team, teams, tiles + current + lane, staged, sifted,
                          tiles + other + lane);
                is_done = __syncthreads_and(is_right);
            }
            current = other;
        }
        const T *const finished = tiles + current;
        const uint32_t start = next_start;
        current = tile_size - current;
        if (number + gridDim.x < chain->tiles)
            next_start = load(number + gridDim.x);
        storer.each(chain, chain->store, [&](const OffsetPair(&offsets)[IN_FLIGHT]) {
            T values[IN_FLIGHT];
            for (int i = 0; i < IN_FLIGHT; i++)
                values[i] = finished[offsets[i].b];
            for (int i = 0; i < IN_FLIGHT; i++)
                result[start + offsets[i].a] = values[i];
        });
    }
}

template <typename T> static XStatus launch_forest(Queue queue, const KernelCall *call) {
    return launch_grid(queue, run_trees<T>, {static_cast<int64_t>(call->parameter[NETWORK_PIECES]), 1},
                       reinterpret_cast<T *>(call->operand[0].data),
                       reinterpret_cast<const TinyTree *>(call->operand[1].data),
                       static_cast<int64_t>(call->parameter[NETWORK_SLICE]),
                       call->operand_count > 2 ? reinterpret_cast<int32_t *>(call->operand[2].data)
                                               : nullptr);
}

template <typename T> static XStatus launch_rescaling(Queue queue, const KernelCall *call) {
    Part<T> *parts = reinterpret_cast<Part<T> *>(call->operand[0].data);
    const int64_t count = operand_count(&call->operand[0]) * PARTS<T>;
    int32_t *slots = reinterpret_cast<int32_t *>(call->operand[1].data);
    const size_t slot = static_cast<size_t>(call->parameter[NETWORK_PIECES]);
    const Grid grid = {lesser(divided_up(count, SEARCHED_AT_ONCE), 8L * cuda_multiprocessors(queue.device)),
                       1};
    TRY(launch_grid(queue, find_largest<Part<T>>, grid, parts, count, slots + slot));
    return launch_grid(queue, strip_exponent<Part<T>>, grid, parts, count, slots, slot);
}

template <typename T> static XStatus launch_chain(Queue queue, const KernelCall *call) {
    const size_t shared_bytes = static_cast<size_t>(call->parameter[NETWORK_SHARED_BYTES]);
    static std::atomic<bool> is_allowed[MAX_GPUS];
    if (!is_allowed[queue.device->ordinal]) {
        TRY(cuda_check(cudaFuncSetAttribute(run_tiles<T>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                            static_cast<int>(queue.device->shared_bytes)),
                       "allowing a kernel more shared memory"));
        is_allowed[queue.device->ordinal] = true;
    }
    Factors factors = {};
    for (size_t i = CHAIN_FACTORS; i < call->operand_count; i++)
        factors.at[i - CHAIN_FACTORS] = call->operand[i].data;
    const int64_t blocks = lesser(static_cast<int64_t>(call->parameter[NETWORK_PIECES]),
                                  int64_t{BLOCKS_TOGETHER} * cuda_multiprocessors(queue.device));
    return launch_grid(queue, run_tiles<T>, {blocks, 1, BLOCK, shared_bytes},
                       reinterpret_cast<T *>(call->operand[CHAIN_RESULT].data),
                       reinterpret_cast<const Chain *>(call->operand[CHAIN_TABLE].data),
                       reinterpret_cast<const T *>(call->operand[CHAIN_STEM].data), factors);
}

XStatus cuda_forest(Queue queue, const KernelCall *call) {
    return for_dtype(call->operand[0].dtype,
                     [&](auto zero) { return launch_forest<decltype(zero)>(queue, call); });
}

XStatus cuda_chain(Queue queue, const KernelCall *call) {
    return for_dtype(call->operand[0].dtype,
                     [&](auto zero) { return launch_chain<decltype(zero)>(queue, call); });
}

XStatus cuda_strip(Queue queue, const KernelCall *call) {
    return for_dtype(call->operand[0].dtype,
                     [&](auto zero) { return launch_rescaling<decltype(zero)>(queue, call); });
}
