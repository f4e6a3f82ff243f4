/* Assigning at indices, and gathering from them. */
#include "core/cpu/kernels.h"
#include "core/index/cpu/targets.h"
#include "core/index/gather.h"

/* Rows that advance together where each lies in cache lines of its own. */
enum { DISTANT_ROWS = 8 };

/* The same place of several rows. Strides count bytes. */
typedef struct {
    int64_t rows, to_stride, from_stride;
} Column;

/* A batch of places. On each side, one lies at its target times one step, plus its number times the other. */
typedef struct {
    int64_t count;
    const uint64_t *targets;
    int64_t to_by_target, to_by_place, from_by_target, from_by_place;
} Batch;

static inline void copy_each(char *to, const char *from, Batch batch, Column column, size_t bytes) {
    for (int64_t i = 0; i < batch.count; i++) {
        char *to_column = to + (int64_t)batch.targets[i] * batch.to_by_target + i * batch.to_by_place;
        const char *from_column =
            from + (int64_t)batch.targets[i] * batch.from_by_target + i * batch.from_by_place;
        for (int64_t row = 0; row < column.rows; row++)
            memcpy(to_column + row * column.to_stride, from_column + row * column.from_stride, bytes);
    }
}

/* Makes rows that are adjacent on both sides one. Gives the bytes of each that remains. */
static size_t join_rows(Column *column, size_t bytes) {
    if (column->to_stride == (int64_t)bytes && column->from_stride == (int64_t)bytes) {
        bytes *= (size_t)column->rows;
        column->rows = 1;
    }
    return bytes;
}

/* With a constant size, each memcpy is one move. */
static void copy_batch(char *to, const char *from, Batch batch, Column column, size_t bytes) {
    bytes = join_rows(&column, bytes);
    if (bytes == 2)
        copy_each(to, from, batch, column, 2);
    else if (bytes == 4)
        copy_each(to, from, batch, column, 4);
    else if (bytes == 8)
        copy_each(to, from, batch, column, 8);
    else
        copy_each(to, from, batch, column, bytes);
}

/* The same for a gather from a part of the source. `from` counts bytes from that part's start. */
static void copy_batch_from_part(const KernelCall *call, char *to, int64_t from, Batch batch, Column column,
                                 size_t element_bytes) {
    int64_t bytes = (int64_t)join_rows(&column, element_bytes);
    for (int64_t i = 0; i < batch.count; i++) {
        for (int64_t row = 0; row < column.rows; row++) {
            int64_t start =
                from + (int64_t)batch.targets[i] * batch.from_by_target + row * column.from_stride;
            int64_t skipped = start < 0 ? -start : 0;
            int64_t end = lesser(bytes, (int64_t)call->parameter[PART_BYTES] - start);
            if (skipped < end)
                memcpy(to + i * batch.to_by_place + row * column.to_stride + skipped,
                       call->operand[1].data + (start + skipped), (size_t)(end - skipped));
        }
    }
}

static void copy_block(const KernelCall *call, int64_t begin, int64_t end, int64_t first_place,
                       int64_t end_place) {
    const Operand *dst = &call->operand[0];
    const Operand *src = &call->operand[1];
    bool gathers = call->id == KERNEL_GATHER;
    const Operand *indexed = gathers ? src : dst;
    int row_axes = dst->layout.rank - 1;
    int64_t size = (int64_t)xm_dtype_size(dst->dtype);
    int64_t together = last_stride(dst, 2) < last_stride(dst, 1) ? INT64_MAX : DISTANT_ROWS;
    Column column = {0, last_stride(dst, 2) * size, last_stride(src, 2) * size};
    int64_t to_step = last_stride(dst, 1) * size;
    int64_t from_step = last_stride(src, 1) * size;
    uint64_t targets[RUN];
    Batch batch = gathers ? (Batch){0, targets, .to_by_place = to_step, .from_by_target = from_step}
                          : (Batch){0, targets, .to_by_target = to_step, .from_by_place = from_step};
    for (int64_t row = begin; row < end; row += column.rows) {
        column.rows = lesser(lesser(last_dim(dst, 2) - row % last_dim(dst, 2), end - row), together);
        char *to = dst->data + offset_over(&dst->layout, row_axes, row) * size;
        int64_t from = offset_over(&src->layout, row_axes, row) * size;
        for (int64_t place = first_place; place < end_place; place += batch.count) {
            batch.count = read_targets(&call->operand[2], place, end_place, last_dim(indexed, 1), targets);
            if (call->parameter[PART_BYTES] > 0)
                copy_batch_from_part(call, to + place * batch.to_by_place,
                                     from - (int64_t)call->parameter[PART_START], batch, column,
                                     (size_t)size);
            else
                copy_batch(to + place * batch.to_by_place, src->data + from + place * batch.from_by_place,
                           batch, column, (size_t)size);
        }
    }
}

/* Each row belongs to one thread, which takes the indices in their order. */
static void rows_part(const KernelCall *call, int64_t begin, int64_t end) {
    copy_block(call, begin, end, 0, operand_count(&call->operand[2]));
}

static void places_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Layout *result = &call->operand[0].layout;
    copy_block(call, 0, count_over(result, result->rank - 1), begin, end);
}

static XStatus check_and_copy(const KernelCall *call, const Operand *indexed) {
    const Operand *indices = &call->operand[2];
    int64_t length = last_dim(indexed, 1);
    int64_t count = operand_count(indices);
    int64_t stray = first_stray(indices, length);
    if (stray >= 0)
        return cpu_defer_error(call, index_error(call, indices, stray, length));
    int64_t rows = count_over(&indexed->layout, indexed->layout.rank - 1);
    bool rows_are_inner = last_stride(indexed, 2) < last_stride(indexed, 1);
    if (call->id == KERNEL_GATHER && (rows_are_inner || rows <= DISTANT_ROWS))
        cpu_for(call, count, rows + 1, places_part);
    else
        cpu_for(call, rows, lesser(count, 2048), rows_part); /* parts stay some cache lines wide */
    return XM_OK;
}

XStatus cpu_assign_at(const KernelCall *call) {
    return check_and_copy(call, &call->operand[0]);
}

XStatus cpu_gather(const KernelCall *call) {
    return check_and_copy(call, &call->operand[1]);
}
