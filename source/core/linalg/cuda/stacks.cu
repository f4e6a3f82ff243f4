/* The kernels around the libraries' calls. They are short, so they take just what they need and not a whole
 * descriptor, which is slower to launch with. */
#include "core/cuda/warp.cuh"
#include "core/linalg/auxiliary.h"
#include "core/linalg/cuda/matrices.cuh"
#include "core/linalg/cuda/stacks.h"

namespace {

constexpr int WARPS = BLOCK / WARP;

__device__ int warp_lane() {
    return static_cast<int>(threadIdx.x) % WARP;
}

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
    await_earlier_kernels();
    tables.fill();
}

/* ---- Cholesky factors ---- */

constexpr int SIDE = 16;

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
    constexpr int ROWS_AT_ONCE = WARP / SIDE;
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
    await_earlier_kernels();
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
    await_earlier_kernels();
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

constexpr int COPIED_AT_ONCE = 4;

template <typename Real>
__global__ void stage_sides_kernel(Real *sides, Matrices<Real> b, bool is_row_major, Tables tables) {
    await_earlier_kernels();
    tables.fill();
    int size = b.rows * b.columns;
    for (int64_t first = grid_thread(); first < b.count * size; first += COPIED_AT_ONCE * grid_threads()) {
        Real values[COPIED_AT_ONCE];
#pragma unroll
        for (int copy = 0; copy < COPIED_AT_ONCE; copy++) {
            int64_t i = lesser(first + copy * grid_threads(), b.count * size - 1);
            if (is_row_major) {
                values[copy] = b.data[i];
            } else {
                auto within = static_cast<int>(i % size);
                values[copy] = b.at(i / size, within / b.columns, within % b.columns);
            }
        }
#pragma unroll
        for (int copy = 0; copy < COPIED_AT_ONCE; copy++)
            if (first + copy * grid_threads() < b.count * size)
                sides[first + copy * grid_threads()] = values[copy];
    }
}

template <typename Real> XStatus stage_sides_of(Queue queue, const KernelCall *call, void **tables) {
    const Layout &b = call->operand[2].layout;
    return launch(queue, stage_sides_kernel<Real>, operand_count(&call->operand[0]), COPIED_AT_ONCE * BLOCK,
                  reinterpret_cast<Real *>(call->operand[0].data), Matrices<Real>(call->operand[2]),
                  strides_are_row_major(b.rank, b.dim, b.stride), Tables(call, tables));
}

/* ---- least squares: a warp takes each system ---- */

/* Copies a matrix column by column, and returns the largest magnitude that this lane has seen. */
template <typename Real>
__device__ Real copy_by_columns(Real *to, const Matrices<Real> &from, int64_t matrix) {
    Real largest = 0;
    if (from.down == 1) {
        for (int column = 0; column < from.columns; column++)
#pragma unroll 4
            for (int row = warp_lane(); row < from.rows; row += WARP)
                largest = fmax(largest, fabs(to[column * from.rows + row] = from.at(matrix, row, column)));
        return largest;
    }
    for (int top = 0; top < from.rows; top += SIDE)
        for (int left = 0; left < from.columns; left += SIDE)
            turn_tile<Real>(
                [&](int i, int j) {
                    return top + i < from.rows && left + j < from.columns ? from.at(matrix, top + i, left + j)
                                                                          : 0;
                },
                [&](int i, int j, Real value) {
                    largest = fmax(largest, fabs(value));
                    if (left + i < from.columns && top + j < from.rows)
                        to[(left + i) * from.rows + top + j] = value;
                });
    return largest;
}

template <typename Real>
__global__ void stage_systems_kernel(Real *stack, Matrices<Real> a, Matrices<Real> b, Tables tables) {
    await_earlier_kernels();
    tables.fill();
    int size = a.rows * (a.columns + b.columns);
    for (int64_t matrix = grid_thread() / WARP; matrix < a.count; matrix += grid_threads() / WARP) {
        Real *system = stack + matrix * size;
        Real largest = copy_by_columns(system, a, matrix);
        copy_by_columns(system + a.rows * a.columns, b, matrix);
        double scale = safe_scale(largest_of_lanes(largest));
        __syncwarp();
        for (int64_t i = warp_lane(); scale != 1 && i < size; i += WARP)
            system[i] = static_cast<Real>(system[i] * scale);
    }
}

