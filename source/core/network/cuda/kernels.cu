/* Rescaling, forests and chains on a GPU. */
#include <atomic>
#include <cuda_pipeline_primitives.h>

#include "core/network/cuda/split.cuh"
#include "core/network/exponents.h"
#include "core/network/tables.h"

static_assert(BLOCK == MOVE_WIDTH, "each thread has one of a move's inner offsets");
static_assert(TASK_SIDE == QUAD, "a task's columns are a group of the tensor cores");
static_assert(WARP >= XM_MAX_RANK, "each thread of a warp has one digit of a tile's number");

/* ---- rescaling ---- */

/* The whole block calls it, for a thread's parts up to `end`. */
template <typename Real>
static __device__ void note_largest(const Real *parts, int64_t first, int64_t end, int32_t *slot) {
    Real largest = 0;
    for (int64_t i = first + threadIdx.x; i < end; i += BLOCK)
        largest = isfinite(parts[i]) ? fmax(largest, fabs(parts[i])) : largest;
    atomicMax(slot, biased_exponent(largest));
    __syncthreads();
}

/* Every step-th part from the first. */
template <typename Real>
static __device__ void strip(Real *parts, int64_t first, int64_t end, int64_t step, int32_t exponent) {
    const Real factor = static_cast<Real>(stripping_factor(exponent, sizeof(Real)));
    for (int64_t i = first; exponent != 0 && i < end; i += step)
        parts[i] *= factor;
}

constexpr int SEARCHED_AT_ONCE = 8 * BLOCK;

template <typename Real>
static __global__ void find_largest(const Real *parts, int64_t count, int32_t *slot) {
    await_earlier_kernels();
    __shared__ int32_t largest;
    if (threadIdx.x == 0)
        largest = NO_EXPONENT;
    __syncthreads();
    for (int64_t first = int64_t{SEARCHED_AT_ONCE} * blockIdx.x; first < count;
         first += int64_t{SEARCHED_AT_ONCE} * gridDim.x) {
        note_largest(parts, first, lesser(first + SEARCHED_AT_ONCE, count), &largest);
        if (__syncthreads_or(is_large_enough(largest)))
            break;
    }
    if (threadIdx.x == 0)
        atomicMax(slot, largest);
}

template <typename Real>
static __global__ void strip_exponent(Real *parts, int64_t count, int32_t *slots, size_t slot) {
    await_earlier_kernels();
    const int32_t exponent = exponent_to_strip(slots[slot], count);
    strip(parts, grid_thread(), count, grid_threads(), exponent);
    if (grid_thread() == 0)
        slots[STRIPPED_SLOT] += exponent;
}

/* By one block, for what it has written. */
template <typename Real> static __device__ void rescale_in_block(Real *parts, int64_t count, int32_t *slots) {
    __shared__ int32_t largest;
    if (threadIdx.x == 0)
        largest = NO_EXPONENT;
    __syncthreads();
    note_largest(parts, 0, count, &largest);
    const int32_t exponent = exponent_to_strip(largest, count);
    strip(parts, threadIdx.x, count, BLOCK, exponent);
    if (threadIdx.x == 0)
        atomicAdd(&slots[STRIPPED_SLOT], exponent);
}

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

