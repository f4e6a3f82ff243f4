/* Attention with a warp for each row. */
#include "core/attention/cuda/rows.h"

#include "core/attention/cuda/row.cuh"

namespace {

constexpr int WARPS = BLOCK / WARP;

template <typename Real> __device__ void write_result(const Heads &heads, Head head, int query) {
    Attended<Real> attended = attend_row<Real>(heads, head, query);
    Rows<Real>(heads, ATTENDED, head).write(query, attended.result);
    attended.log_sum.write(heads, head, query);
}

template <typename Real> __device__ void write_query_gradient(const Heads &heads, Head head, int query) {
    Row<Real> d_result = Rows<Real>(heads, D_ATTENDED, head).read(query);
    Real mean = d_result.dot(Rows<Real>(heads, ATTENDED, head).read(query));
    Row<Real> d_q = differentiate_query(heads, head, query, LogSum<Real>::read(heads, head, query), mean);
    write_once(numbers_of<Real>(heads, MEANS, head)[query], mean);
    Rows<Real>(heads, D_Q, head).write(query, d_q);
}

template <typename Real> __device__ void write_key_gradients(const Heads &heads, Head head, int key) {
    if (head.index % heads.group != 0)
        return;
    KeyGradients<Real> gradients = differentiate_key<Real>(heads, head, key);
    Rows<Real>(heads, D_K, head).write(key, gradients.d_k);
    Rows<Real>(heads, D_V, head).write(key, gradients.d_v);
}

template <void (*PASS)(const Heads &, Head, int)>
__global__ void each_row(const __grid_constant__ Heads heads, int rows) {
    await_earlier_kernels();
    for (int64_t i = grid_thread() / WARP; i < heads.all_heads * rows; i += grid_threads() / WARP)
        PASS(heads, nth_head(&heads, i / rows), static_cast<int>(i % rows));
}

template <typename Real> XStatus launch_rows(Queue queue, KernelId id, const Heads &heads) {
    int64_t queries = heads.all_heads * heads.queries, keys = heads.all_heads * heads.keys;
    if (id == KERNEL_ATTENTION)
        return launch(queue, each_row<write_result<Real>>, queries, WARPS, heads, heads.queries);
    TRY(launch(queue, each_row<write_query_gradient<Real>>, queries, WARPS, heads, heads.queries));
    return launch(queue, each_row<write_key_gradients<Real>>, keys, WARPS, heads, heads.keys);
}

/* With a warp for each number of the bias. */
template <typename Real>
__global__ void write_bias_gradient(const __grid_constant__ Heads heads, int64_t count) {
    await_earlier_kernels();
    Sharers sharers = sharers_of_bias(&heads);
    int rows = sharers.sums_queries ? 1 : heads.queries;
    for (int64_t i = grid_thread() / WARP; i < count; i += grid_threads() / WARP) {
        int64_t matrix = i / heads.keys / rows;
        int row = static_cast<int>(i / heads.keys % rows), key = static_cast<int>(i % heads.keys);
        Real sum = 0;
#pragma unroll 1
        for (int64_t n = 0; n < sharers.sequences * sharers.heads; n++)
            each_query<Real>(heads, nth_sharer(&heads, sharers, matrix, n), key, row,
                             sharers.sums_queries ? heads.queries : row + 1,
                             [&](const Meeting<Real> &meeting) { sum += meeting.slope; });
        Real *sums = numbers_of<Real>(heads, D_MASK, nth_sharer(&heads, sharers, matrix, 0));
        write_once(sums[row * heads.operand[D_MASK].row_stride + key], sum);
    }
}

} // namespace

XStatus launch_by_rows(Queue queue, KernelId id, const Heads &heads) {
    return (heads.dtype == XM_F64 ? launch_rows<double> : launch_rows<float>)(queue, id, heads);
}

XStatus launch_bias_gradient(Queue queue, const Heads &heads) {
    Sharers sharers = sharers_of_bias(&heads);
    int64_t count =
        count_bias_matrices(&heads, sharers) * (sharers.sums_queries ? 1 : heads.queries) * heads.keys;
    return launch(queue, heads.dtype == XM_F64 ? write_bias_gradient<double> : write_bias_gradient<float>,
                  count, WARPS, heads, count);
}
