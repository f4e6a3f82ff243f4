/* Attention's three passes on tensor cores. In each, a block holds some rows of one side of a head, a strip
 * to a warp, while the other side's stream through shared memory. Every sum has one owner, so its order is
 * fixed. */
#ifndef XMEM_CORE_ATTENTION_CUDA_PASSES_CUH
#define XMEM_CORE_ATTENTION_CUDA_PASSES_CUH

#include "core/attention/cuda/mend.cuh"
#include "core/attention/cuda/strip.cuh"

/* A block has four strips, and fetches the other side's rows a step at a time. The first IN_REGISTERS of its
 * held operands lie in registers, which leave room for BLOCKS blocks on a multiprocessor. */
template <typename Strip_, int IN_REGISTERS, int BLOCKS_> struct Plan : Strip_ {
    static constexpr int WARPS = 4, THREADS = WARPS * WARP, BLOCK_ROWS = WARPS * Strip_::ROWS,
                         BLOCKS = BLOCKS_;
    using First = typename Strip_::template Held<(IN_REGISTERS > 0)>;
    using Second = typename Strip_::template Held<(IN_REGISTERS > 1)>;

    struct alignas(128) Step {
        float a[Strip_::STEP * Strip_::WORDS], b[Strip_::STEP * Strip_::WORDS];
        float bases[Strip_::STEP], shares[Strip_::STEP], means[Strip_::STEP];
    };

    /* Shared memory has two steps, and then what is held there. In fours: */
    static constexpr int FIRST_AT = 2 * sizeof(Step) / sizeof(float4);
    static constexpr int SECOND_AT = FIRST_AT + WARPS * First::SHARED_FOURS;
    static constexpr int END = SECOND_AT + WARPS * Second::SHARED_FOURS;
};

/* ---- streaming ---- */

template <typename P> __device__ void fetch_rows(float *to, const typename P::Matrix &matrix, int first) {
    constexpr int ACROSS = P::WORDS / 4, DOWN = P::THREADS / ACROSS;
    int row = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS * 4;
    int rows_left = column < matrix.width ? matrix.rows - first - row : 0;
    const float *from = &matrix.four(first + row, column).x;
    UNROLLED (int i = 0; i < P::STEP; i += DOWN, from += DOWN * matrix.stride)
        copy_later<16>(to + P::place(row + i % 8, column) + i / 8 * 8 * P::WORDS, from, i < rows_left);
}

template <typename P> __device__ void fetch_numbers(float *to, const float *from, int count, int first) {
    static_assert(P::STEP <= P::THREADS, "a thread fetches one");
    if (int row = threadIdx.x; row < P::STEP)
        copy_later<4>(to + row, from + first + row, first + row < count);
}

/* The rows from `begin` to `end` of two operands, and for queries their log sums and means too. One step
 * arrives while the block works on another. */
template <typename P, int A, int B> struct Stream {
    using Step = typename P::Step;
    typename P::Matrix a, b;
    const float *log_sums, *means;
    int begin, end;

    __device__ Stream(const Heads &heads, Head head, int begin_, int end_)
        : a(heads, A, head), b(heads, B, head), log_sums(numbers_of<float>(heads, LOG_SUMS, head)),
          means(numbers_of<float>(heads, MEANS, head)), begin(begin_), end(end_) {
        fetch(begin, room(0));
    }

    static __device__ Step &room(int which) {
        return reinterpret_cast<Step *>(shared_fours)[which];
    }

    __device__ void fetch(int first, Step &step) const {
        if (first >= end)
            return;
        fetch_rows<P>(step.a, a, first);
        fetch_rows<P>(step.b, b, first);
        if (A == Q) {
            fetch_numbers<P>(step.bases, log_sums, a.rows, first);
            fetch_numbers<P>(step.shares, log_sums + a.rows, a.rows, first);
            fetch_numbers<P>(step.means, means, a.rows, first);
        }
    }

    /* Calls work(step, its first row) for the steps that have any row from `least` to before `limit`. */
    template <typename Work> __device__ void each_step(int least, int limit, Work work) const {
#pragma unroll 1
        for (int first = begin, which = 0; first < end; first += P::STEP, which ^= 1) {
            await_block();
            fetch(first + P::STEP, room(which ^ 1));
            if (first + P::STEP > least && first < limit)
                work(room(which), first);
        }
    }
};

/* ---- what the passes share ---- */

struct Launch {
    Heads heads;
    float scale, scale_in_base_2;
    unsigned turns, band; /* the blocks of a head, and the heads that take their turns together */
};

/* A block's share of a head. */
template <typename P> struct Task {
    Head head;
    int block_row, strip_row; /* the first of each */

    __device__ Task(Head head_, int part)
        : head(head_), block_row(part * P::BLOCK_ROWS), strip_row(block_row + threadIdx.x / WARP * P::ROWS) {}
};

