/* Attention's passes for one row, in plain arithmetic. A warp holds the row, and meets those of the other
 * side that it sees, one at a time. A loop ends early once all its sums are NaN. */
#ifndef XMEM_CORE_ATTENTION_CUDA_ROW_CUH
#define XMEM_CORE_ATTENTION_CUDA_ROW_CUH

#include "core/attention/heads.h"
#include "core/cuda/grid.cuh"
#include "xmem/attention.h"

/* Never fused with what follows, so that a score has the same bits in every pass, however great it is. */
static inline __device__ float times(float a, float b) {
    return __fmul_rn(a, b);
}

static inline __device__ double times(double a, double b) {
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

    __device__ Row operator*(Real factor) const {
        Row product;
        for (int i = 0; i < SHARE; i++)
            product.part[i] = part[i] * factor;
        return product;
    }

    __device__ bool is_finite() const {
        bool all = true;
        for (Real number : part)
            all &= isfinite(number);
        return __all_sync(WHOLE_WARP, all);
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

    __device__ void write(int row, const Row<Real> &values) const {
        for (int i = 0, column = threadIdx.x % WARP; i < values.SHARE; i++, column += WARP)
            if (column < width)
                data[row * stride + column] = values.part[i];
    }

    /* Writes over those numbers alone that are not finite. */
    __device__ void mend(int row, const Row<Real> &values) const {
        for (int i = 0, column = threadIdx.x % WARP; i < values.SHARE; i++, column += WARP)
            if (column < width && !isfinite(data[row * stride + column]))
                data[row * stride + column] = values.part[i];
    }

    /* For an operand with one number in a row. */
    __device__ void write(int row, Real value) const {
        if (threadIdx.x % WARP == 0)
            data[row] = value;
    }
};

/* A query's weights are 2^(score - base) * share. */
template <typename Real> struct LogSum {
    Real base, share;

    static __device__ LogSum read(const Heads &heads, Head head, int query) {
        const Real *bases = Rows<Real>(heads, LOG_SUMS, head).data;
        return {bases[query], bases[heads.queries + query]};
    }

    __device__ void write(const Heads &heads, Head head, int query) const {
        Rows<Real> bases(heads, LOG_SUMS, head);
        bases.write(query, base);
        bases.write(heads.queries + query, share);
    }

    __device__ Real weight(Real score) const {
        return exp2(score - base) * share;
    }
};

/* In base 2. */
template <typename Real>
__device__ Real score_of(const Heads &heads, const Row<Real> &q, const Row<Real> &k) {
    return times(q.dot(k), static_cast<Real>(heads.scale * M_LOG2E));
}

template <typename Real> struct Attended {
    Row<Real> result;
    LogSum<Real> log_sum;
};

template <typename Real> __device__ Attended<Real> attend_row(const Heads &heads, Head head, int query) {
    Rows<Real> k(heads, K, head), v(heads, V, head);
    Row<Real> q = Rows<Real>(heads, Q, head).read(query), result = {};
    Real most = nextafter(Real(-INFINITY), Real(0)), total = 0;
    int seen = keys_seen_before(&heads, query + 1);
#pragma unroll 1
    for (int key = 0; key < seen && !isnan(total); key++) {
        Real score = score_of(heads, q, k.read(key)), before = most;
        most = fmax(most, score);
        Real fade = exp2(before - most), weight = exp2(score - most);
        total = total * fade + weight;
        result.add(weight, v.read(key), fade);
    }
    LogSum<Real> log_sum = {most, seen > 0 ? 1 / total : 1};
    if (isnan(total) || result.is_finite())
        return {result * log_sum.share, log_sum};

    /* The sums may have overflowed, which they cannot under weights that add up to 1. */
    result = {};
#pragma unroll 1
    for (int key = 0; key < seen; key++)
        result.add(log_sum.weight(score_of(heads, q, k.read(key))), v.read(key));
    return {result, log_sum};
}

template <typename Real>
__device__ Row<Real> differentiate_query(const Heads &heads, Head head, int query, LogSum<Real> log_sum,
                                         Real mean) {
    Rows<Real> keys(heads, K, head), values(heads, V, head);
    Row<Real> q = Rows<Real>(heads, Q, head).read(query), d_q = {};
    Row<Real> d_result = Rows<Real>(heads, D_ATTENDED, head).read(query);
    Real slope = 0;
#pragma unroll 1
    for (int key = 0; key < keys_seen_before(&heads, query + 1) && !isnan(slope); key++) {
        Row<Real> k = keys.read(key);
        slope = log_sum.weight(score_of(heads, q, k)) * (d_result.dot(values.read(key)) - mean);
        d_q.add(slope, k);
    }
    return d_q * static_cast<Real>(heads.scale);
}

template <typename Real> struct KeyGradients { Row<Real> d_k, d_v; };

template <typename Real>
__device__ KeyGradients<Real> differentiate_key(const Heads &heads, Head head, int key) {
    Row<Real> k = Rows<Real>(heads, K, head).read(key), d_k = {};
    Row<Real> v = Rows<Real>(heads, V, head).read(key), d_v = {};
    Real weight = 0;
    for (int64_t end = head.index + heads.group; head.index < end; head.index++) {
        Rows<Real> queries(heads, Q, head), d_results(heads, D_ATTENDED, head);
        const Real *means = Rows<Real>(heads, MEANS, head).data;
#pragma unroll 1
        for (int query = first_query_to_see(&heads, key); query < heads.queries && !isnan(weight); query++) {
            Row<Real> q = queries.read(query), d_result = d_results.read(query);
            weight = LogSum<Real>::read(heads, head, query).weight(score_of(heads, q, k));
            d_v.add(weight, d_result);
            d_k.add(weight * (d_result.dot(v) - means[query]), q);
        }
    }
    return {d_k * static_cast<Real>(heads.scale), d_v};
}

#endif
