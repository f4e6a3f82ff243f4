/* Attention on a GPU: the shapes of the passes on tensor cores, and the choice among them. */
#include "core/attention/cuda/kernels.cuh"
#include "core/attention/cuda/rows.h"
#include "core/cuda/deferred_error.cuh"

namespace {

constexpr int NARROW = 64, WIDE = 128;

/* None takes more than the 99 KiB of shared memory that every GPU since generation 80 grants a block. */
template <typename Format, int WIDTH> struct Plans;

template <> struct Plans<Tf32<false>, NARROW> {
    using Forward = Plan<Strip<Tf32<false>, NARROW, 2, 64>, 1, 2>;
    using OfQueries = Plan<Strip<Tf32<false>, NARROW, 2, 32>, 1, 2>;
    using OfKeys = Plan<Strip<Tf32<false>, NARROW, 2, 32>, 0, 2>;
};

template <> struct Plans<Tf32<false>, WIDE> {
    using Forward = Plan<Strip<Tf32<false>, WIDE, 1, 32>, 1, 2>;
    using OfQueries = Plan<Strip<Tf32<false>, WIDE, 1, 16>, 2, 2>;
    using OfKeys = Plan<Strip<Tf32<false>, WIDE, 1, 16>, 0, 2>;
};

/* Three products to each load leave little to tune. */
template <int WIDTH> struct Plans<Tf32<true>, WIDTH> {
    using Forward = Plan<Strip<Tf32<true>, WIDTH, 1, WIDTH == NARROW ? 32 : 16>, 0, WIDTH == NARROW ? 3 : 2>;
    using OfQueries = Forward;
    using OfKeys = Forward;
};

template <XDType SCALAR> struct Plans<Halves<SCALAR>, NARROW> {
    using Forward = Plan<Strip<Halves<SCALAR>, NARROW, 2, 64>, 1, 2>;
    using OfQueries = Plan<Strip<Halves<SCALAR>, NARROW, 2, 32>, 2, 2>;
    using OfKeys = Plan<Strip<Halves<SCALAR>, NARROW, 2, 32>, 0, 2>;
};

template <XDType SCALAR> struct Plans<Halves<SCALAR>, WIDE> {
    using Forward = Plan<Strip<Halves<SCALAR>, WIDE, 2, 32>, 0, 2>;
    using OfQueries = Plan<Strip<Halves<SCALAR>, WIDE, 1, 32>, 2, 2>;
    using OfKeys = Plan<Strip<Halves<SCALAR>, WIDE, 1, 32>, 1, 2>;
};

template <typename P> XStatus launch_passes(Queue queue, KernelId id, const Heads &heads) {
    return id == KERNEL_ATTENTION ? launch_forward<typename P::Forward>(queue, heads)
                                  : launch_backward<typename P::OfQueries, typename P::OfKeys>(queue, heads);
}

using Passes = XStatus (*)(Queue, KernelId, const Heads &);

template <typename Format> Passes passes_in(const Heads &heads) {
    return heads.width > NARROW ? launch_passes<Plans<Format, WIDE>> : launch_passes<Plans<Format, NARROW>>;
}

Passes passes_for(const KernelCall *call, const Heads &heads) {
    if (heads.dtype != XM_F32)
        return heads.dtype == XM_BF16 ? passes_in<Halves<XM_BF16>>(heads) : passes_in<Halves<XM_F16>>(heads);
    bool in_tf32 = call->parameter[ATTENTION_IN_TF32] != 0 && !has_mask(&heads);
    return in_tf32 ? passes_in<Tf32<false>>(heads) : passes_in<Tf32<true>>(heads);
}

bool suits_tensor_cores(const Heads &heads) {
    int in_a_four = heads.dtype == XM_F32 ? 4 : 8;
    for (int role = 0; role <= D_V; role++) {
        const HeadStack &stack = heads.operand[role];
        if (reinterpret_cast<uintptr_t>(stack.data) % sizeof(float4) != 0 ||
            (stack.sequence_stride | stack.row_stride | stack.head_stride) % in_a_four != 0)
            return false;
    }
    return heads.dtype != XM_F64 && heads.width <= WIDE && heads.width % in_a_four == 0 &&
           heads.all_heads * divided_up(heads.queries + heads.keys, WARP) <= INT32_MAX;
}

__global__ void copy_lengths(CALL_PARAMETER_OF(2)) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    for (int64_t place = grid_thread(); place < operand_count(&call.operand[0]); place += grid_threads())
        if (!copy_length(&call, place))
            defer_error(call,
                        index_error(&call, &call.operand[1], place, static_cast<int64_t>(call.parameter[0])));
}

/* Asks which code the GPU runs, since a new one may run what was built for an old one. */
XStatus find_tensor_cores(bool *found) {
    cudaFuncAttributes attributes;
    TRY(cuda_check(cudaFuncGetAttributes(&attributes, copy_lengths), "asking about a kernel"));
    *found = attributes.ptxVersion >= 80;
    return XM_OK;
}

} // namespace

XStatus cuda_attention(Queue queue, const KernelCall *call) {
    Heads heads = heads_of(call);
    bool has_tensor_cores;
    TRY(find_tensor_cores(&has_tensor_cores));
    Passes passes = has_tensor_cores && suits_tensor_cores(heads) ? passes_for(call, heads) : launch_by_rows;
    return passes(queue, call->id, heads);
}

XStatus cuda_attention_gradient(Queue queue, const KernelCall *call) {
    TRY(cuda_attention(queue, call));
    return has_operand(call, D_MASK) ? launch_bias_gradient(queue, heads_of(call)) : XM_OK;
}

XStatus cuda_attention_lengths(Queue queue, const KernelCall *call) {
    return launch(queue, copy_lengths, operand_count(&call->operand[0]), BLOCK, *call);
}
