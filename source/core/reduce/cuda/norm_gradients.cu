/* All the gradients of a norm in one pass. A block takes a part of the rows, and its teams of whole
 * warps take those in turn. A thread keeps to its columns, so their sums stay in its registers until the end.
 * A second kernel adds up the blocks' shares. */
#include "core/reduce/cuda/moments.cuh"
#include "core/reduce/cuda/teams.cuh"

constexpr int MOST_THREADS = 512, MOST_WARPS = MOST_THREADS / WARP;

struct NormPlan {
    char *data[BIAS_SUMS + 1];
    int64_t stride[BIAS_SUMS + 1]; /* of the first axis */
    int64_t rows;
    int length, parts;
    int team_size, teams;
    int vectors; /* that get a gradient: the weight, and perhaps the bias */
    XDType dtype, weight_dtype;
    bool centres;
    float epsilon, root_of_epsilon;
    float share; /* 1 / length */
};

/* Sums each of the values over a team. The whole block calls it together. Two calls with the same COUNT need
 * another, or a barrier, between them. */
template <int COUNT>
__device__ void sum_over_team(const NormPlan &plan, int team, Pack<float, COUNT> &values) {
    __shared__ Pack<float, COUNT> of_warp[MOST_WARPS];
    for (int distance = 1; distance < WARP; distance *= 2)
        for (float &value : values.at)
            value += __shfl_xor_sync(WHOLE_WARP, value, distance);
    int warps = plan.team_size / WARP;
    if (warps == 1)
        return;
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = values;
    __syncthreads();
    int span = 2 << (31 - __clz(warps - 1)); /* the next power of two */
    int warp = static_cast<int>(threadIdx.x) & (span - 1);
    values = warp < warps ? of_warp[team * warps + warp] : Pack<float, COUNT>{};
#pragma unroll 1
    for (int distance = 1; distance < span; distance *= 2)
        for (float &value : values.at)
            value += __shfl_xor_sync(WHOLE_WARP, value, distance);
}

/* Whether the weight is f32 beside rows of T that are not. */
template <typename T> __device__ bool is_mixed(const NormPlan &plan) {
    return std::is_same_v<T, Half> && plan.weight_dtype == XM_F32;
}

/* The OWN columns of a thread, as chunks that lie a team apart. WHOLE says that all rows are whole chunks. */
template <typename T, int OWN, bool WHOLE> struct Columns {
    static constexpr int N = IN_A_CHUNK<T>, CHUNKS = OWN / N;
    const NormPlan &plan;
    int member;

    __device__ int column(int i) const {
        return (i / N * plan.team_size + member) * N + i % N;
    }
    __device__ T *address(int operand, int64_t row, int i) const {
        return reinterpret_cast<T *>(plan.data[operand]) + row * plan.stride[operand] + column(i);
    }
    /* Columns from `length` on read as 0, and are not written. */
    __device__ Pack<Chunk, CHUNKS> load(int operand, int64_t row, int length) const {
        return load_chunks<CHUNKS>(address(operand, row, 0), plan.team_size * N, length - column(0), T{0},
                                   WHOLE);
    }
    __device__ void widen(const Pack<Chunk, CHUNKS> &loaded, float *values) const {
#pragma unroll
        for (int i = 0; i < OWN; i++)
            values[i] = widen_chunk<T>(plan.dtype, loaded.at[i / N]).at[i % N];
    }
    __device__ void load_weight(int length, float *values) const {
        if (!is_mixed<T>(plan))
            return widen(load(NORM_WEIGHT, 0, length), values);
        const float *weight = reinterpret_cast<const float *>(plan.data[NORM_WEIGHT]);
#pragma unroll
        for (int i = 0; i < OWN; i += N) {
            Numbers<T> numbers =
                WHOLE && column(i) < length ? load_wide<T>(weight + column(i)) : Numbers<T>{};
            for (int k = 0; k < N; k++)
                values[i + k] = !WHOLE && column(i + k) < length ? weight[column(i + k)] : numbers.at[k];
        }
    }
    __device__ void store(int64_t row, int length, const float *values) const {
#pragma unroll
        for (int i = 0; i < OWN; i += N) {
            Numbers<T> numbers;
            for (int k = 0; k < N; k++)
                numbers.at[k] = values[i + k];
            if (!WHOLE)
                store_numbers(plan.dtype, address(RESULT, row, i), length - column(i), numbers);
            else if (column(i) < length)
                *reinterpret_cast<Chunk *>(address(RESULT, row, i)) = narrow_chunk<T>(plan.dtype, numbers);
        }
    }
    __device__ void expect(int operand, int64_t row) const {
#pragma unroll
        for (int i = 0; i < OWN; i += N)
            if (column(i) < plan.length)
                prefetch(address(operand, row, i));
    }
};

/* ---- rows whose moments are not sound ---- */

