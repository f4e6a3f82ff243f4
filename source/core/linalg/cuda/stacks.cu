/* The kernels around the libraries' calls. They are short, so they take just what they need and not a whole
 * descriptor, which is slower to launch with. */
#include "core/cuda/pack.cuh"
#include "core/linalg/chore.h"
#include "core/linalg/cuda/stacks.h"

namespace {

constexpr int WARPS = BLOCK / WARP;

__device__ int warp_lane() {
    return static_cast<int>(threadIdx.x) % WARP;
}

/* An operand [count, rows, columns]. */
template <typename Real> struct Matrices {
    Real *data;
    int64_t count, step, down, across;
    int rows, columns;

    explicit Matrices(const Operand &operand)
        : data(reinterpret_cast<Real *>(operand.data)), count(stack_count(&operand)),
          step(last_stride(&operand, 3)), down(last_stride(&operand, 2)), across(last_stride(&operand, 1)),
          rows(static_cast<int>(last_dim(&operand, 2))), columns(static_cast<int>(last_dim(&operand, 1))) {}

    __device__ Real &at(int64_t matrix, int row, int column) const {
        return data[matrix * step + row * down + column * across];
    }
};

/* ---- pointer tables ---- */

struct Tables {
    void **entries;
    int64_t count;
    char *first[2];
    int64_t step_bytes[2];

    Tables(const KernelCall *call, void **tables)
        : entries(tables), count(tables ? stack_count(&call->operand[0]) : 0) {
        for (int i = 0; i < 2; i++) {
            first[i] = call->operand[i].data;
            step_bytes[i] = static_cast<char *>(stack_at(&call->operand[i], 1)) - first[i];
        }
    }

    /* The whole grid calls it. */
    __device__ void fill() const {
        for (int64_t i = grid_thread(); i < count; i += grid_threads()) {
            entries[i] = first[0] + i * step_bytes[0];
            entries[count + i] = first[1] + i * step_bytes[1];
        }
    }
};

__global__ void table_kernel(Tables tables) {
    tables.fill();
}

/* ---- Cholesky factors ---- */

constexpr int SIDE = 16;
constexpr int ROWS_AT_ONCE = WARP / SIDE;

/* A warp's square part of a matrix, on or below the diagonal. */
struct Tile {
    int64_t matrix;
    int top, left;
};

__host__ __device__ int tiles_along(int order) {
    return (order - 1) / SIDE + 1;
}

template <typename Work> __device__ void for_lower_tiles(int64_t count, int order, Work work) {
    int along = tiles_along(order);
    for (int64_t item = grid_thread() / WARP; item < count * along * along; item += grid_threads() / WARP) {
        int within = static_cast<int>(item % (along * along));
        if (within / along >= within % along)
            work(Tile{item / (along * along), within / along * SIDE, within % along * SIDE});
    }
}

/* Calls write(i, j, read(j, i)) for all places of a tile, with neighbouring lanes on neighbouring second
 * indices both times. All is read before anything is written. */
template <typename Real, typename Read, typename Write> __device__ void turn_tile(Read read, Write write) {
    __shared__ Real buffers[WARPS][SIDE][SIDE + 1];
    auto &buffer = buffers[threadIdx.x / WARP];
    int first = warp_lane() / SIDE;
    int j = warp_lane() % SIDE;
    Real values[SIDE / ROWS_AT_ONCE];
#pragma unroll
    for (int i = 0; i < SIDE; i += ROWS_AT_ONCE)
        values[i / ROWS_AT_ONCE] = read(first + i, j);
#pragma unroll
    for (int i = 0; i < SIDE; i += ROWS_AT_ONCE)
        buffer[first + i][j] = values[i / ROWS_AT_ONCE];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < SIDE; i += ROWS_AT_ONCE)
        write(first + i, j, buffer[j][first + i]);
    __syncwarp();
}

/* An infinity becomes NaN, which spreads to the last pivot. So that one tells whether a factor is finite. */
template <typename Real>
__global__ void stage_triangles_kernel(Real *factors, Matrices<Real> a, Tables tables) {
    tables.fill();
    int n = a.rows;
    for_lower_tiles(a.count, n, [&](Tile tile) {
        Real *turned = factors + tile.matrix * n * n + tile.left * n + tile.top;
        turn_tile<Real>(
            [&](int i, int j) {
                bool is_lower = tile.top + i < n && tile.left + j <= tile.top + i;
                return is_lower ? a.at(tile.matrix, tile.top + i, tile.left + j) : 0;
            },
            [&](int i, int j, Real value) {
                if (tile.left + i < n && tile.top + j < n)
                    turned[i * n + j] = isinf(value) ? NAN : value;
            });
    });
}

