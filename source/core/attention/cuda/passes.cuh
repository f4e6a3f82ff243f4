/* Attention's three passes on tensor cores. In each, a block holds some rows of one side of a head, a strip to
 * a warp, while the other side's stream through shared memory. Every sum has one owner, so its order is fixed. */
#ifndef XMEM_CORE_ATTENTION_CUDA_PASSES_CUH
#define XMEM_CORE_ATTENTION_CUDA_PASSES_CUH

#include <float.h>

#include "core/attention/cuda/strip.cuh"

/* A block has WARPS strips, and fetches TILE rows at a time. The first IN_REGISTERS of its held operands lie
 * in registers, which leave room for BLOCKS blocks on a multiprocessor. */
template <typename Strip_, int WARPS, int TILE_, int IN_REGISTERS, int BLOCKS_> struct Plan : Strip_ {
    static constexpr int THREADS = WARPS * WARP, BLOCK_ROWS = WARPS * Strip_::ROWS, TILE = TILE_, BLOCKS = BLOCKS_;
    using First = typename Strip_::template Held<(IN_REGISTERS > 0)>;
    using Second = typename Strip_::template Held<(IN_REGISTERS > 1)>;

    struct Tile {
        float rows[2][TILE * Strip_::PITCH];
        float log_sums[TILE], means[TILE];
    };

    /* Shared memory has two tiles, and then what is held there. In units of 16 bytes: */
    static constexpr int FIRST_AT = 2 * sizeof(Tile) / 16;
    static constexpr int SECOND_AT = FIRST_AT + WARPS * First::SHARED_FOURS;
    static constexpr int END = SECOND_AT + WARPS * Second::SHARED_FOURS;
};

extern __shared__ float4 shared_fours[];

/* ---- streaming ---- */

/* Writes zeros, and reads nothing, if the source does not exist. */
template <int BYTES> __device__ void copy_later(float *to, const float *from, bool exists) {
#if __CUDA_ARCH__ >= 800
    auto address = static_cast<unsigned>(__cvta_generic_to_shared(to));
    if (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(exists ? 16 : 0));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from), "r"(exists ? 4 : 0));
#endif
}

static inline __device__ void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

template <typename P> __device__ void fetch_rows(float *to, const Matrix &matrix, int first) {
    constexpr int ACROSS = P::WIDTH / 4, DOWN = P::THREADS / ACROSS;
    int row = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS * 4;
    int rows_left = column < matrix.width ? matrix.rows - first - row : 0;
    const float *from = &matrix.four(first + row, column).x;
    UNROLLED (int i = 0; i < P::TILE; i += DOWN, from += DOWN * matrix.stride)
        copy_later<16>(to + (row + i) * P::PITCH + column, from, i < rows_left);
}

template <typename P> __device__ void fetch_numbers(float *to, const Matrix &vector, int first) {
    static_assert(P::TILE <= P::THREADS, "a thread fetches one");
    if (int row = threadIdx.x; row < P::TILE)
        copy_later<4>(to + row, vector.data + first + row, first + row < vector.rows);
}

/* The rows from `begin` to `end` of two operands, and for queries their log sums and means too. One tile
 * arrives while the block works on another. */
template <typename P, int A, int B> struct Stream {
    using Tile = typename P::Tile;
    Matrix a, b, log_sums, means;
    int begin, end;

    __device__ Stream(const Heads &heads, int64_t head, int begin_, int end_)
        : a(heads, A, head), b(heads, B, head), log_sums(heads, LOG_SUMS, head), means(heads, MEANS, head),
          begin(begin_), end(end_) {
        fetch(begin, 0);
    }

    static __device__ Tile &tile(int which) {
        return reinterpret_cast<Tile *>(shared_fours)[which];
    }

    __device__ void fetch(int first, int which) const {
        if (first >= end)
            return;
        fetch_rows<P>(tile(which).rows[0], a, first);
        fetch_rows<P>(tile(which).rows[1], b, first);
        if (A == Q) {
            fetch_numbers<P>(tile(which).log_sums, log_sums, first);
            fetch_numbers<P>(tile(which).means, means, first);
        }
    }

    struct Step {
        int first;
        const float *a, *b, *log_sums, *means;
    };

    /* Calls work(step) for the steps that have any row from `least` to before `limit`. */
    template <typename Work> __device__ void each_step(int least, int limit, Work work) const {
#pragma unroll 1
        for (int first = begin, which = 0; first < end; first += P::TILE, which ^= 1) {
            await_copies();
            fetch(first + P::TILE, which ^ 1);
            const Tile &now = tile(which);
#pragma unroll 1
            for (int i = 0; i < P::TILE; i += P::STEP)
                if (first + i + P::STEP > least && first + i < limit)
                    work(Step{first + i, now.rows[0] + i * P::PITCH, now.rows[1] + i * P::PITCH, now.log_sums + i, now.means + i});
        }
    }
};