/* A row as one warp reads it from memory, so that no other has to wait. */
template <typename T> struct WarpRow {
    const NormPlan &plan;
    int64_t index;

    __device__ float at(int operand, int column) const {
        if (operand == NORM_WEIGHT && is_mixed<T>(plan))
            return reinterpret_cast<const float *>(plan.data[operand])[column];
        return widen(plan.dtype,
                     reinterpret_cast<const T *>(plan.data[operand])[index * plan.stride[operand] + column]);
    }

    template <typename Value, typename Merge, typename Term, typename... Operands>
    __device__ Value fold(Value value, Merge merge, Term term, Operands... operands) const {
#pragma unroll 1
        for (int column = static_cast<int>(threadIdx.x) % WARP; column < plan.length; column += WARP)
            value = merge(value, term(at(SOURCE, column), at(operands, column)...));
#pragma unroll 1
        for (int distance = 1; distance < WARP; distance *= 2)
            value = merge(value, from_lane_across(value, distance));
        return value;
    }
};

/* What the gradients need of a row: its moments, and the means of the slopes and of their products with the
 * standardized numbers. */
struct Survey {
    Moments<float> moments;
    float mean, along;
};

template <typename T> __device__ __noinline__ Survey survey_with_care(const NormPlan &plan, int64_t index) {
    WarpRow<T> row = {plan, index};
    Moments<float> moments;
    moments.survey_with_care(row, plan.share, plan.root_of_epsilon, plan.centres);
    Pair<float> sums = row.fold(
        Pair<float>{0, 0}, Plus(),
        [&](float x, float given, float weight) {
            return Pair<float>{given * weight, given * weight * moments.standardized(x)};
        },
        RESULT_GRADIENT, NORM_WEIGHT);
    return {moments, plan.centres ? sums.first * plan.share : 0, sums.second * plan.share};
}

/* ---- kernels ---- */

/* Adds the teams' sums in their order, and writes them as the block's share. */
template <typename T, int OWN, bool WHOLE>
__device__ void write_share(const NormPlan &plan, Columns<T, OWN, WHOLE> own, const float *sums, int which) {
    __shared__ float of_thread[OWN][MOST_THREADS];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < OWN; i++)
        of_thread[i][threadIdx.x] = sums[i];
    __syncthreads();
    float *share = reinterpret_cast<float *>(plan.data[SHARES_OF_SUMS]) +
                   (plan.vectors * blockIdx.x + which) * plan.length;
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x) / plan.team_size; i < OWN; i += plan.teams) {
        float sum = 0;
        for (int team = 0; team < plan.teams; team++)
            sum += of_thread[i][team * plan.team_size + own.member];
        if (own.column(i) < plan.length)
            share[own.column(i)] = sum;
    }
}

template <typename T, int OWN, bool WHOLE>
static __global__ void __launch_bounds__(MOST_THREADS, 16 / OWN)
    rows_kernel(const __grid_constant__ NormPlan plan) {
    await_earlier_kernels();
    enum { DISTANCES, SQUARES, SLOPES, SLOPES_BY_DISTANCES, SUMS };
    int team = static_cast<int>(threadIdx.x) / plan.team_size;
    Columns<T, OWN, WHOLE> own = {plan, static_cast<int>(threadIdx.x) - team * plan.team_size};
    float of_weight[OWN] = {}, of_bias[OWN] = {};
    int64_t end = plan.rows * (blockIdx.x + 1) / plan.parts;
    for (int64_t first = plan.rows * blockIdx.x / plan.parts; first < end; first += plan.teams) {
        int64_t row = first + team;
        int length = row < end ? plan.length : 0;
        Pack<Chunk, OWN / IN_A_CHUNK<T>> loaded[] = {own.load(SOURCE, row, length),
                                                     own.load(RESULT_GRADIENT, row, length)};
        if (row + plan.teams < end) {
            own.expect(SOURCE, row + plan.teams);
            own.expect(RESULT_GRADIENT, row + plan.teams);
        }
        float x[OWN], given[OWN], slope[OWN];
        own.load_weight(length, slope);
        own.widen(loaded[0], x);
        own.widen(loaded[1], given);

        Pack<float, 1> total = {};
        if (plan.centres) {
            for (int i = 0; i < OWN; i++)
                total.at[0] += x[i];
            sum_over_team(plan, team, total);
        } else {
            __syncthreads();
        }
        Pack<float, SUMS> sums = {};
        for (int i = 0; i < OWN; i++) {
            x[i] = own.column(WHOLE ? i - i % own.N : i) < length ? x[i] - total.at[0] * plan.share : 0;
            slope[i] *= given[i];
            sums.at[DISTANCES] += x[i];
            sums.at[SQUARES] += x[i] * x[i];
            sums.at[SLOPES] += slope[i];
            sums.at[SLOPES_BY_DISTANCES] += slope[i] * x[i];
        }
        sum_over_team(plan, team, sums);
        if (length == 0)
            continue;

        if (!plan.centres)
            sums.at[DISTANCES] = sums.at[SLOPES] = 0;
        float rest = sums.at[DISTANCES] * plan.share; /* what the first mean was off by */
        float variance = sums.at[SQUARES] * plan.share - rest * rest;
        float spread = (variance < 0 ? 0 : variance) + plan.epsilon;
        float scale = rsqrtf(spread), unit = 1;
        float mean = sums.at[SLOPES] * plan.share;
        float along = (sums.at[SLOPES_BY_DISTANCES] * plan.share - mean * rest) * scale;
        if (__any_sync(WHOLE_WARP, !moments_are_sound_f32(rest, spread))) {
            Survey survey = survey_with_care<T>(plan, row);
            unit = survey.moments.unit, rest = survey.moments.rest, scale = survey.moments.scale;
            mean = survey.mean, along = survey.along;
            own.widen(own.load(SOURCE, row, length), x);
            own.widen(own.load(RESULT_GRADIENT, row, length), given);
            own.load_weight(length, slope);
            for (int i = 0; i < OWN; i++) {
                x[i] = x[i] * unit - survey.moments.rough_mean;
                slope[i] *= given[i];
            }
        }
        for (int i = 0; i < OWN; i++) {
            float standardized = (x[i] - rest) * scale;
            of_weight[i] += given[i] * standardized;
            of_bias[i] += given[i];
            slope[i] = (slope[i] - mean - standardized * along) * scale * unit;
        }
        own.store(row, length, slope);
    }
    write_share(plan, own, of_weight, 0);
    if (plan.vectors > 1)
        write_share(plan, own, of_bias, 1);
}

