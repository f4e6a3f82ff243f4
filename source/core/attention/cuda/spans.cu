/* Attention for a few queries on a GPU, which its memory bounds. A block takes one query through one span,
 * and its neighbours take the others of the group, so that they find the span in the cache. */
#include <float.h>

#include "core/attention/cuda/row.cuh"
#include "core/attention/spans.h"
#include "core/cuda/pack.cuh"

namespace {

/* A team of lanes reads a row, four numbers each at a time, and has EACH rows under way. */
constexpr int TEAM = 16, TEAMS = BLOCK / TEAM, SWEEP = 4 * TEAM, EACH = SPAN_FOR_A_QUERY / TEAMS;

/* One head's part of an operand, from a row on. */
template <XDType SCALAR, bool ALIGNED> struct Fours {
    using Four = Pack<Stored<SCALAR>, 4>;
    const Stored<SCALAR> *data;
    int64_t stride;
    int width;

    __device__ Fours(const Heads &heads, int operand, Head head, int row)
        : data(reinterpret_cast<Stored<SCALAR> *>(heads.operand[operand].data) +
               row_offset(&heads, operand, head, row)),
          stride(heads.operand[operand].row_stride), width(heads.width) {}

    /* Zeros where there is nothing. */
    __device__ Four read(int row, int column, bool exists) const {
        const Stored<SCALAR> *first = data + row * stride + column;
        Four four = {};
        if (ALIGNED && exists && column < width)
            four = *reinterpret_cast<const Four *>(first);
        for (int j = 0; j < 4; j++)
            if (!ALIGNED && exists && column + j < width)
                four.at[j] = first[j];
        return four;
    }
};

struct Span {
    Head head;
    int query, first_key, keys; /* those that the query may see; 0 or less for none */
    float *outcome;

    __device__ Span(const Heads &heads, int64_t task) {
        int64_t rows = heads.group * heads.queries;
        int64_t row = task / rows / count_spans(&heads) * rows + task % rows;
        int span = static_cast<int>(task / rows % count_spans(&heads));
        head = nth_head(&heads, row / heads.queries);
        query = static_cast<int>(row % heads.queries);
        first_key = span * span_length(&heads);
        keys = min(span_length(&heads), keys_seen_before(&heads, head, query + 1) - first_key);
        outcome = outcome_of(&heads, row, span);
    }
};

template <XDType SCALAR, bool ALIGNED>
__device__ void score(const Heads &heads, const Span &span, float *scores) {
    Fours<SCALAR, ALIGNED> q(heads, Q, span.head, span.query), k(heads, K, span.head, span.first_key);
    int team = threadIdx.x / TEAM, lane = threadIdx.x % TEAM;
    for (int first = 0; first < span.keys; first += EACH * TEAMS) {
        float sums[EACH] = {};
#pragma unroll 1
        for (int column = 4 * lane; column < heads.width; column += SWEEP) {
            auto x = q.read(0, column, true);
            decltype(x) y[EACH];
            UNROLLED (int i = 0; i < EACH; i++)
                y[i] = k.read(first + i * TEAMS + team, column, first + i * TEAMS + team < span.keys);
            UNROLLED (int i = 0; i < EACH; i++)
                UNROLLED (int j = 0; j < 4; j++)
                    sums[i] = fmaf(load_f32(SCALAR, x.at, j), load_f32(SCALAR, y[i].at, j), sums[i]);
        }
        float own = 0;
        UNROLLED (int i = 0; i < EACH; i++) {
            float sum = sum_of_lanes<TEAM>(sums[i]);
            own = lane == i ? sum : own;
        }
        if (int key = first + lane * TEAMS + team; lane < EACH && key < span.keys) {
            float bias = bias_of<float>(heads, span.head, span.query, span.first_key + key);
            scores[key] = bias == -INFINITY ? bias : own * static_cast<float>(heads.scale) + bias;
        }
    }
}

template <XDType SCALAR, bool ALIGNED>
__device__ void gather(const Heads &heads, const Span &span, const float *scores,
                       float (*results)[XM_MAX_HEAD_WIDTH]) {
    float most = -FLT_MAX, total = 0;
    for (int key = threadIdx.x % WARP; key < span.keys; key += WARP)
        most = fmaxf(most, scores[key]);
    most = largest_of_lanes(most);
    for (int key = threadIdx.x % WARP; key < span.keys; key += WARP)
        total += expf(scores[key] - most);
    total = sum_of_lanes(total);
    if (threadIdx.x == 0) {
        span.outcome[OUTCOME_MOST] = most;
        span.outcome[OUTCOME_TOTAL] = total;
    }

    Fours<SCALAR, ALIGNED> v(heads, V, span.head, span.first_key);
    int team = threadIdx.x / TEAM;
    float share = total == 0 ? 0 : 1 / total;
#pragma unroll 1
    for (int column = 4 * (threadIdx.x % TEAM); column < heads.width; column += SWEEP) {
        float sums[4] = {};
        for (int first = team; first < span.keys; first += EACH * TEAMS) {
            float score[EACH];
            Pack<Stored<SCALAR>, 4> y[EACH];
            UNROLLED (int i = 0; i < EACH; i++) {
                score[i] = first + i * TEAMS < span.keys ? scores[first + i * TEAMS] : -INFINITY;
                y[i] = v.read(first + i * TEAMS, column, score[i] != -INFINITY);
            }
            UNROLLED (int i = 0; i < EACH; i++)
                UNROLLED (int j = 0; j < 4; j++)
                    sums[j] = fmaf(expf(score[i] - most) * share, load_f32(SCALAR, y[i].at, j), sums[j]);
        }
        UNROLLED (int j = 0; j < 4; j++)
            results[team][column + j] = sums[j];
    }
}

template <XDType SCALAR, bool ALIGNED>
__global__ __launch_bounds__(BLOCK) void attend_to_spans(const __grid_constant__ Heads heads, int64_t tasks) {
    await_earlier_kernels();
    static_assert(XM_MAX_HEAD_WIDTH <= BLOCK, "a thread sums a column");
    __shared__ float scores[LONGEST_SPAN], results[TEAMS][XM_MAX_HEAD_WIDTH];
    for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
        Span span(heads, task);
        score<SCALAR, ALIGNED>(heads, span, scores);
        __syncthreads();
        gather<SCALAR, ALIGNED>(heads, span, scores, results);
        __syncthreads();
        if (int column = threadIdx.x; column < heads.width) {
            float sum = 0;
            for (int team = 0; team < TEAMS; team++)
                sum += results[team][column];
            span.outcome[OUTCOME_RESULT + column] = sum;
        }
    }
}