template <typename Real> XStatus stage_systems_of(Queue queue, const KernelCall *call, void **tables) {
    Matrices<Real> a(call->operand[1]);
    Tables both(call, tables);
    both.first[1] = both.first[0] + sizeof(Real) * a.rows * a.columns;
    both.step_bytes[1] = both.step_bytes[0];
    return launch(queue, stage_systems_kernel<Real>, a.count, WARPS,
                  reinterpret_cast<Real *>(call->operand[0].data), a, Matrices<Real>(call->operand[2]), both);
}

/* A lane takes each column of R, and finds what pivot_stands_out would. */
template <typename Real> __device__ bool has_full_rank(const Real *r, int lead, int order, double tolerance) {
    Real least = INFINITY;
    Real largest = 0;
    bool sound = true;
    for (int column = warp_lane(); column < order; column += WARP) {
        Real pivot = fabs(r[column * lead + column]);
        least = fmin(least, pivot);
        largest = fmax(largest, pivot);
#pragma unroll 8
        for (int row = 0; row <= column; row++)
            sound &= pivot > tolerance * fabs(r[column * lead + row]);
    }
    largest = largest_of_lanes(largest);
    return __all_sync(WHOLE_WARP, sound && least > tolerance * largest);
}

template <typename Real>
__global__ void solutions_kernel(Matrices<Real> x, Matrices<Real> stack, int32_t *status, double tolerance) {
    await_earlier_kernels();
    for (int64_t matrix = grid_thread() / WARP; matrix < x.count; matrix += grid_threads() / WARP) {
        bool sound = has_full_rank(&stack.at(matrix, 0, 0), stack.columns, x.rows, tolerance);
        for (int i = warp_lane(); i < x.rows * x.columns; i += WARP)
            x.data[matrix * x.step + i] =
                sound ? stack.at(matrix, x.rows + i % x.columns, i / x.columns) : NAN;
        status[matrix] = sound ? XM_OK : XM_ERR_NUMERIC;
    }
}

template <typename Real> XStatus solutions_of(Queue queue, const KernelCall *call) {
    return launch(queue, solutions_kernel<Real>, stack_count(&call->operand[0]), WARPS,
                  Matrices<Real>(call->operand[0]), Matrices<Real>(call->operand[1]),
                  reinterpret_cast<int32_t *>(call->operand[2].data), call->parameter[0]);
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
    along = sum_of_lanes(along) * scale;
    for (unsigned row = first; row < rows; row += WARP)
        column[row] -= row == head ? along : tail[row] * along;
}

/* Turns a column into the reflector that clears all but its first element, as LAPACK's larfg does, and
 * returns the reflector's scale. */
template <typename Real> __device__ Real make_reflector(Real *column, int length) {
    Real largest = 0;
    for (int row = warp_lane(); row < length; row += WARP)
        largest = fmax(largest, fabs(column[row]));
    double scale = safe_scale(largest_of_lanes(largest));
    double head = column[0] * scale;
    double tail_squares = 0;
    for (int row = 1 + warp_lane(); row < length; row += WARP)
        tail_squares += (column[row] * scale) * (column[row] * scale);
    tail_squares = sum_of_lanes(tail_squares);
    if (tail_squares == 0)
        return 0;
    double pivot = -copysign(sqrt(head * head + tail_squares), head);
    __syncwarp();
    for (int row = warp_lane(); row < length; row += WARP)
        column[row] = static_cast<Real>(row == 0 ? pivot / scale : column[row] * scale / (head - pivot));
    return static_cast<Real>((pivot - head) / pivot);
}