/* How many keys the strip's queries see between them. */
template <typename P> __device__ int keys_seen_by_strip(const Heads &heads, Head head, int query) {
    return query < heads.queries ? keys_seen_before(&heads, head, query + P::ROWS) : 0;
}

/* For a strip and a step that begin at these rows, either of which may be of the queries. The biases pass
 * through local memory, so that their loop takes little code and few registers from the passes without one.
 */
template <typename P, bool STRIP_HAS_QUERIES>
__device__ void add_bias(const Heads &heads, Head head, typename P::Scores &scores, int strip, int step) {
    float biases[P::OWN_COLUMNS][P::OWN_ROWS];
#pragma unroll 1
    for (int j = 0; j < P::OWN_COLUMNS; j++) {
        UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
            int row = strip + P::row(i), column = step + P::column(j);
            int query = STRIP_HAS_QUERIES ? row : column, key = STRIP_HAS_QUERIES ? column : row;
            float bias =
                query < heads.queries && key < head.keys ? bias_of<float>(heads, head, query, key) : 0;
            biases[j][i] = bias == -INFINITY ? bias : bias_in_base_2(bias);
        }
    }
    UNROLLED (int j = 0; j < P::OWN_COLUMNS; j++)
        UNROLLED (int i = 0; i < P::OWN_ROWS; i++)
            scores(i, j) = biases[j][i] == -INFINITY ? -INFINITY : scores(i, j) + biases[j][i];
}

/* For a strip of queries and a step of keys. */
template <typename P>
__device__ void hide_keys(const Heads &heads, Head head, typename P::Scores &scores, int query, int key) {
    if (P::TAKES_MASKS && has_mask(&heads))
        add_bias<P, true>(heads, head, scores, query, key);
    if (key + P::STEP <= keys_seen_before(&heads, head, query + 1))
        return;
    UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
        int seen = keys_seen_before(&heads, head, query + P::row(i) + 1) - key;
        UNROLLED (int j = 0; j < P::OWN_COLUMNS; j++)
            scores(i, j) = P::column(j) < seen ? scores(i, j) : -INFINITY;
    }
}

/* For a strip of keys and a step of queries. Those past the last are zeros, and add nothing. */
template <typename P>
__device__ void hide_queries(const Heads &heads, Head head, typename P::Scores &scores, int key, int query) {
    if (P::TAKES_MASKS && has_mask(&heads))
        add_bias<P, false>(heads, head, scores, key, query);
    if (query >= first_query_to_see(&heads, head, key + P::ROWS - 1))
        return;
    UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
        int blind = first_query_to_see(&heads, head, key + P::row(i)) - query;
        UNROLLED (int j = 0; j < P::OWN_COLUMNS; j++)
            scores(i, j) = P::column(j) < blind ? -INFINITY : scores(i, j);
    }
}

/* ---- forward ---- */

/* Sums of weights 2^(score - base). A base moves up to the greatest score only when that has left it far
 * behind, which spares most steps the exchange between lanes and the scaling of the sums. */
template <typename P> struct Softmax {
    static constexpr float FAR = 8;
    typename P::Rows result;
    float base[P::OWN_ROWS], total[P::OWN_ROWS] = {};

    __device__ Softmax() {
        UNROLLED (int i = 0; i < P::OWN_ROWS; i++)
            base[i] = -FLT_MAX;
    }

    __device__ void raise_base(int i, float most) {
        float fade = power_of_2(base[i] - most);
        base[i] = most;
        total[i] *= fade;
        UNROLLED (int j = 0; j < P::WIDTH / 4; j++)
            result(i, j) *= fade;
    }

    __device__ void weigh(typename P::Scores &scores) {
        float most[P::OWN_ROWS];
        bool is_far = false;
        UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
            most[i] = base[i];
            UNROLLED (int j = 0; j < P::OWN_COLUMNS; j++)
                most[i] = fmaxf(most[i], scores(i, j));
            is_far |= most[i] - base[i] > FAR;
        }
        if (__any_sync(WHOLE_WARP, is_far)) {
            UNROLLED (int i = 0; i < P::OWN_ROWS; i++)
                raise_base(i, quad_max(most[i]));
        }
        UNROLLED (int i = 0; i < P::OWN_ROWS; i++)
            UNROLLED (int j = 0; j < P::OWN_COLUMNS; j++)
                total[i] += scores(i, j) = power_of_2(scores(i, j) - base[i]);
    }
};

