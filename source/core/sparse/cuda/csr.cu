/* To and from compressed rows. The first blocks of each kernel work on rows, and the others on entries. */
#include "core/cuda/grid.cuh"
#include "core/sparse/verdict.h"

namespace {

constexpr int TURNS = 4; /* entries of a thread, whose loads are under way together */

/* The first of this thread's entries. The others follow a warp apart. */
__device__ int64_t first_own_entry(int64_t row_blocks) {
    int64_t thread = grid_thread() - row_blocks * BLOCK;
    return thread / WARP * WARP * TURNS + thread % WARP;
}

/* As search_between, for a whole warp, in a fifth of the steps. */
__device__ int64_t search_together(Rising list, int64_t least) {
    int64_t low = 0;
    for (int64_t high = list.count; low < high;) {
        int64_t step = (high - low + WARP - 1) / WARP;
        int64_t place = low + (threadIdx.x % WARP + 1) * step - 1;
        low += step * __popc(__ballot_sync(WHOLE_WARP, place < high && rising_at(list, place) < least));
        high = lesser(high, low + step - 1);
    }
    return low;
}

/* ---- to CSR: an entry sets the rows between it and the next. Any number may be empty, so it stops at the
 * end of a group, and a warp searches for the first row of each ---- */

constexpr int ROW_GROUP = 128;

struct Compression {
    Rising keys;
    Divider width;
    int64_t height, row_blocks;
    int64_t *starts, *columns;

    __device__ int64_t key_at(int64_t entry) const {
        return entry < keys.count ? static_cast<const int64_t *>(keys.data)[entry] : height * width.divisor;
    }

    __device__ void set_starts(int64_t row, int64_t step, int64_t entry, int64_t its_key) const {
        for (int64_t last = lesser(quotient_by(width, its_key), row | (ROW_GROUP - 1)); row <= last;
             row += step)
            starts[row] = entry;
    }
};

__global__ void starts_kernel(Compression job) {
    await_earlier_kernels();
    if (blockIdx.x < job.row_blocks) {
        int64_t row = lesser(grid_thread() / WARP, job.height / ROW_GROUP) * ROW_GROUP;
        int64_t entry = search_together({job.keys.data, XM_I64, 1, job.keys.count}, row * job.width.divisor);
        job.set_starts(row + threadIdx.x % WARP, WARP, entry, job.key_at(entry));
        return;
    }
    int64_t first = first_own_entry(job.row_blocks);
    int64_t keys[TURNS];
    int64_t next_keys[TURNS];
#pragma unroll
    for (int i = 0; i < TURNS; i++) {
        keys[i] = job.key_at(first + i * WARP);
        next_keys[i] = job.key_at(first + i * WARP + 1);
    }
#pragma unroll
    for (int i = 0; i < TURNS && first + i * WARP < job.keys.count; i++) {
        int64_t row = quotient_by(job.width, keys[i]);
        if (job.columns)
            job.columns[first + i * WARP] = keys[i] - row * job.width.divisor;
        if ((row + 1) % ROW_GROUP != 0)
            job.set_starts(row + 1, 1, first + i * WARP + 1, next_keys[i]);
    }
}

/* ---- from CSR: wrong row starts lead to no memory outside the operands ---- */

/* Where the dtypes are constants, this is compiled for them alone. */
__device__ __forceinline__ void set_keys(const KernelCall &call, Rising starts, Rising columns,
                                         int64_t first) {
    const Operand &matrix = call.operand[1];
    int64_t width = last_dim(&matrix, 1);
    int64_t warp_first = first - threadIdx.x % WARP;
    if (warp_first >= matrix.entries)
        return;
    int64_t own[TURNS];
    int64_t before[TURNS];
#pragma unroll
    for (int i = 0; i < TURNS; i++) {
        int64_t entry = lesser(first + i * WARP, matrix.entries - 1);
        own[i] = rising_at(columns, entry);
        before[i] = rising_at(columns, entry - (entry > 0));
    }
    int64_t next_row = search_together(starts, warp_first + 1);
#pragma unroll
    for (int i = 0; i < TURNS && first + i * WARP < matrix.entries; i++) {
        int64_t entry = first + i * WARP;
        next_row = search_near(starts, next_row, entry + 1);
        bool has_row = next_row > 0 && next_row < starts.count;
        if (has_row && own[i] >= 0 && own[i] < width &&
            (own[i] > before[i] || rising_at(starts, next_row - 1) == entry))
            matrix.keys[entry] = (next_row - 1) * width + own[i];
        else
            note_fault(&call.operand[0], starts.count + entry);
    }
}

__global__ void keys_kernel(CALL_PARAMETER, int64_t row_blocks) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    Rising starts = rising_vector(&call.operand[2]);
    Rising columns = rising_vector(&call.operand[3]);
    if (blockIdx.x < row_blocks) {
        if (grid_thread() < starts.count &&
            !row_start_is_right(starts, grid_thread(), call.operand[1].entries))
            note_fault(&call.operand[0], grid_thread());
    } else if (usual_csr_dtype(&call) == XM_I32) {
        set_keys(call, {starts.data, XM_I32, 1, starts.count}, {columns.data, XM_I32, 1},
                 first_own_entry(row_blocks));
    } else {
        set_keys(call, starts, columns, first_own_entry(row_blocks));
    }
}

Grid grid_of(int64_t row_blocks, const Operand &matrix) {
    return {row_blocks + divided_up(matrix.entries, BLOCK * TURNS), 1};
}

} // namespace

XStatus cuda_row_starts(Queue queue, const KernelCall *call) {
    const Operand &matrix = call->operand[1];
    int64_t height = last_dim(&matrix, 2);
    Compression job = {rising_keys(&matrix),
                       divider_of(last_dim(&matrix, 1)),
                       height,
                       parts_to_cover(height + 1, ROW_GROUP * BLOCK / WARP),
                       reinterpret_cast<int64_t *>(call->operand[0].data),
                       call->operand_count > 2 ? reinterpret_cast<int64_t *>(call->operand[2].data)
                                               : nullptr};
    return launch_grid(queue, starts_kernel, grid_of(job.row_blocks, matrix), job);
}

XStatus cuda_csr_keys(Queue queue, const KernelCall *call) {
    int64_t row_blocks = parts_to_cover(last_dim(&call->operand[2], 1), BLOCK);
    return launch_grid(queue, keys_kernel, grid_of(row_blocks, call->operand[1]), *call, row_blocks);
}