/* One lane of a task. */
template <typename T>
static __device__ void run_task(const TileTask &task, uint32_t terms, uint32_t term_stride, const T *from,
                                const T *staged, T *to) {
    const FactorRow<T> *factor = reinterpret_cast<const FactorRow<T> *>(staged + task.factor);
    T sum[TASK_SIDE][TASK_SIDE] = {};
#pragma unroll(sizeof(T) > 8 ? 1 : 4)
    for (uint32_t term = 0; term < terms; term++) {
        const FactorRow<T> b = factor[term];
#pragma unroll
        for (int row = 0; row < TASK_SIDE; row++) {
            const T a = (from + task.from[row])[term * term_stride];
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

/* Those of a gate on two qubits, for which the loop's own cost would be a tenth. */
constexpr uint32_t USUAL_TERMS = 4;

template <typename T>
static __device__ void run_stage(const Chain *chain, const TileStage stage, uint32_t team, uint32_t teams,
                                 const T *from, const T *staged, T *to) {
    for (uint32_t i = team; i < stage.task_count; i += teams) {
        const TileTask task = TABLE_PART(TileTask, chain, stage.tasks)[i];
        if (stage.terms == USUAL_TERMS)
            run_task(task, USUAL_TERMS, stage.term_stride, from, staged, to);
        else
            run_task(task, stage.terms, stage.term_stride, from, staged, to);
    }
}

constexpr uint32_t LEAST_SPLIT_TERMS = 16;

/* A warp takes a strip of lanes through two tasks with the same rows. With its quads four lanes apart, they
 * meet in no bank. Lanes past the last read whatever follows, and store nothing. */
static __device__ void run_split_tasks(const TileTask *const (&tasks)[2], const TileStage &stage,
                                       uint32_t lanes, const float2 *from, const float2 *staged, float2 *to) {
    const uint32_t lane = own_quad() % QUAD * QUAD + own_quad() / QUAD;
    const TileTask task = *tasks[0];
    const float2 *const factors[] = {staged + task.factor, staged + tasks[1]->factor};
    SplitSums<TASK_SIDE, 2> sums;
#pragma unroll 2
    for (uint32_t first = 0; first < stage.terms; first += QUAD) {
        const uint32_t term = min(first + place_in_quad(), stage.terms - 1);
        const float2 *const terms = from + lane + term * stage.term_stride;
        const bool exists = first + place_in_quad() < stage.terms;
        sums.add_terms(
            [&](int row, int half) { return terms[task.from[row] + 2 * half]; },
            [&](int group) { return exists ? factors[group][term * TASK_SIDE + given_column()] : float2{}; });
    }
    sums.finish([&](int, int, int half) { return lane + 2 * half < lanes; },
                [&](int row, int group, int half, float2 sum) {
                    const TileTask *own = group ? tasks[1] : tasks[0];
                    to[tasks[0]->row[row] + own->column[place_in_quad()] + lane + 2 * half] = sum;
                },
                [&](int row, int group, int half) {
                    return plain_sum(from + tasks[0]->from[row] + lane + 2 * half, stage.term_stride,
                                     (group ? factors[1] : factors[0]) + place_in_quad(), TASK_SIDE,
                                     stage.terms);
                });
}

/* False for a stage that would not gain. */
static __device__ bool run_split_stage(const Chain *chain, const TileStage &stage, const float2 *from,
                                       const float2 *staged, float2 *to) {
    if (stage.terms < LEAST_SPLIT_TERMS || stage.groups < 2)
        return false;
    const uint32_t strips = (chain->lanes + STRIP - 1) / STRIP, pairs = (stage.groups + 1) / 2;
    const uint32_t count = strips * stage.row_tasks * pairs * stage.batch;
    for (uint32_t i = threadIdx.x / WARP; i < count; i += BLOCK / WARP) {
        const uint32_t lane = i % strips * STRIP, rows = i / strips % stage.row_tasks;
        const uint32_t pair = i / strips / stage.row_tasks, group = pair % pairs * 2;
        const TileTask *first = TABLE_PART(TileTask, chain, stage.tasks) +
                                (pair / pairs * stage.groups + group) * stage.row_tasks + rows;
        run_split_tasks({first, group + 1 < stage.groups ? first + stage.row_tasks : first}, stage,
                        chain->lanes - lane, from + lane, staged, to + lane);
    }
    return true;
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

/* Shared memory has two tiles, the staged factors and the hot part of the table. While one
 * tile is stored, the next is loaded into the other. */
template <typename T>
static __global__ void __launch_bounds__(BLOCK, BLOCKS_TOGETHER)
    run_tiles(T *result, const Chain *table, const T *stem, const __grid_constant__ Factors factors,
              bool may_split) {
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
        loader.each(chain, chain->load, [&](const OffsetPair(&offsets)[IN_FLIGHT]) {
            for (const OffsetPair offset : offsets)
                __pipeline_memcpy_async(tiles + current + offset.b, stem + (start.a + offset.a), sizeof(T));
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
            bool is_done = false;
            if constexpr (std::is_same_v<T, float2>)
                is_done = may_split && run_split_stage(chain, *stage, tiles + current, staged, tiles + other);
            if (!is_done)
                run_stage(chain, *stage, team, teams, tiles + current + lane, staged, tiles + other + lane);
            current = other;
            __syncthreads();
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
                       reinterpret_cast<const T *>(call->operand[CHAIN_STEM].data), factors,
                       splitting_pays(queue.device));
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
