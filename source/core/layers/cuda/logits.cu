/* A warp takes a row of the part, in stretches of a few chunks for each of its threads. */
#include <cfloat>

#include "core/cuda/deferred_error.cuh"
#include "core/layers/logits.h"
#include "core/reduce/cuda/teams.cuh"

/* The numbers of one thread in the stretch from `start` on. Past the row's end they are -infinity. They are
 * widened only as they are used, which saves registers, and lets other loads start meanwhile. */
template <typename T, int CHUNKS = 4> struct Stretch {
    static constexpr int N = IN_A_CHUNK<T>, LENGTH = CHUNKS * WARP * N;
    XDType dtype;
    T *row;
    int first, length;
    Pack<Chunk, CHUNKS> loaded;

    __device__ Stretch(const Operand &logits, int64_t index, int start)
        : dtype(logits.dtype), row(reinterpret_cast<T *>(logits.data) + index * logits.layout.stride[0]),
          first(start + static_cast<int>(threadIdx.x) % WARP * N),
          length(static_cast<int>(logits.layout.dim[1])),
          loaded(load_chunks<CHUNKS>(row + first, WARP * N, length - first, narrow<T>(dtype, -INFINITY),
                                     length % N == 0 && starts_chunk(row))) {}

    __device__ int column(int i) const {
        return first + i * WARP * N;
    }
    template <typename Visit> __device__ void each(Visit visit) const {
#pragma unroll
        for (int i = 0; i < CHUNKS; i++) {
            Numbers<T> numbers = widen_chunk<T>(dtype, loaded.at[i]);
#pragma unroll
            for (int k = 0; k < N; k++)
                visit(numbers.at[k], column(i) + k);
        }
    }
    /* Writes value(x, column) over each x. */
    template <typename Value> __device__ void write(Value value) const {
#pragma unroll
        for (int i = 0; i < CHUNKS; i++) {
            Numbers<T> numbers = widen_chunk<T>(dtype, loaded.at[i]);
#pragma unroll
            for (int k = 0; k < N; k++)
                numbers.at[k] = value(numbers.at[k], column(i) + k);
            store_numbers(dtype, row + column(i), length - column(i), numbers);
        }
    }
};

/* The total of exp(x - most). It starts from the least finite number, which -infinity leaves as it is. */
template <typename Real> struct Powers {
    Real most = sizeof(Real) == sizeof(float) ? -FLT_MAX : -DBL_MAX, total = 0;

    __device__ void raise(Real greatest) {
        total *= exp_of_deficit(most - greatest);
        most = greatest;
    }
};

template <typename T>
static __global__ void __launch_bounds__(BLOCK) survey_kernel(CALL_PARAMETER_OF(LOGITS_OPERANDS)) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    using Real = Wide<T>;
    const Operand &logits = call.operand[LOGITS];
    int64_t row = grid_thread() / WARP;
    if (row >= logits.layout.dim[0])
        return;
    Powers<Real> powers;
    bool smooths = call.parameter[LOSS_SMOOTHING] > 0;
    Real share = smooths ? 1 / static_cast<Real>(call.parameter[CLASS_COUNT]) : 0, share_of_mean = 0;
    using Long = Stretch<T, sizeof(T) == sizeof(Half) ? 4 : 8>; /* as there are few warps */
    for (int start = 0; start < logits.layout.dim[1]; start += Long::LENGTH) {
        Long stretch(logits, row, start);
        Real most = powers.most;
        stretch.each([&](Real x, int) { most = fmax(most, x); });
        powers.raise(most);
        stretch.each([&](Real x, int) { powers.total += exp_of_deficit(x - most); });
        if (smooths)
            stretch.each(
                [&](Real x, int column) { share_of_mean += column < stretch.length ? x * share : 0; });
    }
    Real most = largest_of_lanes(powers.most);
    powers.raise(most);
    for (int distance = 1; distance < WARP; distance *= 2) {
        powers.total += from_lane_across(powers.total, distance);
        share_of_mean += from_lane_across(share_of_mean, distance);
    }
    if (threadIdx.x % WARP != 0)
        return;
    finish_survey(&call, row, LogTotal{most, log(static_cast<double>(powers.total))}, share_of_mean);
    if (call.rule && !label_is_valid(&call, row))
        defer_error(call, label_error(&call, row));
}

/* A warp takes one stretch. */
template <typename T>
static __global__ void __launch_bounds__(BLOCK)
    gradient_kernel(CALL_PARAMETER_OF(LOGITS_OPERANDS), Divisor stretches) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    using Real = Wide<T>;
    const Operand &logits = call.operand[LOGITS];
    auto warp = static_cast<uint32_t>(grid_thread() / WARP);
    uint32_t row = stretches.quotient(warp);
    if (row >= logits.layout.dim[0])
        return;
    Stretch<T> stretch(logits, row, static_cast<int>(warp - row * stretches.value) * Stretch<T>::LENGTH);
    LogTotal log_total = *row_log_total(&call, row);
    auto greatest = static_cast<Real>(log_total.greatest), excess = static_cast<Real>(log_total.excess);
    auto given = static_cast<Real>(loss_gradient(&call, row));
    auto label = static_cast<int>(label_column(&call, row));
    auto smoothing = static_cast<Real>(call.parameter[LOSS_SMOOTHING]);
    Real even = smoothing > 0 ? smoothing / static_cast<Real>(call.parameter[CLASS_COUNT]) : 0;
    Real of_label = 1 - smoothing + even;
    bool is_skipped = row_is_skipped(&call, row);
    stretch.write([=](Real x, int column) {
        Real slope = given * (exp_of_deficit(x - greatest - excess) - (column == label ? of_label : even));
        return is_skipped ? 0 : slope;
    });
}

/* Parts are small enough for a grid to cover one. */
template <typename T> static XStatus survey(Queue queue, const KernelCall *call) {
    return launch(queue, survey_kernel<T>, last_dim(&call->operand[LOGITS], 2), BLOCK / WARP, *call);
}

template <typename T> static XStatus gradient(Queue queue, const KernelCall *call) {
    const Operand *logits = &call->operand[LOGITS];
    int64_t stretches = divided_up(last_dim(logits, 1), Stretch<T>::LENGTH);
    return launch(queue, gradient_kernel<T>, last_dim(logits, 2) * stretches, BLOCK / WARP, *call,
                  Divisor(stretches));
}

XStatus cuda_survey_logits(Queue queue, const KernelCall *call) {
    XDType dtype = call->operand[LOGITS].dtype;
    return (dtype == XM_F64 ? survey<double> : dtype == XM_F32 ? survey<float> : survey<Half>)(queue, call);
}

XStatus cuda_logits_gradient(Queue queue, const KernelCall *call) {
    XDType dtype = call->operand[LOGITS].dtype;
    return (dtype == XM_F64   ? gradient<double>
            : dtype == XM_F32 ? gradient<float>
                              : gradient<Half>)(queue, call);
}
