/* The dense product of two sparse factors. Every sum takes its terms in the order of the entries. */
#include "core/cuda/grid.cuh"
#include "core/sparse/product.h"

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
