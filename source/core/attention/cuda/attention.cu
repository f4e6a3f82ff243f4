/* Attention on a GPU: the shapes of the passes on tensor cores, and the choice among them. */
#include "core/attention/cuda/passes.cuh"
#include "core/attention/cuda/rows.h"

namespace {

enum Pass { FORWARD, OVER_QUERIES, OVER_KEYS };

constexpr int NARROW = 64, WIDE = 128;

/* None takes more than the 99 KiB of shared memory that every GPU since generation 80 grants a block. */
template <Pass PASS, int WIDTH, bool EXACT> constexpr auto plan() {
    if constexpr (WIDTH == WIDE)
        return Plan<Strip<WIDE, EXACT, 1, 16>, 4, 16, 0, 2>{};
    else if constexpr (EXACT)
        return Plan<Strip<NARROW, true, 1, 32>, 4, 32, 0, 3>{};
    else
        return Plan<Strip<NARROW, false, 2, 32>, 4, 32, PASS == FORWARD, 2>{};
}

template <Pass PASS, typename P>
__global__ __launch_bounds__(P::THREADS, P::BLOCKS) void pass_kernel(const __grid_constant__ Launch launch) {
#if __CUDA_ARCH__ >= 800
    if constexpr (PASS == FORWARD)
        attend<P>(launch, blockIdx.x);
    else if constexpr (PASS == OVER_QUERIES)
        differentiate_queries<P>(launch, blockIdx.x);
    else
        differentiate_keys<P>(launch, blockIdx.x);
#endif
}

template <Pass PASS, int WIDTH, bool EXACT> XStatus launch_pass(Queue queue, const Heads &heads) {
    using P = decltype(plan<PASS, WIDTH, EXACT>());
    constexpr int SHARED_BYTES = sizeof(float4) * (PASS == FORWARD ? P::SECOND_AT : P::END);
    static_assert(SHARED_BYTES <= 99 * KIB);
    auto blocks = static_cast<unsigned>(divided_up(PASS == OVER_KEYS ? heads.keys : heads.queries, P::BLOCK_ROWS));
    Launch launch = {heads, static_cast<float>(heads.scale), static_cast<float>(heads.scale * M_LOG2E), blocks,
                     static_cast<unsigned>(heads.all_heads)};
    TRY(cuda_check(cudaFuncSetAttribute(pass_kernel<PASS, P>, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES),
                   "allowing a kernel more shared memory"));
    cudaLaunchConfig_t config = {dim3(blocks * static_cast<unsigned>(heads.all_heads)), dim3(P::THREADS), SHARED_BYTES,
                                 static_cast<cudaStream_t>(queue.handle)};
    return cuda_check(cudaLaunchKernelEx(&config, pass_kernel<PASS, P>, launch), "launching a kernel");
}

template <int WIDTH, bool EXACT> XStatus launch_passes(Queue queue, KernelId id, const Heads &heads) {
    if (id == KERNEL_ATTENTION)
        return launch_pass<FORWARD, WIDTH, EXACT>(queue, heads);
    TRY((launch_pass<OVER_QUERIES, WIDTH, EXACT>(queue, heads)));
    return launch_pass<OVER_KEYS, WIDTH, EXACT>(queue, heads);
}

bool comes_in_fours(const HeadStack &stack) {
    return reinterpret_cast<uintptr_t>(stack.data) % sizeof(float4) == 0 &&
           (stack.sequence_stride | stack.row_stride | stack.head_stride) % 4 == 0;
}

bool suits_tensor_cores(const KernelCall *call, const Heads &heads) {
    for (size_t i = 0; i < call->operand_count; i++)
        if (i != LOG_SUMS && i != MEANS && !comes_in_fours(heads.operand[i]))
            return false;
    return call->operand[Q].dtype == XM_F32 && heads.width <= WIDE && heads.width % 4 == 0 &&
           heads.all_heads * divided_up(heads.queries + heads.keys, WARP) <= INT32_MAX;
}

/* Asks which code the GPU runs, since a new one may run what was built for an old one. */
XStatus find_tensor_cores(bool *found) {
    using P = decltype(plan<FORWARD, NARROW, false>());
    cudaFuncAttributes attributes;
    TRY(cuda_check(cudaFuncGetAttributes(&attributes, pass_kernel<FORWARD, P>), "asking about a kernel"));
    *found = attributes.ptxVersion >= 80;
    return XM_OK;
}

} // namespace

XStatus cuda_attention(Queue queue, const KernelCall *call) {
    Heads heads = heads_of(call);
    bool has_tensor_cores;
    TRY(find_tensor_cores(&has_tensor_cores));
    if (!has_tensor_cores || !suits_tensor_cores(call, heads))
        return launch_by_rows(queue, call);
    constexpr decltype(&launch_passes<WIDE, true>) launchers[2][2] = {
        {launch_passes<NARROW, true>, launch_passes<NARROW, false>},
        {launch_passes<WIDE, true>, launch_passes<WIDE, false>}};
    return launchers[heads.width > NARROW][call->parameter[ATTENTION_IN_TF32] != 0](queue, call->id, heads);
}

XStatus cuda_attention_gradient(Queue queue, const KernelCall *call) {
    return cuda_attention(queue, call);
}
