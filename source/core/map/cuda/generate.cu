/* Values that follow from an element's place: fills, dropout and one-hot rows. */
#include "core/cuda/deferred_error.cuh"
#include "core/cuda/pack.cuh"
#include "core/map/random.h"
#include "core/wide.h"

#define DEFINE_FILL(name)                                                     \
    static __global__ void name##_kernel(CALL_PARAMETER, int64_t count) {     \
        await_earlier_kernels();                                              \
        const KernelCall &call = descriptor;                                  \
        const Operand &target = call.operand[0];                              \
        for (int64_t i = grid_thread(); i < count; i += grid_threads())       \
            narrow_f64(target.dtype, target.data, operand_offset(&target, i), \
                       name##_at(call.seed, i, call.parameter));              \
    }                                                                         \
    XStatus cuda_##name(Queue queue, const KernelCall *call) {                \
        int64_t count = operand_count(&call->operand[0]);                     \
        return launch(queue, name##_kernel, count, 8 * BLOCK, *call, count);  \
    }

DEFINE_FILL(uniform)
DEFINE_FILL(normal)
DEFINE_FILL(range)

/* ---- dropout ---- */

constexpr int GROUPS_AT_ONCE = 4;

template <XDType SCALAR> struct Dropout {
    using Group = Pack<Stored<SCALAR>, DROPOUT_GROUP>;

    Stored<SCALAR> *result;
    const Stored<SCALAR> *input;
    int64_t count;
    int64_t packed_groups; /* those before this one are whole, and aligned */
    uint64_t seed;
    uint32_t threshold;
    Computed<SCALAR> scale;

    __device__ void drop(Group &values, int64_t group) const {
        uint32_t draws[DROPOUT_GROUP];
        dropout_draws(philox(seed, group), draws);
#pragma unroll
        for (int i = 0; i < DROPOUT_GROUP; i++) {
            if constexpr (SCALAR == XM_F64)
                values.at[i] = draws[i] >= threshold ? values.at[i] * scale : 0;
            else
                store_f32(SCALAR, values.at, i,
                          draws[i] >= threshold ? load_f32(SCALAR, values.at, i) * scale : 0);
        }
    }

    __device__ void drop_packs(int64_t first) const {
        Group values[GROUPS_AT_ONCE];
#pragma unroll
        for (int u = 0; u < GROUPS_AT_ONCE; u++)
            values[u] = reinterpret_cast<const Group *>(input)[first + u * BLOCK];
#pragma unroll
        for (int u = 0; u < GROUPS_AT_ONCE; u++) {
            drop(values[u], first + u * BLOCK);
            reinterpret_cast<Group *>(result)[first + u * BLOCK] = values[u];
        }
    }

    __device__ void drop_loose(int64_t group) const {
        int64_t first = group * DROPOUT_GROUP;
        Group values = {};
#pragma unroll
        for (int i = 0; i < DROPOUT_GROUP; i++)
            if (first + i < count)
                values.at[i] = input[first + i];
        drop(values, group);
#pragma unroll
        for (int i = 0; i < DROPOUT_GROUP; i++)
            if (first + i < count)
                result[first + i] = values.at[i];
    }
};

template <XDType SCALAR> static __global__ void dropout_kernel(Dropout<SCALAR> dropout) {
    await_earlier_kernels();
    for (int64_t first = int64_t{blockIdx.x} * GROUPS_AT_ONCE * BLOCK + threadIdx.x;
         first * DROPOUT_GROUP < dropout.count; first += GROUPS_AT_ONCE * grid_threads()) {
        if (first + (GROUPS_AT_ONCE - 1) * BLOCK < dropout.packed_groups)
            dropout.drop_packs(first);
        else
#pragma unroll 1
            for (int u = 0; u < GROUPS_AT_ONCE; u++)
                dropout.drop_loose(first + u * BLOCK);
    }
}

template <XDType SCALAR> static XStatus launch_dropout(Queue queue, const KernelCall *call) {
    char *result = call->operand[0].data;
    char *input = call->operand[1].data;
    int64_t count = last_dim(&call->operand[0], 1);
    bool aligned = (reinterpret_cast<uintptr_t>(result) | reinterpret_cast<uintptr_t>(input)) % 16 == 0;
    Dropout<SCALAR> dropout = {reinterpret_cast<Stored<SCALAR> *>(result),
                               reinterpret_cast<Stored<SCALAR> *>(input),
                               count,
                               aligned ? count / DROPOUT_GROUP : 0,
                               call->seed,
                               static_cast<uint32_t>(call->parameter[DROPOUT_THRESHOLD]),
                               static_cast<Computed<SCALAR>>(call->parameter[DROPOUT_SCALE])};
    return launch(queue, dropout_kernel<SCALAR>, count, DROPOUT_GROUP * GROUPS_AT_ONCE * BLOCK, dropout);
}

XStatus cuda_dropout(Queue queue, const KernelCall *call) {
    constexpr Launcher *by_dtype[] = {launch_dropout<XM_F8_E4M3>, launch_dropout<XM_F8_E5M2>,
                                      launch_dropout<XM_F16>,     launch_dropout<XM_BF16>,
                                      launch_dropout<XM_F32>,     launch_dropout<XM_F64>};
    return by_dtype[call->operand[0].dtype - XM_F8_E4M3](queue, call);
}

static __global__ void drop_entries_kernel(CALL_PARAMETER_OF(2)) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    for (int64_t entry = grid_thread(); entry < call.operand[1].entries; entry += grid_threads())
        drop_entry(&call, entry);
}

XStatus cuda_drop_entries(Queue queue, const KernelCall *call) {
    return launch(queue, drop_entries_kernel, call->operand[1].entries, BLOCK, *call);
}

/* ---- one-hot rows ---- */

static __global__ void one_hot_kernel(CALL_PARAMETER) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    const Operand &result = call.operand[0];
    const Operand &labels = call.operand[1];
    int64_t classes = last_dim(&result, 1);
    for (int64_t row = grid_thread(); row < last_dim(&result, 2); row += grid_threads()) {
        uint64_t label = index_at(&labels, row);
        if (label < static_cast<uint64_t>(classes))
            narrow_i32(result.dtype, result.data, row * classes + static_cast<int64_t>(label), 1);
        else
            defer_error(call, index_error(&call, &labels, row, classes));
    }
}

XStatus cuda_one_hot(Queue queue, const KernelCall *call) {
    return launch(queue, one_hot_kernel, last_dim(&call->operand[0], 2), BLOCK, *call);
}
