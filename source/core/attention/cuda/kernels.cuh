/* Attention's launches on tensor cores. A grid has a band of heads side by side, with their longest tasks
 * first, and then the next band. */
#ifndef XMEM_CORE_ATTENTION_CUDA_KERNELS_CUH
#define XMEM_CORE_ATTENTION_CUDA_KERNELS_CUH

#include "core/attention/cuda/fused.h"
#include "core/attention/cuda/passes.cuh"
#include "core/cuda/pack.cuh"

/* The block's head, and how many blocks of that head come before it. */
struct Turn {
    Head head;
    int turn;

    __device__ explicit Turn(const Launch &launch) {
        const Heads &heads = launch.heads;
        unsigned before = blockIdx.x / (launch.band * launch.turns) * launch.band;
        unsigned band = min(launch.band, static_cast<unsigned>(heads.all_heads) - before);
        unsigned block = blockIdx.x - before * launch.turns, n = before + block % band;
        unsigned sequence = n / static_cast<unsigned>(heads.heads),
                 index = n % static_cast<unsigned>(heads.heads);
        head = {sequence, index, index / static_cast<unsigned>(heads.group), length_of(&heads, sequence)};
        turn = block / band;
    }
};

template <typename P> __host__ __device__ int parts_of(int rows) {
    return (rows + P::BLOCK_ROWS - 1) / P::BLOCK_ROWS;
}

template <typename Format> __device__ float dot_of_fours(float4 x, float4 y) {
    constexpr XDType SCALAR = Format::SCALAR;
    Stored<SCALAR> a[4 * Format::IN_A_WORD], b[4 * Format::IN_A_WORD];
    memcpy(a, &x, sizeof x);
    memcpy(b, &y, sizeof y);
    float sum = 0;
    UNROLLED (int i = 0; i < 4 * Format::IN_A_WORD; i++)
        sum = fmaf(load_f32(SCALAR, a, i), load_f32(SCALAR, b, i), sum);
    return sum;
}

/* Keeps what cuDNN has left for a block's queries, and says so, unless the block must work them out again: a
 * number that is not finite may have come from a hidden key, and a vast log total has lost the digits that
 * the backward pass needs. */
template <typename P> __device__ bool adopt_fused(const Heads &heads, Task<P> task) {
    static_assert(P::BLOCK_ROWS == P::THREADS, "a thread takes a log total");
    constexpr float VAST = 1024;
    constexpr int ACROSS = P::WORDS / 4, DOWN = P::THREADS / ACROSS;
    typename P::Matrix result(heads, ATTENDED, task.head);
    int query = task.block_row + threadIdx.x;
    float log_total = fused_log_totals(
        &heads)[(task.head.sequence * heads.heads + task.head.index) * heads.queries + query];
    float4 fours[ACROSS];
    UNROLLED (int i = 0; i < ACROSS; i++)
        fours[i] = result.four(task.block_row + i * DOWN + threadIdx.x / ACROSS, threadIdx.x % ACROSS * 4);
    float probe = 0;
    UNROLLED (float4 four : fours)
        probe += dot_of_fours<typename P::Format>(four, {});
    if (__syncthreads_or(!(fabsf(log_total + probe) < VAST)))
        return false;
    float *log_sums = numbers_of<float>(heads, LOG_SUMS, task.head);
    log_sums[query] = log_total * static_cast<float>(M_LOG2E);
    log_sums[heads.queries + query] = 1;
    return true;
}

template <typename P>
__global__ __launch_bounds__(P::THREADS,
                             P::BLOCKS) void forward_kernel(const __grid_constant__ Launch launch) {
    await_earlier_kernels();
#if __CUDA_ARCH__ >= 800
    auto [head, turn] = Turn(launch);
    Task<P> task(head, parts_of<P>(launch.heads.queries) - 1 - turn);
    if constexpr (P::HAS_PAIRS)
        if (launch.heads.operand[WORKSPACE].data && adopt_fused(launch.heads, task))
            return;
    attend(launch, task);
#endif
}

/* LANES lanes share EACH rows. */
template <typename Format> struct MeansPlan {
    static constexpr int LANES = 16 / Format::IN_A_WORD, THREADS = BLOCK, EACH = 4,
                         BLOCK_ROWS = EACH * THREADS / LANES;
};