/* A block takes each matrix. Its first warp makes a reflector, and all apply it to the later columns. */
template <typename Real> __global__ void householder_kernel(Matrices<Real> stack, Real *all_scales) {
    await_earlier_kernels();
    int length = stack.columns;
    int order = min(stack.rows, length);
    int warp = static_cast<int>(threadIdx.x) / WARP;
    for (int64_t matrix = blockIdx.x; matrix < stack.count; matrix += gridDim.x) {
        Real *scales = all_scales + matrix * order;
        for (int head = 0; head < order; head++) {
            Real *tail = &stack.at(matrix, head, 0);
            if (warp == 0)
                scales[head] = make_reflector(tail + head, length - head);
            __syncthreads();
            for (int64_t column = head + 1 + warp; column < stack.rows; column += WARPS)
                reflect(tail + (column - head) * length, tail, scales[head], head, length);
            __syncthreads();
        }
    }
}

template <typename Real> XStatus householder_of(Queue queue, const KernelCall *call) {
    return launch(queue, householder_kernel<Real>, stack_count(&call->operand[0]), 1,
                  Matrices<Real>(call->operand[0]), reinterpret_cast<Real *>(call->operand[1].data));
}

/* A warp takes each column. Q is the product of the reflections from the first to the last. */
template <typename Real>
__global__ void reflect_kernel(Matrices<Real> stack, Matrices<Real> q, const Real *scales, bool transposed) {
    await_earlier_kernels();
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

/* ---- auxiliary routines and failures ---- */

/* Index is as narrow as the number of places allows, since its divisions are most of the work. */
template <typename Index> __global__ void auxiliary_kernel(AuxArgs args, int64_t places) {
    await_earlier_kernels();
    auto rows = static_cast<Index>(args.rows);
    for (int64_t place = grid_thread(); place < places; place += grid_threads()) {
        Index line = static_cast<Index>(place) / static_cast<Index>(args.width);
        aux_at(&args, line / rows, line % rows, place - line * args.width);
    }
}

/* One block. */
__global__ void first_failure_kernel(int64_t *result, const int32_t *status, int64_t count) {
    await_earlier_kernels();
    constexpr int AT_ONCE = 48;
    __shared__ long long first;
    if (threadIdx.x == 0)
        first = count;
    __syncthreads();
    int64_t own_first = count;
    for (int64_t start = threadIdx.x; start < count; start += AT_ONCE * BLOCK) {
        int32_t values[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            values[i] = start + i * BLOCK < count ? status[start + i * BLOCK] : XM_OK;
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (values[i] != XM_OK)
                own_first = lesser(own_first, start + i * BLOCK);
    }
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

XStatus stage_systems(Queue queue, const KernelCall *call, void **tables) {
    return FOR_DTYPE(stage_systems_of, queue, call, tables);
}

XStatus cuda_solutions(Queue queue, const KernelCall *call) {
    return FOR_DTYPE(solutions_of, queue, call);
}

XStatus householder_by_blocks(Queue queue, const KernelCall *call) {
    return FOR_DTYPE(householder_of, queue, call);
}

XStatus reflect_by_warps(Queue queue, const KernelCall *call) {
    return FOR_DTYPE(reflect_of, queue, call);
}

XStatus cuda_auxiliary(Queue queue, const KernelCall *call) {
    AuxArgs args = aux_args_of(call);
    int64_t places = args.count * args.rows * args.width;
    auto kernel = places <= UINT32_MAX ? auxiliary_kernel<uint32_t> : auxiliary_kernel<int64_t>;
    return launch(queue, kernel, places, places < MOST_BLOCKS * 16 ? BLOCK : 4 * BLOCK, args, places);
}

XStatus cuda_first_failure(Queue queue, const KernelCall *call) {
    return launch(queue, first_failure_kernel, 1, 1, reinterpret_cast<int64_t *>(call->operand[0].data),
                  reinterpret_cast<const int32_t *>(call->operand[1].data), stack_count(&call->operand[1]));
}