/* A warp may see a matrix's status and last pivot before or after another has rewritten them, and judges
 * alike either way. */
template <typename Real>
__global__ void finish_factors_kernel(Real *factors, int32_t *status, int64_t count, int n) {
    for_lower_tiles(count, n, [&](Tile tile) {
        Real *factor = factors + tile.matrix * n * n;
        Real *lower = factor + tile.top * n + tile.left;
        Real *turned = factor + tile.left * n + tile.top;
        bool failed = (status[tile.matrix] != 0) | !(factor[n * n - 1] > 0);
        turn_tile<Real>(
            [&](int i, int j) {
                return tile.top + j < n && tile.left + i <= tile.top + j ? turned[i * n + j] : 0;
            },
            [&](int i, int j, Real value) {
                if (tile.top + i < n && tile.left + j < n)
                    lower[i * n + j] = failed ? NAN : value;
                if (tile.top != tile.left && tile.top + j < n)
                    turned[i * n + j] = failed ? NAN : 0;
            });
        if (failed)
            status[tile.matrix] = XM_ERR_NUMERIC;
    });
}

int64_t tile_count(const Operand &squares) {
    int64_t along = tiles_along(stack_rows(&squares));
    return stack_count(&squares) * along * along;
}

template <typename Real> XStatus stage_triangles_of(Queue queue, const KernelCall *call, void **tables) {
    return launch(queue, stage_triangles_kernel<Real>, tile_count(call->operand[0]), WARPS,
                  reinterpret_cast<Real *>(call->operand[0].data), Matrices<Real>(call->operand[1]),
                  Tables(call, tables));
}

template <typename Real> XStatus finish_factors_of(Queue queue, const KernelCall *call) {
    const Operand &factors = call->operand[0];
    return launch(queue, finish_factors_kernel<Real>, tile_count(factors), WARPS,
                  reinterpret_cast<Real *>(factors.data), reinterpret_cast<int32_t *>(call->operand[2].data),
                  stack_count(&factors), stack_rows(&factors));
}

template <typename Real> __global__ void stage_sides_kernel(Real *sides, Matrices<Real> b, Tables tables) {
    tables.fill();
    int size = b.rows * b.columns;
    for (int64_t i = grid_thread(); i < b.count * size; i += grid_threads()) {
        auto within = static_cast<int>(i % size);
        sides[i] = b.at(i / size, within / b.columns, within % b.columns);
    }
}

template <typename Real> XStatus stage_sides_of(Queue queue, const KernelCall *call, void **tables) {
    return launch(queue, stage_sides_kernel<Real>, operand_count(&call->operand[0]), BLOCK,
                  reinterpret_cast<Real *>(call->operand[0].data), Matrices<Real>(call->operand[2]),
                  Tables(call, tables));
}

/* ---- reflections ---- */

/* Takes scale v v' c from the column c, where v is 0 before `head`, 1 there, and `tail` after it. A lane
 * keeps the same rows for all reflections, so it reads no write but its own. */
template <typename Real>
__device__ void reflect(Real *column, const Real *tail, Real scale, int head, int rows) {
    unsigned first = head + ((warp_lane() - head) & (WARP - 1));
    Real along = 0;
    for (unsigned row = first; row < rows; row += WARP)
        along += row == head ? column[row] : tail[row] * column[row];
    for (int half = WARP / 2; half > 0; half /= 2)
        along += __shfl_xor_sync(WHOLE_WARP, along, half);
    along *= scale;
    for (unsigned row = first; row < rows; row += WARP)
        column[row] -= row == head ? along : tail[row] * along;
}

/* A warp takes each column. Q is the product of the reflections from the first to the last. */
template <typename Real>
__global__ void reflect_kernel(Matrices<Real> stack, Matrices<Real> q, const Real *scales, bool transposed) {
    int length = stack.columns;
    int order = min(q.rows, length);
    for (int64_t item = grid_thread() / WARP; item < stack.count * stack.rows;
         item += grid_threads() / WARP) {
        int64_t matrix = item / stack.rows;
        for (int step = 0; step < order; step++) {
            int head = transposed ? step : order - 1 - step;
            reflect(stack.data + item * length, &q.at(matrix, head, 0), scales[matrix * order + head], head,
                    length);
        }
    }
}