/* A block takes a warp's width of columns, and its warps share the parts. */
static __global__ void __launch_bounds__(MOST_THREADS) shares_kernel(const __grid_constant__ NormPlan plan) {
    await_earlier_kernels();
    __shared__ float of_warp[MOST_WARPS][WARP];
    int warp = static_cast<int>(threadIdx.x) / WARP, lane = static_cast<int>(threadIdx.x) % WARP;
    int column = static_cast<int>(blockIdx.x) * WARP + lane;
    const float *shares =
        reinterpret_cast<const float *>(plan.data[SHARES_OF_SUMS]) + blockIdx.y * plan.length;
    float sum = 0;
    if (column < plan.length)
#pragma unroll 16
        for (int part = warp; part < plan.parts; part += MOST_WARPS)
            sum += shares[plan.vectors * part * plan.length + column];
    of_warp[warp][lane] = sum;
    __syncthreads();
    if (warp > 0 || column >= plan.length)
        return;
    for (int other = 1; other < MOST_WARPS; other++)
        sum += of_warp[other][lane];
    unsigned operand = WEIGHT_SUMS + blockIdx.y;
    store_f32(plan.weight_dtype, plan.data[operand], column * plan.stride[operand], sum);
}

/* The columns that a thread takes. */
constexpr int FEW = 8, MANY = LONGEST_FUSED_ROW / MOST_THREADS;

template <typename T> static auto choose_kernel(bool is_whole, int own) -> void (*)(NormPlan) {
    if (!is_whole)
        return rows_kernel<T, MANY, false>;
    return own == FEW ? rows_kernel<T, FEW, true> : rows_kernel<T, MANY, true>;
}

XStatus cuda_layer_norm_gradients(Queue queue, const KernelCall *call) {
    const Operand &source = call->operand[SOURCE];
    NormPlan plan = {};
    for (size_t i = 0; i < call->operand_count; i++) {
        plan.data[i] = call->operand[i].data;
        plan.stride[i] = call->operand[i].layout.stride[0];
    }
    plan.vectors = static_cast<int>(last_dim(&call->operand[SHARES_OF_SUMS], 2));
    plan.rows = last_dim(&source, 2);
    plan.length = static_cast<int>(last_dim(&source, 1));
    plan.parts = static_cast<int>(last_dim(&call->operand[SHARES_OF_SUMS], 3));
    bool is_whole = true;
    for (int i = 0; i <= NORM_WEIGHT; i++)
        is_whole &= lies_in_packs(call->operand[i], in_a_chunk(source.dtype));
    int own = is_whole && plan.length <= FEW * MOST_THREADS ? FEW : MANY;
    plan.team_size = static_cast<int>(divided_up(plan.length, own * WARP)) * WARP;
    plan.teams = MOST_THREADS / plan.team_size;
    plan.dtype = source.dtype;
    plan.weight_dtype = call->operand[NORM_WEIGHT].dtype;
    plan.centres = call->parameter[NORM_CENTRES] != 0;
    plan.epsilon = static_cast<float>(call->parameter[NORM_EPSILON]);
    plan.root_of_epsilon = static_cast<float>(sqrt(call->parameter[NORM_EPSILON]));
    plan.share = 1 / static_cast<float>(plan.length);

    auto kernel = (source.dtype == XM_F32 ? choose_kernel<float> : choose_kernel<Half>)(is_whole, own);
    TRY(launch_grid(queue, kernel, Grid{plan.parts, 1, plan.teams * plan.team_size}, plan));
    return launch_grid(queue, shares_kernel, Grid{divided_up(plan.length, WARP), plan.vectors, MOST_THREADS},
                       plan);
}
