/* A warp takes one row, and meets the other side's one at a time. */
#include "core/attention/cuda/rows.h"
#include "core/attention/heads.h"
#include "core/cuda/grid.cuh"
#include "xmem/attention.h"

namespace {

constexpr int WARPS = BLOCK / WARP;

/* Never fused with what follows, so that a score has the same bits in every pass, however great it is. */
__device__ float times(float a, float b) {
    return __fmul_rn(a, b);
}

__device__ double times(double a, double b) {
    return __dmul_rn(a, b);
}

/* A row, dealt out to the lanes of a warp. */
template <typename Real> struct Row {
    static constexpr int SHARE = XM_MAX_HEAD_WIDTH / WARP;
    Real part[SHARE];

    __device__ Real dot(const Row &other) const {
        Real sum = 0;
        for (int i = 0; i < SHARE; i++)
            sum = fma(part[i], other.part[i], sum);
        for (int distance = WARP / 2; distance > 0; distance /= 2)
            sum += __shfl_xor_sync(WHOLE_WARP, sum, distance);
        return sum;
    }

    __device__ void add(Real weight, const Row &other, Real fade = 1) {
        for (int i = 0; i < SHARE; i++)
            part[i] = part[i] * fade + weight * other.part[i];
    }
};

/* One head's part of an operand. */
template <typename Real> struct Rows {
    Real *data;
    int64_t stride;
    int width;

    __device__ Rows(const Heads &heads, int operand, Head head)
        : data(reinterpret_cast<Real *>(heads.operand[operand].data) + row_offset(&heads, operand, head, 0)),
          stride(heads.operand[operand].row_stride), width(heads.width) {}

    __device__ Row<Real> read(int row) const {
        Row<Real> values;
        for (int i = 0, column = threadIdx.x % WARP; i < values.SHARE; i++, column += WARP)
            values.part[i] = column < width ? data[row * stride + column] : 0;
        return values;
    }

    __device__ void write(int row, const Row<Real> &values, Real factor) const {
        for (int i = 0, column = threadIdx.x % WARP; i < values.SHARE; i++, column += WARP)
            if (column < width)
                data[row * stride + column] = values.part[i] * factor;
    }

    /* For an operand with one number in a row. */
    __device__ void write(int row, Real value) const {
        if (threadIdx.x % WARP == 0)
            data[row] = value;
    }
};

template <typename Real> __device__ void attend(const Heads &heads, Head head, int query) {
    Rows<Real> k(heads, K, head), v(heads, V, head);
    Row<Real> q = Rows<Real>(heads, Q, head).read(query), result = {};
    Real scale = heads.scale * M_LOG2E, most = nextafter(Real(-INFINITY), Real(0)), total = 0;
#pragma unroll 1
    for (int key = 0; key < keys_seen_before(&heads, query + 1); key++) {
        Real score = times(q.dot(k.read(key)), scale), before = most;
        most = fmax(most, score);
        Real fade = exp2(before - most), weight = exp2(score - most);
        total = total * fade + weight;
        result.add(weight, v.read(key), fade);
    }
    total = total == 0 ? 1 : total;
    Rows<Real>(heads, ATTENDED, head).write(query, result, 1 / total);
    Rows<Real>(heads, LOG_SUMS, head).write(query, most + log2(total));
}

template <typename Real> __device__ void differentiate_query(const Heads &heads, Head head, int query) {
    Rows<Real> keys(heads, K, head), values(heads, V, head);
    Row<Real> q = Rows<Real>(heads, Q, head).read(query), d_q = {};
    Row<Real> d_result = Rows<Real>(heads, D_ATTENDED, head).read(query);
    Real mean = d_result.dot(Rows<Real>(heads, ATTENDED, head).read(query));
    Real scale = heads.scale * M_LOG2E, log_sum = Rows<Real>(heads, LOG_SUMS, head).data[query];
#pragma unroll 1
    for (int key = 0; key < keys_seen_before(&heads, query + 1); key++) {
        Row<Real> k = keys.read(key);
        d_q.add(exp2(times(q.dot(k), scale) - log_sum) * (d_result.dot(values.read(key)) - mean), k);
    }
    Rows<Real>(heads, MEANS, head).write(query, mean);
    Rows<Real>(heads, D_Q, head).write(query, d_q, heads.scale);
}

template <typename Real> __device__ void differentiate_key(const Heads &heads, Head head, int key) {
    Rows<Real> queries(heads, Q, head), d_results(heads, D_ATTENDED, head);
    const Real *log_sums = Rows<Real>(heads, LOG_SUMS, head).data,
               *means = Rows<Real>(heads, MEANS, head).data;
    Row<Real> k = Rows<Real>(heads, K, head).read(key), d_k = {};
    Row<Real> v = Rows<Real>(heads, V, head).read(key), d_v = {};
    Real scale = heads.scale * M_LOG2E;
#pragma unroll 1
    for (int query = first_query_to_see(&heads, key); query < heads.queries; query++) {
        Row<Real> q = queries.read(query), d_result = d_results.read(query);
        Real weight = exp2(times(q.dot(k), scale) - log_sums[query]);
        d_v.add(weight, d_result);
        d_k.add(weight * (d_result.dot(v) - means[query]), q);
    }
    Rows<Real>(heads, D_K, head).write(key, d_k, heads.scale);
    Rows<Real>(heads, D_V, head).write(key, d_v, 1);
}

template <void (*PASS)(const Heads &, Head, int)>
__global__ void each_row(const __grid_constant__ Heads heads, int rows) {
    for (int64_t i = grid_thread() / WARP; i < heads.all_heads * rows; i += grid_threads() / WARP)
        PASS(heads, nth_head(&heads, i / rows), static_cast<int>(i % rows));
}

template <typename Real> XStatus launch_rows(Queue queue, KernelId id, const Heads &heads) {
    int64_t queries = heads.all_heads * heads.queries, keys = heads.all_heads * heads.keys;
    if (id == KERNEL_ATTENTION)
        return launch(queue, each_row<attend<Real>>, queries, WARPS, heads, heads.queries);
    TRY(launch(queue, each_row<differentiate_query<Real>>, queries, WARPS, heads, heads.queries));
    return launch(queue, each_row<differentiate_key<Real>>, keys, WARPS, heads, heads.keys);
}

} // namespace

XStatus launch_by_rows(Queue queue, const KernelCall *call) {
    bool is_wide = call->operand[Q].dtype == XM_F64;
    return (is_wide ? launch_rows<double> : launch_rows<float>)(queue, call->id, heads_of(call));
}