/* ---- what the passes share ---- */

struct Launch {
    Heads heads;
    float scale, scale_in_base_2;
    unsigned blocks_in_a_head, heads_in_a_band;
};

/* The blocks take a band of heads at a time, whose rows stay in the cache, and in it the longest tasks first. */
template <typename P> struct Task {
    int64_t head;
    int block_row, strip_row; /* the first of each */

    __device__ Task(const Launch &launch, unsigned block, bool last_rows_first) {
        unsigned band_blocks = launch.heads_in_a_band * launch.blocks_in_a_head;
        unsigned first_head = block / band_blocks * launch.heads_in_a_band, index = block % band_blocks;
        unsigned heads = lesser(launch.heads_in_a_band, launch.heads.all_heads - first_head);
        head = first_head + index % heads;
        block_row = (last_rows_first ? launch.blocks_in_a_head - 1 - index / heads : index / heads) * P::BLOCK_ROWS;
        strip_row = block_row + threadIdx.x / WARP * P::ROWS;
    }
};

static inline __device__ float power_of_2(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

/* How many keys the strip's queries see between them. */
template <typename P> __device__ int keys_seen_by_strip(const Heads &heads, int query) {
    return query < heads.queries ? keys_seen_before(&heads, query + P::ROWS) : 0;
}

/* For a strip of queries and a step of keys. */
template <typename P> __device__ void hide_keys(const Heads &heads, typename P::Scores &scores, int query, int key) {
    if (key + P::STEP <= keys_seen_before(&heads, query + 1))
        return;
    UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
        int seen = keys_seen_before(&heads, query + P::row(i) + 1) - key;
        UNROLLED (int j = 0; j < P::OWN_COLUMNS; j++)
            scores(i, j) = P::column(j) < seen ? scores(i, j) : -INFINITY;
    }
}

/* For a strip of keys and a step of queries. Those past the last are zeros, and add nothing. */
template <typename P> __device__ void hide_queries(const Heads &heads, typename P::Scores &scores, int key, int query) {
    if (query >= first_query_to_see(&heads, key + P::ROWS - 1))
        return;
    UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
        int blind = first_query_to_see(&heads, key + P::row(i)) - query;
        UNROLLED (int j = 0; j < P::OWN_COLUMNS; j++)
            scores(i, j) = P::column(j) < blind ? -INFINITY : scores(i, j);
    }
}

/* ---- forward ---- */

/* Sums of weights 2^(score - base). A base moves up to the greatest score only when that has left it far behind,
 * which spares most steps the exchange between lanes and the scaling of the sums. */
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

template <typename P> __device__ void attend(const Launch &launch, unsigned block) {
    const Heads &heads = launch.heads;
    Task<P> task(launch, block, true);
    int query = task.strip_row;
    Stream<P, K, V> keys(heads, task.head, 0, keys_seen_before(&heads, task.block_row + P::BLOCK_ROWS));
    typename P::First q(Matrix(heads, Q, task.head), query, shared_fours + P::FIRST_AT, launch.scale_in_base_2);
    Softmax<P> softmax;
    keys.each_step(0, keys_seen_by_strip<P>(heads, query), [&](auto step) {
        auto scores = P::compare(q, step.a);
        hide_keys<P>(heads, scores, query, step.first);
        softmax.weigh(scores);
        P::gather(softmax.result, scores, step.b);
    });

    Matrix result(heads, ATTENDED, task.head), log_sums(heads, LOG_SUMS, task.head);
    UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
        float total = quad_sum(softmax.total[i]);
        total = total == 0 ? 1 : total;
        P::write(result, query, softmax.result, i, __fdividef(1, total));
        if (log_sums.has(query + P::row(i), 0) && place_in_quad() == 0)
            log_sums.data[query + P::row(i)] = softmax.base[i] + __log2f(total);
    }
}

