/* A team of threads takes each matrix, with one thread a row, and goes from left to right by panels of
 * columns. An identity fills the matrix up to whole panels. */
#include "core/linalg/cuda/cholesky.h"

#include "core/form.h"
#include "core/linalg/cuda/matrices.cuh"

namespace {

constexpr int PANEL = 8;
constexpr int64_t SHARED_BYTES = 48 << 10; /* that any GPU gives a block unasked */
constexpr int64_t ENOUGH_BLOCKS = 512;     /* to fill a GPU */

template <typename Real> using Row = Pack<Real, PANEL>;

/* Panels lie one after the other, each from its diagonal down. These are the rows before one of them. */
__host__ __device__ int64_t rows_before(int64_t left, int64_t order) {
    return left / PANEL * (2 * order - left + PANEL) / 2;
}

template <typename Real> struct Triangle {
    Row<Real> *rows;
    int order;

    /* The panel that begins at a column, to be indexed by the matrix's rows. */
    __device__ Row<Real> *panel(int left) const {
        return rows + (static_cast<int>(rows_before(left, order)) - left);
    }
};

/* A row of a panel, less what the finished panels contribute to it. */
template <typename Real> __device__ Row<Real> updated_row(Triangle<Real> triangle, int left, int row) {
    Row<Real> own = triangle.panel(left)[row];
    for (int earlier = 0; earlier < left; earlier += PANEL) {
        const Row<Real> *finished = triangle.panel(earlier);
        Row<Real> factors = finished[row];
#pragma unroll
        for (int j = 0; j < PANEL; j++) {
            Row<Real> others = finished[left + j];
#pragma unroll
            for (int k = 0; k < PANEL; k++)
                own.at[j] -= factors.at[k] * others.at[k];
        }
    }
    return own;
}

/* Each thread factors the square on the diagonal for itself, which is quicker than a barrier for each column.
 * Its own row lies `depth` below the square's top. */
template <typename Real> __device__ void finish_row(Row<Real> &own, const Row<Real> *top, int depth) {
    Row<Real> square[PANEL];
#pragma unroll
    for (int i = 0; i < PANEL; i++)
        square[i] = top[i];
#pragma unroll
    for (int j = 0; j < PANEL; j++) {
        Real pivot = sqrt(square[j].at[j]);
        Real inverse = 1 / pivot;
        own.at[j] = j == depth ? pivot : own.at[j] * inverse;
#pragma unroll
        for (int i = j + 1; i < PANEL; i++) {
            square[i].at[j] *= inverse;
            own.at[i] -= own.at[j] * square[i].at[j];
#pragma unroll
            for (int k = j + 1; k <= i; k++)
                square[i].at[k] -= square[i].at[j] * square[k].at[j];
        }
    }
}

/* An infinity becomes NaN. That spreads to the last pivot, as any pivot does that is not positive. */
template <typename Real>
__device__ void load_triangle(Triangle<Real> triangle, const Matrices<Real> &a, int64_t matrix) {
    int lane = static_cast<int>(threadIdx.x) % PANEL;
    for (int left = 0; left < triangle.order; left += PANEL) {
        int column = left + lane;
        Real values[PANEL];
        auto row_at = [&](int i) {
            return left + (static_cast<int>(threadIdx.x) + i * triangle.order) / PANEL;
        };
#pragma unroll
        for (int i = 0; i < PANEL; i++) {
            int row = row_at(i);
            values[i] = row < a.rows && column <= row ? a.at(matrix, row, column) : row == column;
        }
#pragma unroll
        for (int i = 0; i < PANEL; i++)
            if (row_at(i) < triangle.order)
                triangle.panel(left)[row_at(i)].at[lane] = isinf(values[i]) ? NAN : values[i];
    }
}

/* Whether the factor exists. */
template <typename Real> __device__ bool store_factor(Real *factor, int n, Triangle<Real> triangle) {
    auto at = [&](int row, int column) {
        return triangle.panel(column / PANEL * PANEL)[row].at[column % PANEL];
    };
    bool exists = at(n - 1, n - 1) > 0;
    int column = static_cast<int>(threadIdx.x);
#pragma unroll 4
    for (int row = 0; row < n && column < n; row++)
        factor[row * n + column] = !exists ? NAN : column <= row ? at(row, column) : 0;
    return exists;
}

/* Threads go along x within a team. Teams that are left over repeat the last matrix, and store nothing. */
template <typename Real> __global__ void cholesky_kernel(Real *factors, int32_t *status, Matrices<Real> a) {
    await_earlier_kernels();
    extern __shared__ uint4 shared[];
    int order = static_cast<int>(blockDim.x);
    int row = static_cast<int>(threadIdx.x);
    Triangle<Real> triangle = {
        reinterpret_cast<Row<Real> *>(shared) + threadIdx.y * rows_before(order, order), order};
    int64_t matrix = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
    load_triangle(triangle, a, lesser(matrix, a.count - 1));
    __syncthreads();
    for (int left = 0; left < order; left += PANEL) {
        Row<Real> *panel = triangle.panel(left);
        Row<Real> own;
        if (row >= left)
            panel[row] = own = updated_row(triangle, left, row);
        __syncthreads();
        if (row >= left)
            finish_row(own, panel + left, row - left);
        __syncthreads();
        if (row >= left)
            panel[row] = own;
        __syncthreads();
    }
    if (matrix < a.count)
        status[matrix] =
            store_factor(factors + matrix * a.rows * a.rows, a.rows, triangle) ? XM_OK : XM_ERR_NUMERIC;
}

int64_t padded_order(const Operand &squares) {
    return parts_to_cover(stack_rows(&squares), PANEL) * PANEL;
}

int64_t triangle_bytes(const Operand &squares) {
    int64_t order = padded_order(squares);
    return rows_before(order, order) * PANEL * static_cast<int64_t>(xm_dtype_size(squares.dtype));
}

template <typename Real> XStatus factor(Queue queue, const KernelCall *call) {
    const Operand &factors = call->operand[0];
    int64_t count = stack_count(&factors);
    int64_t order = padded_order(factors);
    int64_t teams = lesser(lesser(BLOCK / order, SHARED_BYTES / triangle_bytes(factors)),
                           parts_to_cover(count, ENOUGH_BLOCKS));
    Grid grid = {parts_to_cover(count, teams), 1,
                 dim3(static_cast<unsigned>(order), static_cast<unsigned>(teams)),
                 static_cast<size_t>(teams * triangle_bytes(factors))};
    return launch_grid(queue, cholesky_kernel<Real>, grid, reinterpret_cast<Real *>(factors.data),
                       reinterpret_cast<int32_t *>(call->operand[2].data), Matrices<Real>(call->operand[1]));
}

} // namespace

bool is_small_cholesky(const KernelCall *call) {
    return call->id == KERNEL_CHOLESKY && triangle_bytes(call->operand[0]) <= SHARED_BYTES;
}

XStatus small_cholesky(Queue queue, const KernelCall *call) {
    return BY_DTYPE(call->operand[0].dtype, factor<float>, factor<double>, queue, call);
}
