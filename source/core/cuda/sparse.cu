/* Kernels on sparse entries. Every output has one writer, so none needs atomics. */
#include "core/cuda/grid.cuh"
#include "core/cuda/sort.cuh"
#include "core/entries.h"

/* ---- products ---- */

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

/* A thread makes each element of the result, from the entries in its row of the sparse factor. */
template <typename Sum> static __global__ void product_kernel(CALL_PARAMETER, int64_t count) {
    const Operand &result = call.operand[0];
    const Operand &sparse = call.operand[1];
    const Operand &dense = call.operand[2];
    int rank = result.layout.rank;
    for (int64_t i = grid_thread(); i < count; i += grid_threads()) {
        int64_t row = i / last_dim(&result, 1);
        int64_t column = i % last_dim(&result, 1);
        int64_t first_key = offset_over(&sparse.layout, rank - 1, row);
        int64_t end_entry = first_entry_from(&sparse, first_key + last_dim(&sparse, 1));
        int64_t dense_column = offset_over(&dense.layout, rank - 2, row / last_dim(&result, 2)) +
                               column * last_stride(&dense, 1);
        Sum sum;
        for (int64_t entry = first_entry_from(&sparse, first_key); entry < end_entry; entry++)
            sum.add_product(sparse, entry, dense,
                            dense_column + (sparse.keys[entry] - first_key) * last_stride(&dense, 2));
        sum.store_to(result, operand_offset(&result, i));
    }
}

XStatus cuda_sparse_product(Queue queue, const KernelCall *call) {
    void (*kernel)(KernelCall, int64_t) = product_kernel<RealSum<float>>;
    if (call->operand[0].dtype == XM_F64)
        kernel = product_kernel<RealSum<double>>;
    else if (call->operand[0].dtype == XM_C64)
        kernel = product_kernel<ComplexSum<float>>;
    else if (call->operand[0].dtype == XM_C128)
        kernel = product_kernel<ComplexSum<double>>;
    int64_t count = operand_count(&call->operand[0]);
    return launch(queue, kernel, count, BLOCK, *call, count);
}

/* ---- sorting ---- */

struct PermutedEntries {
    static __device__ SortItem item(const KernelCall &call, int64_t entry) {
        return sort_item(&call.operand[1], entry);
    }
};

static __global__ void set_entries_kernel(CALL_PARAMETER, const SortItem *items, size_t bytes) {
    const Operand &view = call.operand[1];
    for (int64_t i = grid_thread(); i < view.entries; i += grid_threads())
        set_entry(&call.operand[0], i, items[i].key, bytes, view.data, items[i].entry);
}

XStatus cuda_sort_entries(Queue queue, const KernelCall *call) {
    int64_t count = call->operand[1].entries;
    SortItem *items = reinterpret_cast<SortItem *>(call->operand[2].data);
    TRY(sort_items<PermutedEntries>(queue, call, count, &items));
    return launch(queue, set_entries_kernel, count, BLOCK, *call, items,
                  xm_dtype_size(call->operand[1].dtype));
}

/* ---- from dense to sparse ---- */

/* A warp counts the entries of each tile, or stores them from the place that its count has become. */
static __global__ void tiles_kernel(CALL_PARAMETER, ElementForm form) {
    int64_t *starts = reinterpret_cast<int64_t *>(call.operand[1].data);
    const Operand &dense = call.operand[2];
    bool collects = call.id == KERNEL_COLLECT_ENTRIES;
    int64_t count = operand_count(&dense);
    int64_t tiles = operand_count(&call.operand[1]);
    unsigned lane = threadIdx.x % WARP;
    for (int64_t tile = grid_thread() / WARP; tile < tiles; tile += grid_threads() / WARP) {
        int64_t entry = collects ? starts[tile] : 0;
        for (int64_t first = tile * ENTRY_TILE; first < lesser((tile + 1) * ENTRY_TILE, count);
             first += WARP) {
            int64_t key = first + lane;
            int64_t offset = key < count ? operand_offset(&dense, key) : 0;
            bool found = key < count && makes_entry(form, dense.data, offset);
            unsigned finders = __ballot_sync(WHOLE_WARP, found);
            if (found && collects)
                set_entry(&call.operand[0], entry + __popc(finders & ((1U << lane) - 1)), key, form.bytes,
                          dense.data, offset);
            entry += __popc(finders);
        }
        if (!collects && lane == 0)
            starts[tile] = entry;
    }
}

/* One block turns each count into the sum of those before it. Each thread takes a stretch of them. */
static __global__ void running_total_kernel(int64_t *counts, int64_t tiles, int64_t *total) {
    __shared__ int64_t stretch_totals[BLOCK];
    int64_t stretch = (tiles - 1) / BLOCK + 1;
    int64_t begin = threadIdx.x * stretch;
    int64_t end = lesser(begin + stretch, tiles);
    int64_t sum = 0;
    for (int64_t tile = begin; tile < end; tile++)
        sum += counts[tile];
    stretch_totals[threadIdx.x] = sum;
    __syncthreads();

    sum = 0;
    for (unsigned earlier = 0; earlier < threadIdx.x; earlier++)
        sum += stretch_totals[earlier];
    for (int64_t tile = begin; tile < end; tile++) {
        int64_t count = counts[tile];
        counts[tile] = sum;
        sum += count;
    }
    if (threadIdx.x == BLOCK - 1)
        *total = sum;
}

static XStatus over_tiles(Queue queue, const KernelCall *call) {
    return launch(queue, tiles_kernel, operand_count(&call->operand[1]), BLOCK / WARP, *call,
                  element_form(call->operand[2].dtype));
}

XStatus cuda_count_entries(Queue queue, const KernelCall *call) {
    TRY(over_tiles(queue, call));
    return launch(queue, running_total_kernel, 1, 1, reinterpret_cast<int64_t *>(call->operand[1].data),
                  operand_count(&call->operand[1]), reinterpret_cast<int64_t *>(call->operand[0].data));
}

XStatus cuda_collect_entries(Queue queue, const KernelCall *call) {
    return over_tiles(queue, call);
}