template <typename Format> __global__ void means_kernel(const __grid_constant__ Launch launch) {
    await_earlier_kernels();
    using P = MeansPlan<Format>;
    const Heads &heads = launch.heads;
    auto [head, turn] = Turn(launch);
    Words<Format> result(heads, ATTENDED, head), d_result(heads, D_ATTENDED, head);
    int first = turn * P::BLOCK_ROWS + threadIdx.x / P::LANES * P::EACH, lane = threadIdx.x % P::LANES;
    float sum[P::EACH] = {};
#pragma unroll 1
    for (int column = 4 * lane; column < result.width; column += 4 * P::LANES)
        UNROLLED (int i = 0; i < P::EACH; i++)
            sum[i] += dot_of_fours<Format>(result.four_or_zeros(first + i, column),
                                           d_result.four_or_zeros(first + i, column));
    UNROLLED (int i = 0; i < P::EACH; i++) {
        sum[i] = sum_of_lanes<P::LANES>(sum[i]);
        if (lane == 0 && first + i < heads.queries)
            numbers_of<float>(heads, MEANS, head)[first + i] = sum[i];
    }
}

/* The two passes take turns in one launch, so that the short tasks of each fill the gaps that both leave. */
template <typename OfQueries, typename OfKeys>
__global__ __launch_bounds__(OfKeys::THREADS,
                             OfKeys::BLOCKS) void backward_kernel(const __grid_constant__ Launch launch) {
    await_earlier_kernels();
    static_assert(OfQueries::THREADS == OfKeys::THREADS);
#if __CUDA_ARCH__ >= 800
    auto [head, turn] = Turn(launch);
    int of_queries = parts_of<OfQueries>(launch.heads.queries) - 1 - turn / 2, of_keys = turn / 2;
    if (turn % 2 == 0 && head.index == head.key_index * launch.heads.group &&
        of_keys < parts_of<OfKeys>(launch.heads.keys))
        differentiate_keys<OfKeys>(launch, {head, of_keys});
    else if (turn % 2 == 1 && of_queries >= 0)
        differentiate_queries<OfQueries>(launch, {head, of_queries});
#endif
}

/* The heads of as many sequences as the cache holds two operands of, since all blocks of a head read the same
 * rows. */
static inline int64_t heads_in_a_band(const Heads &heads) {
    constexpr int64_t CACHE_BYTES = 32 << 20;
    int64_t rows = heads.heads * max(heads.queries, heads.keys);
    int64_t bytes = 2 * rows * heads.width * static_cast<int64_t>(xm_dtype_size(heads.dtype));
    return lesser(divided_up(CACHE_BYTES, bytes) * heads.heads, heads.all_heads);
}

template <typename P>
XStatus launch_turns(Queue queue, void (*kernel)(Launch), const Heads &heads, int turns, int fours) {
    int shared_bytes = fours * static_cast<int>(sizeof(float4));
    if (shared_bytes > 48 * static_cast<int>(KIB))
        TRY(cuda_check(
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
            "allowing a kernel more shared memory"));
    Launch launch = {heads, static_cast<float>(heads.scale), static_cast<float>(heads.scale * M_LOG2E),
                     static_cast<unsigned>(turns), static_cast<unsigned>(heads_in_a_band(heads))};
    return launch_grid(queue, kernel,
                       {turns * heads.all_heads, 1, P::THREADS, static_cast<size_t>(shared_bytes)}, launch);
}

template <typename P> XStatus launch_forward(Queue queue, const Heads &heads) {
    if (heads.operand[WORKSPACE].data)
        TRY(fused_attend(queue, &heads));
    return launch_turns<P>(queue, forward_kernel<P>, heads, parts_of<P>(heads.queries), P::SECOND_AT);
}

template <typename OfQueries, typename OfKeys> XStatus launch_backward(Queue queue, const Heads &heads) {
    using Format = typename OfKeys::Format;
    TRY(launch_turns<MeansPlan<Format>>(queue, means_kernel<Format>, heads,
                                        parts_of<MeansPlan<Format>>(heads.queries), 0));
    int turns = 2 * max(parts_of<OfQueries>(heads.queries), parts_of<OfKeys>(heads.keys));
    return launch_turns<OfKeys>(queue, backward_kernel<OfQueries, OfKeys>, heads, turns,
                                max(OfQueries::END, OfKeys::END));
}

#endif