template <typename P> __device__ void attend(const Launch &launch, Task<P> task) {
    const Heads &heads = launch.heads;
    int query = task.strip_row;
    Stream<P, K, V> keys(heads, task.head, 0,
                         keys_seen_before(&heads, task.head, task.block_row + P::BLOCK_ROWS));
    typename P::First q({heads, Q, task.head}, query, shared_fours + P::FIRST_AT, launch.scale_in_base_2);
    Softmax<P> softmax;
    keys.each_step(0, keys_seen_by_strip<P>(heads, task.head, query), [&](const auto &step, int first) {
        auto scores = P::compare(q, step.a);
        hide_keys<P>(heads, task.head, scores, query, first);
        softmax.weigh(scores);
        P::gather(softmax.result, scores, step.b);
    });

    typename P::Matrix result(heads, ATTENDED, task.head);
    float *log_sums = numbers_of<float>(heads, LOG_SUMS, task.head);
    unsigned spoilt = 0;
    UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
        int row = query + P::row(i);
        float total = sum_of_lanes<4>(softmax.total[i]);
        float share = total == 0 && may_be_blind(&heads, task.head, row) ? 1 : __fdividef(1, total);
        spoilt |= P::write(result, query, softmax.result, i, share);
        if (row < heads.queries && place_in_quad() == 0) {
            log_sums[row] = softmax.base[i];
            log_sums[heads.queries + row] = share;
        }
    }
    mend<mend_result>(heads, task.head, query, spoilt);
}

/* ---- backward ---- */

/* A query's share is a factor of its whole row, and is left until the end. */
template <typename P> __device__ void differentiate_queries(const Launch &launch, Task<P> task) {
    const Heads &heads = launch.heads;
    int query = task.strip_row;
    Stream<P, K, V> keys(heads, task.head, 0,
                         keys_seen_before(&heads, task.head, task.block_row + P::BLOCK_ROWS));
    float base[P::OWN_ROWS], mean[P::OWN_ROWS];
    UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
        int row = query + P::row(i);
        mean[i] = row < heads.queries ? keys.means[row] : 0;
        base[i] = row < heads.queries ? keys.log_sums[row] : 0;
    }
    typename P::First q({heads, Q, task.head}, query, shared_fours + P::FIRST_AT, launch.scale_in_base_2);
    typename P::Second d({heads, D_ATTENDED, task.head}, query, shared_fours + P::SECOND_AT);
    typename P::Rows d_q;
    keys.each_step(0, keys_seen_by_strip<P>(heads, task.head, query), [&](const auto &step, int first) {
        auto scores = P::compare(q, step.a);
        hide_keys<P>(heads, task.head, scores, query, first);
        auto slopes = P::compare(d, step.b);
        UNROLLED (int i = 0; i < P::OWN_ROWS; i++)
            UNROLLED (int j = 0; j < P::OWN_COLUMNS; j++)
                slopes(i, j) = power_of_2(scores(i, j) - base[i]) * (slopes(i, j) - mean[i]);
        P::gather(d_q, slopes, step.a);
    });
    typename P::Matrix gradient(heads, D_Q, task.head);
    unsigned spoilt = 0;
    UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
        int row = query + P::row(i);
        float share = row < heads.queries ? keys.log_sums[heads.queries + row] : 0;
        spoilt |= P::write(gradient, query, d_q, i, launch.scale * share);
    }
    mend<mend_query_gradient>(heads, task.head, query, spoilt);
}

/* For the first head of a group. Its scores are the others' transposed, to the bit, so that no weight exceeds
 * 1 however great they are. */
template <typename P> __device__ void differentiate_keys(const Launch &launch, Task<P> task) {
    const Heads &heads = launch.heads;
    int key = task.strip_row;
    typename P::First k({heads, K, task.head}, key, shared_fours + P::FIRST_AT);
    typename P::Second v({heads, V, task.head}, key, shared_fours + P::SECOND_AT);
    typename P::Rows d_k, d_v;
#pragma unroll 1
    for (int member = 0; member < heads.group; member++) {
        Head head = task.head;
        head.index += member;
        __syncthreads();
        Stream<P, Q, D_ATTENDED> queries(heads, head, first_query_to_see(&heads, head, task.block_row),
                                         heads.queries);
        int least = first_query_to_see(&heads, head, key), limit = key < head.keys ? heads.queries : 0;
        queries.each_step(least, limit, [&](const auto &step, int first) {
            auto weights = P::template compare<true>(k, step.a, launch.scale_in_base_2);
            hide_queries<P>(heads, head, weights, key, first);
            auto slopes = P::compare(v, step.b);
            UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
                UNROLLED (int j = 0; j < P::OWN_COLUMNS; j++) {
                    weights(i, j) = P::factor(power_of_2(weights(i, j) - step.bases[P::column(j)]),
                                              step.shares[P::column(j)]);
                    slopes(i, j) = weights(i, j) * (slopes(i, j) - step.means[P::column(j)]);
                }
            }
            P::template gather<true>(d_v, weights, step.b);
            P::template gather<true>(d_k, slopes, step.a);
        });
    }
    typename P::Matrix of_keys(heads, D_K, task.head), of_values(heads, D_V, task.head);
    unsigned spoilt = 0;
    UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
        spoilt |= P::write(of_keys, key, d_k, i, launch.scale);
        spoilt |= P::write(of_values, key, d_v, i, 1);
    }
    mend<mend_key_gradients>(heads, task.head, key, spoilt);
}

#endif
