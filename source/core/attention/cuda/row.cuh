/* Attention's passes for one row, in plain arithmetic. A warp holds the row, and meets those of the other
 * side that it sees, one at a time. A loop ends early once all its sums are NaN. */
#ifndef XMEM_CORE_ATTENTION_CUDA_ROW_CUH
#define XMEM_CORE_ATTENTION_CUDA_ROW_CUH

#include <float.h>

#include "core/attention/heads.h"
#include "core/cuda/warp.cuh"
#include "xmem/attention.h"

#define UNROLLED _Pragma("unroll") for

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
        return sum_of_lanes(sum);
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

/* These two are out of line, since every kernel would have dozens of copies. */
static inline __device__ __noinline__ Row<float> read_halves(XDType dtype, const uint16_t *row, int width) {
    Row<float> values;
    for (int i = 0, column = threadIdx.x % WARP; i < values.SHARE; i++, column += WARP) {
        uint16_t code = column < width ? row[column] : 0;
        values.part[i] = dtype == XM_BF16 ? bf16_to_float(code) : f16_to_float(code);
    }
    return values;
}

static inline __device__ __noinline__ void write_half(XDType dtype, uint16_t *place, float value) {
    *place = dtype == XM_BF16 ? bf16_from_float(value) : f16_from_float(value);
}

/* One head's part of an operand. Rows of floats may be stored in 16 bits. */
template <typename Real> struct Rows {
    char *data;
    int64_t offset, stride;
    int width;
    XDType dtype;

    __device__ Rows(const Heads &heads, int operand, Head head)
        : data(heads.operand[operand].data), offset(row_offset(&heads, operand, head, 0)),
          stride(heads.operand[operand].row_stride), width(heads.width), dtype(heads.dtype) {}

    template <typename Number> __device__ Number *start_of(int row) const {
        return reinterpret_cast<Number *>(data) + offset + row * stride;
    }

    __device__ Row<Real> read(int row) const {
        if constexpr (sizeof(Real) == 4)
            if (dtype != XM_F32)
                return read_halves(dtype, start_of<uint16_t>(row), width);
        Row<Real> values;
        for (int i = 0, column = threadIdx.x % WARP; i < values.SHARE; i++, column += WARP)
            values.part[i] = column < width ? start_of<Real>(row)[column] : 0;
        return values;
    }

    __device__ void set(int row, int column, Real value) const {
        if (sizeof(Real) == 4 && dtype != XM_F32)
            write_half(dtype, start_of<uint16_t>(row) + column, static_cast<float>(value));
        else
            start_of<Real>(row)[column] = value;
    }

    __device__ void write(int row, const Row<Real> &values) const {
        for (int i = 0, column = threadIdx.x % WARP; i < values.SHARE; i++, column += WARP)
            if (column < width)
                set(row, column, values.part[i]);
    }

    /* Writes over those numbers alone that are not finite. */
    __device__ void mend(int row, Row<Real> values) const {
        Row<Real> old = read(row);
        for (int i = 0; i < values.SHARE; i++)
            values.part[i] = isfinite(old.part[i]) ? old.part[i] : values.part[i];
        write(row, values);
    }
};

/* One head's part of an operand that is always of the wide type. */
template <typename Real> __device__ Real *numbers_of(const Heads &heads, int operand, Head head) {
    return reinterpret_cast<Real *>(heads.operand[operand].data) + row_offset(&heads, operand, head, 0);
}

template <typename Real> __device__ void write_once(Real &place, Real value) {
    if (threadIdx.x % WARP == 0)
        place = value;
}

/* A query's weights are 2^(score - base) * share. */
template <typename Real> struct LogSum {
    Real base, share;

    static __device__ LogSum read(const Heads &heads, Head head, int query) {
        const Real *bases = numbers_of<Real>(heads, LOG_SUMS, head);
        return {bases[query], bases[heads.queries + query]};
    }

    __device__ void write(const Heads &heads, Head head, int query) const {
        Real *bases = numbers_of<Real>(heads, LOG_SUMS, head);
        write_once(bases[query], base);
        write_once(bases[heads.queries + query], share);
    }

    __device__ Real weight(Real score) const {
        return exp2(score - base) * share;
    }
};

/* Minus infinity if the mask hides the key. */
template <typename Real> __device__ Real bias_of(const Heads &heads, Head head, int query, int key) {
    if (!has_mask(&heads))
        return 0;
    int64_t row = row_offset(&heads, MASK, head, query);
    if constexpr (sizeof(Real) == 8)
        return bias_f64(&heads, row, key);
    else
        return bias_f32(&heads, row, key);
}

template <typename Real> __device__ Real lowest() {
    return sizeof(Real) == 8 ? Real(-DBL_MAX) : Real(-FLT_MAX);
}

/* Of a key that is seen. The lowest number is a common bias, and must not overflow. */
template <typename Real> __device__ Real bias_in_base_2(Real bias) {
    Real product = times(bias, Real(M_LOG2E));
    return product < lowest<Real>() ? lowest<Real>() : product;
}

