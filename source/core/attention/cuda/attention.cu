/* Attention on a GPU: the shapes of the passes on tensor cores, and the choice among them. */
#include "core/attention/cuda/kernels.cuh"
#include "core/attention/cuda/rows.h"

namespace {

constexpr int NARROW = 64, WIDE = 128;

/* None takes more than the 99 KiB of shared memory that every GPU since generation 80 grants a block. */
template <int WIDTH, bool EXACT> struct Plans;

template <> struct Plans<NARROW, false> {
    using Forward = Plan<Strip<NARROW, false, 2, 64>, 1, 2>;
    using OfQueries = Plan<Strip<NARROW, false, 2, 32>, 1, 2>;
    using OfKeys = Plan<Strip<NARROW, false, 2, 32>, 0, 2>;
};

template <> struct Plans<WIDE, false> {
    using Forward = Plan<Strip<WIDE, false, 1, 32>, 1, 2>;
    using OfQueries = Plan<Strip<WIDE, false, 1, 16>, 2, 2>;
    using OfKeys = Plan<Strip<WIDE, false, 1, 16>, 0, 2>;
};

/* Three products to each load leave little to tune. */
template <int WIDTH> struct Plans<WIDTH, true> {
    using Forward = Plan<Strip<WIDTH, true, 1, WIDTH == NARROW ? 32 : 16>, 0, WIDTH == NARROW ? 3 : 2>;
    using OfQueries = Forward;
    using OfKeys = Forward;
};

template <int WIDTH, bool EXACT> XStatus launch_passes(Queue queue, KernelId id, const Heads &heads) {
    using P = Plans<WIDTH, EXACT>;
    return id == KERNEL_ATTENTION ? launch_forward<typename P::Forward>(queue, heads)
                                  : launch_backward<typename P::OfQueries, typename P::OfKeys>(queue, heads);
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
    cudaFuncAttributes attributes;
    TRY(cuda_check(cudaFuncGetAttributes(&attributes, means_kernel), "asking about a kernel"));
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