/* ---- backward ---- */

template <typename P> __device__ float row_product(const Matrix &a, const Matrix &b, int row) {
    float sum = 0;
    UNROLLED (int i = 0; i < P::WIDTH / 16; i++) {
        float4 x = a.four_or_zeros(row, P::four(i)), y = b.four_or_zeros(row, P::four(i));
        sum += x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
    }
    return quad_sum(sum);
}

/* Also leaves the means for the pass over the keys. */
template <typename P, bool FINDS = true>
__device__ void differentiate_queries(const Launch &launch, unsigned block) {
    const Heads &heads = launch.heads;
    Task<P> task(launch, block, true);
    int query = task.strip_row;
    Stream<P, K, V> keys(heads, task.head, 0, keys_seen_before(&heads, task.block_row + P::BLOCK_ROWS));
    Matrix result(heads, ATTENDED, task.head), d_result(heads, D_ATTENDED, task.head);
    float log_sum[P::OWN_ROWS], mean[P::OWN_ROWS];
    UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
        int row = query + P::row(i);
        mean[i] = FINDS ? row_product<P>(result, d_result, row) : row < heads.queries ? keys.means.data[row] : 0;
        log_sum[i] = row < heads.queries ? keys.log_sums.data[row] : 0;
    }
    typename P::First q(Matrix(heads, Q, task.head), query, shared_fours + P::FIRST_AT, launch.scale_in_base_2);
    typename P::Second d(d_result, query, shared_fours + P::SECOND_AT);
    UNROLLED (int i = 0; i < P::OWN_ROWS; i++)
        if (int row = query + P::row(i); FINDS && row < heads.queries && place_in_quad() == 0)
            keys.means.data[row] = mean[i];

    typename P::Rows d_q;
    keys.each_step(0, keys_seen_by_strip<P>(heads, query), [&](auto step) {
        auto scores = P::compare(q, step.a);
        hide_keys<P>(heads, scores, query, step.first);
        auto slopes = P::compare(d, step.b);
        UNROLLED (int i = 0; i < P::OWN_ROWS; i++)
            UNROLLED (int j = 0; j < P::OWN_COLUMNS; j++)
                slopes(i, j) = power_of_2(scores(i, j) - log_sum[i]) * (slopes(i, j) - mean[i]);
        P::gather(d_q, slopes, step.a);
    });
    Matrix gradient(heads, D_Q, task.head);
    UNROLLED (int i = 0; i < P::OWN_ROWS; i++)
        P::write(gradient, query, d_q, i, launch.scale);
}

/* Its scores are the others' transposed, to the bit, so that no weight exceeds 1 however great they are. */
template <typename P>
__device__ void differentiate_keys(const Launch &launch, unsigned block) {
    const Heads &heads = launch.heads;
    Task<P> task(launch, block, false);
    int key = task.strip_row;
    Stream<P, Q, D_ATTENDED> queries(heads, task.head, first_query_to_see(&heads, task.block_row), heads.queries);
    typename P::First k(Matrix(heads, K, task.head), key, shared_fours + P::FIRST_AT);
    typename P::Second v(Matrix(heads, V, task.head), key, shared_fours + P::SECOND_AT);
    typename P::Rows d_k, d_v;
    queries.each_step(first_query_to_see(&heads, key), key < heads.keys ? heads.queries : 0, [&](auto step) {
        auto weights = P::template compare<true>(k, step.a, launch.scale_in_base_2);
        hide_queries<P>(heads, weights, key, step.first);
        auto slopes = P::compare(v, step.b);
        UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
            UNROLLED (int j = 0; j < P::OWN_COLUMNS; j++) {
                weights(i, j) = power_of_2(weights(i, j) - step.log_sums[P::column(j)]);
                slopes(i, j) = weights(i, j) * (slopes(i, j) - step.means[P::column(j)]);
            }
        }
        P::gather(d_v, weights, step.b);
        P::gather(d_k, slopes, step.a);
    });
    Matrix of_keys(heads, D_K, task.head), of_values(heads, D_V, task.head);
    UNROLLED (int i = 0; i < P::OWN_ROWS; i++) {
        P::write(of_keys, key, d_k, i, launch.scale);
        P::write(of_values, key, d_v, i, 1);
    }
}

#endif