/* In base 2. */
template <typename Real>
__device__ Real score_of(const Heads &heads, const Row<Real> &q, const Row<Real> &k, Real bias) {
    return times(q.dot(k), static_cast<Real>(heads.scale * M_LOG2E)) + bias_in_base_2(bias);
}

/* Calls visit(key, its bias) for the keys that a query sees, until that returns NaN. */
template <typename Real, typename Visit>
__device__ void each_key(const Heads &heads, Head head, int query, Visit visit) {
#pragma unroll 1
    for (int key = 0, end = keys_seen_before(&heads, head, query + 1); key < end; key++)
        if (Real bias = bias_of<Real>(heads, head, query, key); bias != -INFINITY && isnan(visit(key, bias)))
            return;
}

template <typename Real> struct Attended {
    Row<Real> result;
    LogSum<Real> log_sum;
};

template <typename Real> __device__ Attended<Real> attend_row(const Heads &heads, Head head, int query) {
    Rows<Real> k(heads, K, head), v(heads, V, head);
    Row<Real> q = Rows<Real>(heads, Q, head).read(query), result = {};
    Real most = lowest<Real>(), total = 0;
    each_key<Real>(heads, head, query, [&](int key, Real bias) {
        Real score = score_of(heads, q, k.read(key), bias), before = most;
        most = fmax(most, score);
        Real fade = exp2(before - most), weight = exp2(score - most);
        result.add(weight, v.read(key), fade);
        return total = total * fade + weight;
    });
    LogSum<Real> log_sum = {most, total == 0 && may_be_blind(&heads, head, query) ? 1 : 1 / total};
    if (isnan(total) || result.is_finite())
        return {result * log_sum.share, log_sum};

    /* The sums may have overflowed, which they cannot under weights that add up to 1. */
    result = {};
    each_key<Real>(heads, head, query, [&](int key, Real bias) {
        Real weight = log_sum.weight(score_of(heads, q, k.read(key), bias));
        result.add(weight, v.read(key));
        return weight;
    });
    return {result, log_sum};
}

template <typename Real>
__device__ Row<Real> differentiate_query(const Heads &heads, Head head, int query, LogSum<Real> log_sum,
                                         Real mean) {
    Rows<Real> keys(heads, K, head), values(heads, V, head);
    Row<Real> q = Rows<Real>(heads, Q, head).read(query), d_q = {};
    Row<Real> d_result = Rows<Real>(heads, D_ATTENDED, head).read(query);
    each_key<Real>(heads, head, query, [&](int key, Real bias) {
        Row<Real> k = keys.read(key);
        Real slope = log_sum.weight(score_of(heads, q, k, bias)) * (d_result.dot(values.read(key)) - mean);
        d_q.add(slope, k);
        return slope;
    });
    return d_q * static_cast<Real>(heads.scale);
}

/* A query and a key that it sees, in the backward pass. The slope is the gradient of their score. */
template <typename Real> struct Meeting {
    Row<Real> q, d_result;
    Real weight, slope;

    __device__ Meeting(const Heads &heads, Head head, int query, const Row<Real> &k, const Row<Real> &v,
                       Real bias)
        : q(Rows<Real>(heads, Q, head).read(query)),
          d_result(Rows<Real>(heads, D_ATTENDED, head).read(query)),
          weight(LogSum<Real>::read(heads, head, query).weight(score_of(heads, q, k, bias))),
          slope(weight * (d_result.dot(v) - numbers_of<Real>(heads, MEANS, head)[query])) {}
};

/* Calls visit(their meeting) for those queries from `begin` to before `end` that see a key. */
template <typename Real, typename Visit>
__device__ void each_query(const Heads &heads, Head head, int key, int begin, int end, Visit visit) {
    Row<Real> k = Rows<Real>(heads, K, head).read(key), v = Rows<Real>(heads, V, head).read(key);
#pragma unroll 1
    for (int query = max(begin, first_query_to_see(&heads, head, key)); query < end; query++) {
        Real bias = bias_of<Real>(heads, head, query, key);
        if (bias == -INFINITY)
            continue;
        Meeting<Real> meeting(heads, head, query, k, v, bias);
        visit(meeting);
        if (isnan(meeting.weight))
            return;
    }
}

template <typename Real> struct KeyGradients { Row<Real> d_k, d_v; };

/* For the first head of a group. */
template <typename Real>
__device__ KeyGradients<Real> differentiate_key(const Heads &heads, Head head, int key) {
    Row<Real> d_k = {}, d_v = {};
#pragma unroll 1
    for (int64_t end = head.index + heads.group; head.index < end; head.index++)
        each_query<Real>(heads, head, key, 0, heads.queries, [&](const Meeting<Real> &meeting) {
            d_v.add(meeting.weight, meeting.d_result);
            d_k.add(meeting.slope, meeting.q);
        });
    return {d_k * static_cast<Real>(heads.scale), d_v};
}

#endif
