/* The library's own kernels of linear algebra. */
#include "core/cuda/grid.cuh"
#include "core/linalg/cuda/stacks.h"
#include "core/linalg/chore.h"
#include "core/linalg/fold.h"

constexpr int WARPS = BLOCK / WARP;

static __device__ int warp_lane() {
    return static_cast<int>(threadIdx.x) % WARP;
}

/* Gives every lane the same bits. */
static __device__ double fold_warp(Fold fold, double value) {
    for (int half = WARP / 2; half > 0; half /= 2)
        value = fold_join(fold, value, __shfl_xor_sync(WHOLE_WARP, value, half));
    return value;
}

/* ---- pointer tables ---- */

static __global__ void table_kernel(CALL_PARAMETER, void **tables, int64_t element_bytes) {
    int64_t count = stack_count(&call.operand[0]);
    for (int64_t i = grid_thread(); i < 2 * count; i += grid_threads()) {
        const Operand &stack = call.operand[i / count];
        tables[i] = stack.data + i % count * stack.layout.stride[0] * element_bytes;
    }
}

XStatus fill_pointer_tables(Queue queue, const KernelCall *call, void **tables) {
    return launch(queue, table_kernel, 2 * stack_count(&call->operand[0]), BLOCK, *call, tables,
                  static_cast<int64_t>(xm_dtype_size(call->operand[0].dtype)));
}

/* ---- reflections ---- */

/* Takes scale v v' c from the column c, where v is 0 before `head`, 1 there, and `tail` after it. A lane
 * keeps the same rows for all reflections, so it reads no write but its own. */
template <typename Real>
static __device__ void reflect(Real *column, const Real *tail, Real scale, int64_t head, int64_t rows) {
    int64_t first = head + ((warp_lane() - head) & (WARP - 1));
    Real along = 0;
    for (int64_t row = first; row < rows; row += WARP)
        along += row == head ? column[row] : tail[row] * column[row];
    for (int half = WARP / 2; half > 0; half /= 2)
        along += __shfl_xor_sync(WHOLE_WARP, along, half);
    along *= scale;
    for (int64_t row = first; row < rows; row += WARP)
        column[row] -= row == head ? along : tail[row] * along;
}

/* A warp takes each column. Q is the product of the reflections from the first to the last. */
template <typename Real> static __global__ void reflect_kernel(CALL_PARAMETER, int64_t columns) {
    const Operand &stack = call.operand[0];
    const Operand &q = call.operand[1];
    int64_t rows = stack_rows(&stack);
    int64_t order = stack_order(&q);
    bool transposed = call.parameter[0] != 0;
    for (int64_t column = grid_thread() / WARP; column < columns; column += grid_threads() / WARP) {
        int64_t matrix = column / stack_columns(&stack);
        const Real *tails = reinterpret_cast<const Real *>(q.data) + matrix * q.layout.stride[0];
        const Real *scales = reinterpret_cast<const Real *>(call.operand[2].data) + matrix * order;
        for (int64_t step = 0; step < order; step++) {
            int64_t head = transposed ? step : order - 1 - step;
            reflect(reinterpret_cast<Real *>(stack.data) + column * rows, tails + head * rows, scales[head],
                    head, rows);
        }
    }
}

XStatus reflect_by_warps(Queue queue, const KernelCall *call) {
    int64_t columns = count_over(&call->operand[0].layout, 2);
    auto kernel = call->operand[0].dtype == XM_F32 ? reflect_kernel<float> : reflect_kernel<double>;
    return launch(queue, kernel, columns, WARPS, *call, columns);
}

/* ---- chores and failures ---- */

/* Index is as narrow as the number of places allows, since its divisions are most of the work. */
template <typename Index>
static __global__ void chore_kernel(CALL_PARAMETER, Chore chore, int64_t places, int64_t width) {
    auto rows = static_cast<Index>(last_dim(&call.operand[0], 2));
    for (int64_t place = grid_thread(); place < places; place += grid_threads()) {
        Index line = static_cast<Index>(place) / static_cast<Index>(width);
        chore_at(&call, chore, line / rows, line % rows, place - line * width);
    }
}

XStatus cuda_chore(Queue queue, const KernelCall *call) {
    int64_t width = chore_width(call);
    int64_t places = count_over(&call->operand[0].layout, 2) * width;
    auto kernel = places <= UINT32_MAX ? chore_kernel<uint32_t> : chore_kernel<int64_t>;
    return launch(queue, kernel, places, width == 1 ? BLOCK : 4 * BLOCK, *call, chore_of(call), places,
                  width);
}

/* One block. */
static __global__ void first_failure_kernel(CALL_PARAMETER) {
    __shared__ long long first;
    int64_t count = stack_count(&call.operand[1]);
    if (threadIdx.x == 0)
        first = count;
    __syncthreads();
    int64_t own_first = count;
    for (int64_t matrix = threadIdx.x; matrix < count; matrix += BLOCK)
        own_first = lesser(own_first, has_failed(&call, matrix) ? matrix : count);
    if (own_first < count)
        atomicMin(&first, static_cast<long long>(own_first));
    __syncthreads();
    if (threadIdx.x == 0)
        *reinterpret_cast<int64_t *>(call.operand[0].data) = first;
}

XStatus cuda_first_failure(Queue queue, const KernelCall *call) {
    return launch(queue, first_failure_kernel, 1, 1, *call);
}

/* ---- dot products and norms ---- */

/* A warp takes each stretch. */
static __global__ void fold_kernel(CALL_PARAMETER, Fold fold, int64_t items) {
    for (int64_t item = grid_thread() / WARP; item < items; item += grid_threads() / WARP) {
        double scale = 1;
        if (fold_needs_scale(&call, fold))
            scale = fold_scale(
                fold_warp(FOLD_LARGEST, fold_share(&call, FOLD_LARGEST, 1, item, warp_lane(), WARP)));
        double folded = fold_warp(fold, fold_share(&call, fold, scale, item, warp_lane(), WARP));
        if (warp_lane() == 0)
            fold_finish(&call, fold, scale, item, folded);
    }
}

XStatus cuda_fold_vectors(Queue queue, const KernelCall *call) {
    int64_t items = operand_count(&call->operand[0]);
    Fold fold = static_cast<Fold>(static_cast<int>(call->parameter[0]));
    return launch(queue, fold_kernel, items, WARPS, *call, fold, items);
}
