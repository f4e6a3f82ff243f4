/* Products with sparse factors. Every sum takes its terms in the order of the entries, without atomics. */
#include "core/cuda/grid.cuh"
#include "core/sparse/product.h"

/* ---- sparse by dense ---- */

template <typename Wide> struct RealSum {
    Wide value = 0;

    __device__ void add_product(const Operand &a, int64_t i, const Operand &b, int64_t j) {
        value += load<Wide>(a, i) * load<Wide>(b, j);
    }

    __device__ void store_to(const Operand &result, int64_t offset) const {
        store(result, offset, value);
    }
};

template <typename Wide> struct ComplexSum {
    Wide real = 0, imaginary = 0;

    __device__ void add_product(const Operand &a, int64_t i, const Operand &b, int64_t j) {
        const Wide *x = reinterpret_cast<const Wide *>(a.data) + 2 * i;
        const Wide *y = reinterpret_cast<const Wide *>(b.data) + 2 * j;
        real += x[0] * y[0] - x[1] * y[1];
        imaginary += x[0] * y[1] + x[1] * y[0];
    }

    __device__ void store_to(const Operand &result, int64_t offset) const {
        store(result, 2 * offset, real);
        store(result, 2 * offset + 1, imaginary);
    }
};

template <typename Sum>
static __device__ void make_element(const KernelCall &call, EntryRow left, int64_t dense_column, int64_t at) {
    const Operand &sparse = call.operand[1];
    const Operand &dense = call.operand[2];
    Sum sum;
    for (int64_t entry = left.begin; entry < left.end; entry++)
        sum.add_product(sparse, entry, dense,
                        dense_column + (sparse.keys[entry] - left.first_key) * last_stride(&dense, 2));
    sum.store_to(call.operand[0], at);
}

/* A thread makes each element of the result, from the entries in its row of the sparse factor. */
static __global__ void product_kernel(CALL_PARAMETER, int64_t count) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    const Operand &result = call.operand[0];
    const Operand &dense = call.operand[2];
    for (int64_t i = grid_thread(); i < count; i += grid_threads()) {
        int64_t row = i / last_dim(&result, 1);
        int64_t column = i % last_dim(&result, 1);
        EntryRow left = left_row(&call, row);
        int64_t dense_column =
            offset_over(&dense.layout, result.layout.rank - 2, row / last_dim(&result, 2)) +
            column * last_stride(&dense, 1);
        int64_t at = operand_offset(&result, i);
        if (result.dtype == XM_F64)
            make_element<RealSum<double>>(call, left, dense_column, at);
        else if (result.dtype == XM_C64)
            make_element<ComplexSum<float>>(call, left, dense_column, at);
        else if (result.dtype == XM_C128)
            make_element<ComplexSum<double>>(call, left, dense_column, at);
        else
            make_element<RealSum<float>>(call, left, dense_column, at);
    }
}

XStatus cuda_sparse_product(Queue queue, const KernelCall *call) {
    int64_t count = operand_count(&call->operand[0]);
    return launch(queue, product_kernel, count, BLOCK, *call, count);
}

/* ---- sparse by sparse ---- */

/* A warp makes each row. Its lanes look up a row of the right factor each, and then add those rows one after
 * another, all together. */
static __global__ void entry_product_kernel(CALL_PARAMETER, int64_t rows) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    int lane = threadIdx.x % WARP;
    for (int64_t row = grid_thread() / WARP; row < rows; row += grid_threads() / WARP) {
        EntryRow left = left_row(&call, row);
        for (int64_t first = left.begin; first < left.end; first += WARP) {
            EntryRow own = {0, 0, 0};
            if (first + lane < left.end)
                own = right_row(&call, row, call.operand[1].keys[first + lane] - left.first_key);
            for (unsigned due = __ballot_sync(WHOLE_WARP, own.begin < own.end); due != 0; due &= due - 1) {
                int finder = __ffs(due) - 1;
                int64_t shift =
                    row * last_dim(&call.operand[0], 1) - __shfl_sync(WHOLE_WARP, own.first_key, finder);
                int64_t end = __shfl_sync(WHOLE_WARP, own.end, finder);
                for (int64_t b = __shfl_sync(WHOLE_WARP, own.begin, finder) + lane; b < end; b += WARP)
                    add_entry_product(&call, first + finder, b, call.operand[2].keys[b] + shift);
                __syncwarp();
            }
        }
    }
}

static __global__ void narrow_sums_kernel(CALL_PARAMETER, int64_t count) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    for (int64_t i = grid_thread(); i < count; i += grid_threads())
        store(call.operand[0], i, reinterpret_cast<const float *>(product_sums(&call)->data)[i]);
}

XStatus cuda_entry_product(Queue queue, const KernelCall *call) {
    const Operand *result = &call->operand[0];
    const Operand *sums = product_sums(call);
    int64_t count = operand_count(result);
    int64_t rows = count / last_dim(result, 1);
    TRY(queue.device->backend->fill(queue, sums->data, 0,
                                    static_cast<size_t>(count) * xm_dtype_size(sums->dtype)));
    TRY(launch(queue, entry_product_kernel, rows, BLOCK / WARP, *call, rows));
    return sums == result ? XM_OK : launch(queue, narrow_sums_kernel, count, BLOCK, *call, count);
}