template <typename Real> XStatus reflect_of(Queue queue, const KernelCall *call) {
    return launch(queue, reflect_kernel<Real>, count_over(&call->operand[0].layout, 2), WARPS,
                  Matrices<Real>(call->operand[0]), Matrices<Real>(call->operand[1]),
                  reinterpret_cast<const Real *>(call->operand[2].data), call->parameter[0] != 0);
}

/* ---- chores and failures ---- */

/* Index is as narrow as the number of places allows, since its divisions are most of the work. */
template <typename Index> __global__ void chore_kernel(Chore chore, int64_t places) {
    auto rows = static_cast<Index>(chore.rows);
    for (int64_t place = grid_thread(); place < places; place += grid_threads()) {
        Index line = static_cast<Index>(place) / static_cast<Index>(chore.width);
        chore_at(&chore, line / rows, line % rows, place - line * chore.width);
    }
}

/* CHORE_JUDGE_FINITE reads all and seldom writes, so it gains from many loads at once and no division. */
constexpr int JUDGED_AT_ONCE = 8;

template <typename Real> __global__ void judge_finite_kernel(Chore chore, int64_t places) {
    const auto *reals = static_cast<const Real *>(chore.matrices.data);
    for (int64_t first = int64_t{blockIdx.x} * JUDGED_AT_ONCE * BLOCK + threadIdx.x; first < places;
         first += JUDGED_AT_ONCE * grid_threads()) {
        unsigned faults = 0;
#pragma unroll
        for (int i = 0; i < JUDGED_AT_ONCE; i++)
            faults |= !isfinite(reals[lesser(first + i * BLOCK, places - 1)]) << i;
        for (; faults != 0; faults &= faults - 1)
            mark_failed(&chore, lesser(first + (__ffs(faults) - 1) * BLOCK, places - 1) /
                                    (chore.rows * chore.columns));
    }
}

/* One block. */
__global__ void first_failure_kernel(int64_t *result, const int32_t *status, int64_t count) {
    __shared__ long long first;
    if (threadIdx.x == 0)
        first = count;
    __syncthreads();
    int64_t own_first = count;
#pragma unroll 20
    for (int64_t matrix = threadIdx.x; matrix < count; matrix += BLOCK)
        own_first = lesser(own_first, status[matrix] != XM_OK ? matrix : count);
    if (own_first < count)
        atomicMin(&first, static_cast<long long>(own_first));
    __syncthreads();
    if (threadIdx.x == 0)
        *result = first;
}

} // namespace

#define FOR_DTYPE(function, ...) \
    BY_DTYPE(call->operand[0].dtype, function<float>, function<double>, __VA_ARGS__)

XStatus fill_tables(Queue queue, const KernelCall *call, void **tables) {
    return tables ? launch(queue, table_kernel, stack_count(&call->operand[0]), BLOCK, Tables(call, tables))
                  : XM_OK;
}

XStatus stage_triangles(Queue queue, const KernelCall *call, void **tables) {
    return FOR_DTYPE(stage_triangles_of, queue, call, tables);
}

XStatus finish_factors(Queue queue, const KernelCall *call) {
    return FOR_DTYPE(finish_factors_of, queue, call);
}

XStatus stage_sides(Queue queue, const KernelCall *call, void **tables) {
    return FOR_DTYPE(stage_sides_of, queue, call, tables);
}

XStatus reflect_by_warps(Queue queue, const KernelCall *call) {
    return FOR_DTYPE(reflect_of, queue, call);
}

XStatus cuda_chore(Queue queue, const KernelCall *call) {
    Chore chore = chore_of(call);
    int64_t places = chore.count * chore.rows * chore.width;
    if (chore.id == CHORE_JUDGE_FINITE)
        return launch(
            queue, chore.matrices.dtype == XM_F32 ? judge_finite_kernel<float> : judge_finite_kernel<double>,
            places, JUDGED_AT_ONCE * BLOCK, chore, places);
    auto kernel = places <= UINT32_MAX ? chore_kernel<uint32_t> : chore_kernel<int64_t>;
    return launch(queue, kernel, places, places < MOST_BLOCKS * 16 ? BLOCK : 4 * BLOCK, chore, places);
}

XStatus cuda_first_failure(Queue queue, const KernelCall *call) {
    return launch(queue, first_failure_kernel, 1, 1, reinterpret_cast<int64_t *>(call->operand[0].data),
                  reinterpret_cast<const int32_t *>(call->operand[1].data), stack_count(&call->operand[1]));
}
