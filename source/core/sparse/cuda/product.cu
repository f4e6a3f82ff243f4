/* The product of a sparse factor and a dense one, by chunks of entries as product.h describes. The order of
 * each sum follows from the keys and the shapes, and nothing is added atomically. */
#include "core/cuda/pack.cuh"
#include "core/cuda/warp.cuh"
#include "core/sparse/cuda/search.cuh"
#include "core/sparse/product.h"

namespace {

/* ---- numbers: uint16_t stands for both 16-bit floats, and a pair for a complex number ---- */

template <typename T> using Wide = std::conditional_t<std::is_same_v<T, uint16_t>, float, T>;

template <typename T> __device__ Wide<T> widened(T number, XDType dtype) {
    if constexpr (std::is_same_v<T, uint16_t>)
        return dtype == XM_BF16 ? bf16_to_float(number) : f16_to_float(number);
    else
        return number;
}

template <typename T> __device__ T narrowed(Wide<T> number, XDType dtype) {
    if constexpr (std::is_same_v<T, uint16_t>)
        return dtype == XM_BF16 ? bf16_from_float(number) : f16_from_float(number);
    else
        return number;
}

template <typename W> __device__ W times(W a, W b) {
    if constexpr (std::is_class_v<W>)
        return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
    else
        return a * b;
}

template <typename W> __device__ W from_lane(W number, int lane) {
    if constexpr (std::is_class_v<W>)
        return {from_lane(number.x, lane), from_lane(number.y, lane)};
    else
        return __shfl_sync(WHOLE_WARP, number, lane);
}

/* ---- chunks ---- */

struct Plan {
    Tall tall;
    int64_t chunk_length, chunks;
    int64_t dense_row_stride, dense_column_stride;
    int64_t strips; /* of columns, each of which a team takes */
    int team;       /* its threads */
};

struct Chunk {
    int64_t repeat, begin, end;
    int64_t head_end; /* the keys below it lie in a row that began earlier */
    int64_t carries;  /* the offset of its own */
};

/* One that lies past the last is empty. */
__device__ Chunk chunk_at(const Operand &sparse, const Plan &plan, int64_t repeat, int64_t number) {
    Chunk chunk = {repeat, number * plan.chunk_length};
    chunk.end = repeat < plan.tall.repeats ? lesser(chunk.begin + plan.chunk_length, sparse.entries) : 0;
    if (number > 0)
        chunk.head_end =
            (quotient_by(plan.tall.width, sparse.keys[chunk.begin - 1]) + 1) * plan.tall.width.divisor;
    chunk.carries = (repeat * plan.chunks + number) * CARRIES * plan.tall.columns;
    return chunk;
}

/* Entries are read once, and are not to push the dense factor out of the caches. Those past the last lie in
 * no row. */
__device__ int64_t key_at(const Operand &sparse, int64_t entry) {
    return entry < sparse.entries ? __ldcs(sparse.keys + entry) : INT64_MAX;
}

template <typename T> __device__ T value_at(const Operand &sparse, const Chunk &chunk, int64_t entry) {
    return entry < chunk.end ? __ldcs(reinterpret_cast<const T *>(sparse.data) + entry) : T{};
}

struct Entry {
    int64_t number, key, next_key;
};

/* The offset of the dense row that an entry scales, and where the sum goes once that has been added: to an
 * offset in the result, or to one of these. */
constexpr int64_t TO_HEAD = -1 - HEAD, TO_TAIL = -1 - TAIL, NOWHERE = -1 - CARRIES;

struct alignas(16) Route {
    int64_t from, to;
};

template <bool MAY_BATCH>
__device__ Route route_of(const KernelCall &call, const Plan &plan, const Chunk &chunk, Entry entry) {
    int64_t row = quotient_by(plan.tall.width, entry.key);
    int64_t first_key = row * plan.tall.width.divisor;
    RowOffsets offsets = MAY_BATCH ? row_offsets(&call, &plan.tall, chunk.repeat, row) : RowOffsets{row, 0};
    bool ends_row = entry.next_key - first_key >= plan.tall.width.divisor;
    int64_t to = entry.key < chunk.head_end ? TO_HEAD : ends_row ? offsets.result : TO_TAIL;
    return {offsets.dense + (entry.key - first_key) * plan.dense_row_stride,
            ends_row || entry.number == chunk.end - 1 ? to : NOWHERE};
}

template <typename T, int N>
__device__ void deliver(const KernelCall &call, const Plan &plan, const Chunk &chunk, int64_t to,
                        int64_t column, const Wide<T> (&sums)[N]) {
    if (to < 0) {
        auto *carry = reinterpret_cast<Wide<T> *>(call.operand[3].data) + chunk.carries +
                      (-1 - to) * plan.tall.columns + column;
        for (int i = 0; i < N; i++)
            carry[i] = sums[i];
        return;
    }
    Pack<T, N> pack;
    for (int i = 0; i < N; i++)
        pack.at[i] = narrowed<T>(sums[i], call.operand[0].dtype);
    *reinterpret_cast<Pack<T, N> *>(reinterpret_cast<T *>(call.operand[0].data) + to + column) = pack;
}

constexpr int UNDER_WAY = 4; /* loads of the dense factor, in each thread */

/* ---- one matrix by one column: a warp takes a chunk, and each lane an entry. Batches would cost it half its
 * threads in registers ---- */

/* The sum of a lane's term and those before it, back to the lane after the last that ends a row. */
template <typename W> __device__ W sum_within_row(W term, unsigned ends, int lane) {
    int first = WARP - __clz(ends & ((1U << lane) - 1));
    for (int distance = 1; distance < WARP; distance *= 2) {
        W earlier = from_lane(term, lane - distance);
        if (lane - distance >= first)
            term = plus(earlier, term);
    }
    return term;
}

template <typename T> __global__ void column_kernel(CALL_PARAMETER, const __grid_constant__ Plan plan) {
    await_earlier_kernels();
    using W = Wide<T>;
    const KernelCall &call = descriptor;
    const Operand &sparse = call.operand[1];
    const T *dense = reinterpret_cast<const T *>(call.operand[2].data);
    int lane = threadIdx.x % WARP;
    int64_t task = grid_thread() / WARP;
    Chunk chunk = chunk_at(sparse, plan, task / plan.chunks, task % plan.chunks);
    W open = {};            /* the sum of a row that has not ended, */
    bool is_spread = false; /* which each lane has a part of, or else lane 0 all */
    for (int64_t first = chunk.begin; first < chunk.end; first += UNDER_WAY * WARP) {
        int64_t keys[UNDER_WAY + 1];
        int64_t to[UNDER_WAY];
        T values[UNDER_WAY];
        T factors[UNDER_WAY];
#pragma unroll
        for (int i = 0; i < UNDER_WAY; i++) {
            keys[i] = key_at(sparse, first + i * WARP + lane);
            values[i] = value_at<T>(sparse, chunk, first + i * WARP + lane);
        }
        keys[UNDER_WAY] = key_at(sparse, first + UNDER_WAY * WARP);
#pragma unroll
        for (int i = 0; i < UNDER_WAY; i++) {
            Entry entry = {first + i * WARP + lane, keys[i],
                           from_lane(lane == 0 ? keys[i + 1] : keys[i], lane + 1)};
            Route route =
                entry.number < chunk.end ? route_of<false>(call, plan, chunk, entry) : Route{0, NOWHERE};
            to[i] = route.to;
            factors[i] = entry.number < chunk.end ? dense[route.from] : T{};
        }
#pragma unroll
        for (int i = 0; i < UNDER_WAY; i++) {
            W term = times(widened(values[i], sparse.dtype), widened(factors[i], sparse.dtype));
            unsigned ends = __ballot_sync(WHOLE_WARP, to[i] != NOWHERE);
            if (ends == 0) {
                open = plus(open, term);
                is_spread = true;
                continue;
            }
            if (is_spread)
                open = sum_of_lanes(open);
            W sums[] = {sum_within_row(lane == 0 ? plus(open, term) : term, ends, lane)};
            if (to[i] != NOWHERE)
                deliver<T>(call, plan, chunk, to[i], 0, sums);
            W last = from_lane(sums[0], WARP - 1);
            open = lane == 0 && ends >> (WARP - 1) == 0 ? last : W{};
            is_spread = false;
        }
    }
}

/* ---- the same for a small matrix, which three launches would take longer than: a warp takes a row, and its
 * block helps with a long one ---- */

bool is_small(const Tall &tall, int64_t entries) {
    constexpr int64_t LONGEST_SIDE = 1 << 13, MOST_ENTRIES = 1 << 20;
    return tall.height <= LONGEST_SIDE &&
           entries <= (tall.width.divisor <= LONGEST_SIDE ? MOST_ENTRIES : LONGEST_SIDE);
}

/* A thread's share of a row's terms: every `step`-th from an entry on, up to `end`. */
template <typename T>
__device__ Wide<T> sum_of_share(const KernelCall &call, int64_t row, int64_t entry, int64_t end, int step) {
    const Operand &sparse = call.operand[1];
    const T *dense = reinterpret_cast<const T *>(call.operand[2].data);
    int64_t width = last_dim(&sparse, 1);
    Chunk all = {0, 0, sparse.entries};
    Wide<T> sum = {};
    for (bool goes_on = true; goes_on && entry < end; entry += UNDER_WAY * step) {
        int64_t columns[UNDER_WAY];
        T values[UNDER_WAY];
        T factors[UNDER_WAY];
#pragma unroll
        for (int i = 0; i < UNDER_WAY; i++) {
            columns[i] = key_at(sparse, entry + i * step) - row * width;
            values[i] = value_at<T>(sparse, all, entry + i * step);
        }
#pragma unroll
        for (int i = 0; i < UNDER_WAY; i++)
            factors[i] = columns[i] < width ? dense[columns[i] * last_stride(&call.operand[2], 2)] : T{};
#pragma unroll
        for (int i = 0; i < UNDER_WAY; i++)
            if (columns[i] < width)
                sum = plus(sum, times(widened(values[i], sparse.dtype), widened(factors[i], sparse.dtype)));
        goes_on = columns[UNDER_WAY - 1] < width;
    }
    return sum;
}

template <typename T> __global__ void row_kernel(CALL_PARAMETER_OF(3)) {
    await_earlier_kernels();
    constexpr int WARPS = BLOCK / WARP;
    constexpr int UNHELPED = 4 * UNDER_WAY * WARP; /* entries */
    __shared__ int64_t rests[WARPS];               /* where each row goes on after those, or 0 */
    __shared__ Wide<T> shares[WARPS][WARPS];
    const KernelCall &call = descriptor;
    const Operand &sparse = call.operand[1];
    int lane = threadIdx.x % WARP;
    int warp = threadIdx.x / WARP;
    int64_t width = last_dim(&sparse, 1);
    int64_t row = lesser(grid_thread() / WARP, last_dim(&sparse, 2) - 1);
    int64_t begin = search_together(rising_keys(&sparse), row * width);
    bool is_long = key_at(sparse, begin + UNHELPED) - row * width < width;
    Wide<T> sum = sum_of_share<T>(call, row, begin + lane, begin + UNHELPED, WARP);
    if (lane == 0)
        rests[warp] = is_long && row == grid_thread() / WARP ? begin + UNHELPED : 0;
    if (__syncthreads_or(is_long)) {
        for (int owner = 0; owner < WARPS; owner++) {
            int64_t end = rests[owner] > 0 ? sparse.entries : 0;
            shares[owner][warp] = sum_of_lanes(
                sum_of_share<T>(call, blockIdx.x * WARPS + owner, rests[owner] + threadIdx.x, end, BLOCK));
        }
        __syncthreads();
        if (lane < WARPS)
            sum = plus(sum, shares[warp][lane]);
    }
    sum = sum_of_lanes(sum);
    if (lane == 0 && row == grid_thread() / WARP)
        reinterpret_cast<T *>(call.operand[0].data)[row] = narrowed<T>(sum, sparse.dtype);
}

/* ---- all else: a team takes a chunk and a strip, and each of its threads N columns ---- */

__device__ Entry entry_at(const Operand &sparse, int64_t number) {
    return {number, key_at(sparse, number), key_at(sparse, number + 1)};
}

/* Each thread works out the route of one entry for its whole team. */
template <typename T, int N> __global__ void strip_kernel(CALL_PARAMETER, const __grid_constant__ Plan plan) {
    await_earlier_kernels();
    using W = Wide<T>;
    __shared__ Route routes[BLOCK];
    __shared__ W values[BLOCK];
    const KernelCall &call = descriptor;
    const Operand &sparse = call.operand[1];
    int lane = threadIdx.x & (plan.team - 1);
    int leader = threadIdx.x - lane;
    int64_t task = grid_thread() / plan.team;
    int64_t strip = task / plan.chunks;
    Chunk chunk = chunk_at(sparse, plan, strip / plan.strips, task % plan.chunks);
    int64_t column = (strip % plan.strips * plan.team + lane) * N;
    const T *dense = reinterpret_cast<const T *>(call.operand[2].data) + column * plan.dense_column_stride;
    W sums[N] = {};
    Entry entry = entry_at(sparse, chunk.begin + lane);
    T value = value_at<T>(sparse, chunk, entry.number);
    for (int64_t first = chunk.begin; first < chunk.begin + plan.chunk_length; first += plan.team) {
        __syncwarp();
        if (entry.number < chunk.end)
            routes[threadIdx.x] = route_of<true>(call, plan, chunk, entry);
        values[threadIdx.x] = widened(value, sparse.dtype);
        __syncwarp();
        entry = entry_at(sparse, entry.number + plan.team);
        value = value_at<T>(sparse, chunk, entry.number);
        bool has_work = column < plan.tall.columns && first < chunk.end;
        int end = leader + (has_work ? static_cast<int>(lesser(chunk.end - first, plan.team)) : 0);
        for (int next = leader; next < end; next += UNDER_WAY) {
            Pack<T, N> terms[UNDER_WAY];
#pragma unroll
            for (int i = 0; i < UNDER_WAY; i++)
                terms[i] = *reinterpret_cast<const Pack<T, N> *>(dense + routes[min(next + i, end - 1)].from);
#pragma unroll
            for (int i = 0; i < UNDER_WAY && next + i < end; i++) {
                for (int j = 0; j < N; j++)
                    sums[j] = plus(sums[j], times(values[next + i], widened(terms[i].at[j], sparse.dtype)));
                if (routes[next + i].to == NOWHERE)
                    continue;
                deliver<T>(call, plan, chunk, routes[next + i].to, column, sums);
                for (W &sum : sums)
                    sum = {};
            }
        }
    }
}

/* ---- the rows that span chunks: a thread for each N columns of the chunk in which one begins ---- */

template <typename T, int N>
__global__ void carries_kernel(CALL_PARAMETER, const __grid_constant__ Plan plan) {
    await_earlier_kernels();
    using Sums = Pack<Wide<T>, N>;
    const KernelCall &call = descriptor;
    const Operand &sparse = call.operand[1];
    int64_t packs = plan.tall.columns / N;
    int64_t task = grid_thread() / packs;
    int64_t number = task % plan.chunks;
    Chunk chunk = chunk_at(sparse, plan, task / plan.chunks, number);
    if (chunk.end == 0 || chunk.end == sparse.entries || sparse.keys[chunk.end - 1] < chunk.head_end)
        return;
    int64_t row = quotient_by(plan.tall.width, sparse.keys[chunk.end - 1]);
    Rising first_keys = {sparse.keys, XM_I64, plan.chunk_length, plan.chunks};
    int64_t spanned = search_near(first_keys, number + 1, (row + 1) * plan.tall.width.divisor) - number;
    if (spanned == 1)
        return;
    int64_t pack = grid_thread() % packs;
    const auto *carries = reinterpret_cast<const Sums *>(call.operand[3].data) + chunk.carries / N + pack;
    Sums sums = carries[TAIL * packs];
#pragma unroll 8
    for (int64_t later = 1; later < spanned; later++) {
        Sums terms = carries[(later * CARRIES + HEAD) * packs];
        for (int i = 0; i < N; i++)
            sums.at[i] = plus(sums.at[i], terms.at[i]);
    }
    deliver<T>(call, plan, chunk, row_offsets(&call, &plan.tall, chunk.repeat, row).result, pack * N,
               sums.at);
}

/* For the rows without entries. A column is so short that the gap after a memset would count. */
template <typename T> __global__ void clear_kernel(T *column, int64_t count) {
    await_earlier_kernels();
    for (int64_t i = grid_thread(); i < count; i += grid_threads())
        column[i] = T{};
}

template <typename T> XStatus clear(Queue queue, const Operand &result) {
    int64_t count = operand_count(&result);
    return last_dim(&result, 1) == 1
               ? launch(queue, clear_kernel<T>, count, 8 * BLOCK, reinterpret_cast<T *>(result.data), count)
               : queue.device->backend->fill(queue, result.data, 0, static_cast<size_t>(count) * sizeof(T));
}

template <typename T> XStatus multiply(Queue queue, const KernelCall *call) {
    constexpr int PACKED = 16 / sizeof(T);
    constexpr int LEAST_TEAM = 8;
    const Operand &result = call->operand[0];
    const Operand &dense = call->operand[2];
    Plan plan = {tall_of(call)};
    plan.chunk_length = chunk_length(&plan.tall, call->operand[1].entries);
    plan.chunks = parts_to_cover(call->operand[1].entries, plan.chunk_length);
    plan.dense_row_stride = last_stride(&dense, 2);
    plan.dense_column_stride = last_stride(&dense, 1);
    bool packs = lies_in_packs(result, PACKED) && lies_in_packs(dense, PACKED);
    int64_t threads = plan.tall.columns / (packs ? PACKED : 1);
    bool is_column = operand_count(&result) == plan.tall.height;
    if (is_column && is_small(plan.tall, call->operand[1].entries))
        return launch_grid(queue, row_kernel<T>, {parts_to_cover(plan.tall.height, BLOCK / WARP), 1}, *call);
    for (plan.team = is_column ? WARP : LEAST_TEAM; plan.team < lesser(threads, WARP);)
        plan.team *= 2;
    plan.strips = parts_to_cover(threads, plan.team);

    auto kernel = is_column ? column_kernel<T> : packs ? strip_kernel<T, PACKED> : strip_kernel<T, 1>;
    int64_t chunks = plan.tall.repeats * plan.chunks;
    TRY(clear<T>(queue, result));
    TRY(launch_grid(queue, kernel, {parts_to_cover(chunks * plan.strips * plan.team, BLOCK), 1}, *call,
                    plan));
    return launch_grid(queue, packs ? carries_kernel<T, PACKED> : carries_kernel<T, 1>,
                       {parts_to_cover(chunks * threads, BLOCK), 1}, *call, plan);
}

} // namespace

XStatus cuda_sparse_product(Queue queue, const KernelCall *call) {
    switch (call->operand[0].dtype) {
    case XM_F32:
        return multiply<float>(queue, call);
    case XM_F64:
        return multiply<double>(queue, call);
    case XM_C64:
        return multiply<float2>(queue, call);
    case XM_C128:
        return multiply<double2>(queue, call);
    default:
        return multiply<uint16_t>(queue, call);
    }
}
