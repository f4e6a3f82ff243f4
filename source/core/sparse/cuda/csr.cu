/* To and from compressed rows. Some blocks of each kernel work on rows, and the others on entries. */
#include "core/sparse/cuda/search.cuh"
#include "core/sparse/verdict.h"

namespace {

constexpr int TURNS = 4; /* entries of a thread, whose loads are under way together */

/* The first of this thread's entries. The others follow a warp apart. */
__device__ int64_t first_own_entry(int64_t row_blocks) {
    int64_t thread = grid_thread() - row_blocks * BLOCK;
    return thread / WARP * WARP * TURNS + thread % WARP;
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

/* ---- from CSR: a warp sets the keys of a bundle of rows. That may have any number, so it stops at the end
 * of a group of entries, and another searches for the bundle in which the next group begins. Wrong row starts
 * lead to no memory outside the operands ---- */

constexpr int ENTRY_GROUP = 512;

/* Sets the keys from `begin` to the end of its bundle or its group. Each lane has the start of one row. */
__device__ __forceinline__ void set_keys(const KernelCall &call, Rising starts, Rising columns,
                                         int64_t top_row, int64_t own_start, int64_t begin, int64_t end) {
    const Operand &matrix = call.operand[1];
    int64_t width = last_dim(&matrix, 1);
    int lane = threadIdx.x % WARP;
    int count = end > begin ? static_cast<int>(end - begin) : 0;
    int start = own_start < begin ? -1 : static_cast<int>(lesser(own_start - begin, ENTRY_GROUP));
    if (count == 0)
        return;
    auto column_at = [&](int place) { return rising_at(columns, begin + min(place, count - 1)); };
    int64_t column = column_at(lane);
    int64_t next = column_at(lane + WARP);
    int64_t earlier = column_at(begin > 0 ? -1 : 0); /* the last lane's is of the turn before */
    for (int place = lane; place - lane < count; place += WARP) {
        int64_t after_next = column_at(place + 2 * WARP);
        int64_t before = __shfl_sync(WHOLE_WARP, lane == WARP - 1 ? earlier : column, lane - 1);
        int row = last_lane_within(start, place);
        bool begins_row = __shfl_sync(WHOLE_WARP, start, row) == place;
        if (place < count && column >= 0 && column < width && (column > before || begins_row))
            matrix.keys[begin + place] = (top_row + row) * width + column;
        else if (place < count)
            note_fault(&call.operand[0], starts.count + begin + place);
        earlier = column;
        column = next;
        next = after_next;
    }
}

/* Where the dtypes are constants, this is compiled for them alone. */
__device__ __forceinline__ void take_bundle(const KernelCall &call, Rising starts, Rising columns,
                                            int64_t group_blocks) {
    int64_t entries = call.operand[1].entries;
    bool searches = blockIdx.x < group_blocks;
    int64_t begin = grid_thread() / WARP * ENTRY_GROUP;
    int64_t top_row =
        searches ? search_together(starts, begin + 1) - 1 : grid_thread() - group_blocks * BLOCK;
    top_row = top_row > 0 ? top_row / WARP * WARP : 0;
    int64_t row = top_row + threadIdx.x % WARP;
    int64_t own_start = rising_at(starts, lesser(row, starts.count - 1));
    int64_t end = lesser(rising_at(starts, lesser(top_row + WARP, starts.count - 1)), entries);
    if (!searches) {
        if (row < starts.count && !row_start_is_right(starts, row, entries))
            note_fault(&call.operand[0], row);
        begin = __shfl_sync(WHOLE_WARP, own_start, 0);
    }
    if (begin >= 0 && begin < entries && (searches || begin % ENTRY_GROUP != 0))
        set_keys(call, starts, columns, top_row, own_start, begin,
                 lesser(end, (begin | (ENTRY_GROUP - 1)) + 1));
}

__global__ void keys_kernel(CALL_PARAMETER, int64_t group_blocks) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    Rising starts = rising_vector(&call.operand[2]);
    Rising columns = rising_vector(&call.operand[3]);
    if (usual_csr_dtype(&call) == XM_I32)
        take_bundle(call, {starts.data, XM_I32, 1, starts.count}, {columns.data, XM_I32, 1}, group_blocks);
    else
        take_bundle(call, starts, columns, group_blocks);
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
    return launch_grid(queue, starts_kernel, {job.row_blocks + divided_up(matrix.entries, BLOCK * TURNS), 1},
                       job);
}

XStatus cuda_csr_keys(Queue queue, const KernelCall *call) {
    int64_t group_blocks = divided_up(call->operand[1].entries, ENTRY_GROUP * BLOCK / WARP);
    int64_t row_blocks = parts_to_cover(last_dim(&call->operand[2], 1), BLOCK);
    return launch_grid(queue, keys_kernel, {group_blocks + row_blocks, 1}, *call, group_blocks);
}