/* A warp takes as many columns of a row. */
__global__ void merge(const __grid_constant__ Heads heads, int64_t tasks) {
    await_earlier_kernels();
    int spans = count_spans(&heads), lane = threadIdx.x % WARP, parts = (heads.width + WARP - 1) / WARP;
    for (int64_t task = grid_thread() / WARP; task < tasks; task += grid_threads() / WARP) {
        int64_t row = task / parts;
        const float *first = outcome_of(&heads, row, 0);
        int64_t stride = OUTCOME_RESULT + heads.width;
        float most = -FLT_MAX, total = 0, sum = 0;
        for (int span = lane; span < spans; span += WARP)
            most = fmaxf(most, first[span * stride + OUTCOME_MOST]);
        most = largest_of_lanes(most);
        auto total_of = [&](int span) {
            return first[span * stride + OUTCOME_TOTAL] * expf(first[span * stride + OUTCOME_MOST] - most);
        };
        for (int span = lane; span < spans; span += WARP)
            total += total_of(span);
        total = sum_of_lanes(total);

        Head head = nth_head(&heads, row / heads.queries);
        int query = static_cast<int>(row % heads.queries),
            column = static_cast<int>(task % parts) * WARP + lane;
        float share = total == 0 && may_be_blind(&heads, head, query) ? 1 : 1 / total;
        if (column >= heads.width)
            continue;
#pragma unroll 8
        for (int span = 0; span < spans; span++)
            sum = fmaf(total_of(span) * share, first[span * stride + OUTCOME_RESULT + column], sum);
        Rows<float>(heads, ATTENDED, head).set(query, column, sum);
    }
}

template <XDType SCALAR> auto kernel_for(const KernelCall *call) {
    bool is_aligned = true;
    for (int i = Q; i <= V; i++)
        is_aligned &= lies_in_packs(call->operand[i], 4);
    return is_aligned ? attend_to_spans<SCALAR, true> : attend_to_spans<SCALAR, false>;
}

} // namespace

XStatus cuda_attention_by_spans(Queue queue, const KernelCall *call) {
    Heads heads = heads_of(call);
    auto kernel = heads.dtype == XM_F32    ? kernel_for<XM_F32>(call)
                  : heads.dtype == XM_BF16 ? kernel_for<XM_BF16>(call)
                                           : kernel_for<XM_F16>(call);
    int64_t rows = heads.all_heads * heads.queries;
    int64_t spans = rows * count_spans(&heads), parts = rows * divided_up(heads.width, WARP);
    TRY(launch(queue, kernel, spans, 1, heads, spans));
    return launch(queue, merge, parts, BLOCK / WARP, heads, parts);
}
