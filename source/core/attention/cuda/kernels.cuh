/* Attention's launches on tensor cores. A grid has the heads side by side, and their longest tasks first. */
#ifndef XMEM_CORE_ATTENTION_CUDA_KERNELS_CUH
#define XMEM_CORE_ATTENTION_CUDA_KERNELS_CUH

#include "core/attention/cuda/passes.cuh"

/* The block's head, and how many blocks of that head come before it. */
struct Turn {
    Head head;
    int turn;

    __device__ explicit Turn(const Heads &heads) {
        auto all = static_cast<unsigned>(heads.all_heads), in_a_sequence = static_cast<unsigned>(heads.heads);
        unsigned index = blockIdx.x % all % in_a_sequence;
        head = {blockIdx.x % all / in_a_sequence, index, index / static_cast<unsigned>(heads.group)};
        turn = blockIdx.x / all;
    }
};

template <typename P> __host__ __device__ int parts_of(int rows) {
    return (rows + P::BLOCK_ROWS - 1) / P::BLOCK_ROWS;
}

template <typename P>
__global__ __launch_bounds__(P::THREADS,
                             P::BLOCKS) void forward_kernel(const __grid_constant__ Launch launch) {
#if __CUDA_ARCH__ >= 800
    auto [head, turn] = Turn(launch.heads);
    attend<P>(launch, {head, parts_of<P>(launch.heads.queries) - 1 - turn});
#endif
}

/* LANES lanes share EACH rows. */
struct MeansPlan {
    static constexpr int LANES = 16, THREADS = BLOCK, EACH = 4, BLOCK_ROWS = EACH * THREADS / LANES;
};

static __global__ void means_kernel(const __grid_constant__ Launch launch) {
    using P = MeansPlan;
    const Heads &heads = launch.heads;
    auto [head, turn] = Turn(heads);
    Matrix result(heads, ATTENDED, head), d_result(heads, D_ATTENDED, head), means(heads, MEANS, head);
    int first = turn * P::BLOCK_ROWS + threadIdx.x / P::LANES * P::EACH, lane = threadIdx.x % P::LANES;
    float sum[P::EACH] = {};
#pragma unroll 1
    for (int column = 4 * lane; column < heads.width; column += 4 * P::LANES) {
        UNROLLED (int i = 0; i < P::EACH; i++) {
            float4 x = result.four_or_zeros(first + i, column), y = d_result.four_or_zeros(first + i, column);
            sum[i] += x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
        }
    }
    UNROLLED (int i = 0; i < P::EACH; i++) {
        UNROLLED (int distance = 1; distance < P::LANES; distance *= 2)
            sum[i] += __shfl_xor_sync(WHOLE_WARP, sum[i], distance);
        if (lane == 0 && first + i < heads.queries)
            means.data[first + i] = sum[i];
    }
}

/* The two passes take turns in one launch, so that the short tasks of each fill the gaps that both leave. */
template <typename OfQueries, typename OfKeys>
__global__ __launch_bounds__(OfKeys::THREADS,
                             OfKeys::BLOCKS) void backward_kernel(const __grid_constant__ Launch launch) {
    static_assert(OfQueries::THREADS == OfKeys::THREADS);
#if __CUDA_ARCH__ >= 800
    auto [head, turn] = Turn(launch.heads);
    int of_queries = parts_of<OfQueries>(launch.heads.queries) - 1 - turn / 2, of_keys = turn / 2;
    if (turn % 2 == 0 && head.index == head.key_index * launch.heads.group &&
        of_keys < parts_of<OfKeys>(launch.heads.keys))
        differentiate_keys<OfKeys>(launch, {head, of_keys});
    else if (turn % 2 == 1 && of_queries >= 0)
        differentiate_queries<OfQueries>(launch, {head, of_queries});
#endif
}

template <typename P>
XStatus launch_turns(Queue queue, void (*kernel)(Launch), const Heads &heads, int turns, int fours) {
    int shared_bytes = fours * static_cast<int>(sizeof(float4));
    if (shared_bytes > 48 * static_cast<int>(KIB))
        TRY(cuda_check(
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
            "allowing a kernel more shared memory"));
    cudaLaunchConfig_t config = {dim3(static_cast<unsigned>(turns * heads.all_heads)), dim3(P::THREADS),
                                 static_cast<size_t>(shared_bytes), static_cast<cudaStream_t>(queue.handle)};
    Launch launch = {heads, static_cast<float>(heads.scale), static_cast<float>(heads.scale * M_LOG2E)};
    return cuda_check(cudaLaunchKernelEx(&config, kernel, launch), "launching a kernel");
}

template <typename P> XStatus launch_forward(Queue queue, const Heads &heads) {
    return launch_turns<P>(queue, forward_kernel<P>, heads, parts_of<P>(heads.queries), P::SECOND_AT);
}

template <typename OfQueries, typename OfKeys> XStatus launch_backward(Queue queue, const Heads &heads) {
    TRY(launch_turns<MeansPlan>(queue, means_kernel, heads, parts_of<MeansPlan>(heads.queries), 0));
    int turns = 2 * max(parts_of<OfQueries>(heads.queries), parts_of<OfKeys>(heads.keys));
    return launch_turns<OfKeys>(queue, backward_kernel<OfQueries, OfKeys>, heads, turns,
                                max(OfQueries::END, OfKeys::END));
}

#endif
