/* Assigning at indices, and gathering from them. */
#include "core/cpu/kernels.h"
#include "core/index.h"

/* Rows that advance together where each lies in cache lines of its own. */
enum { DISTANT_ROWS = 8 };

/* The same place of several rows. Strides count bytes. */
typedef struct {
    int64_t rows, to_stride, from_stride;
    size_t element_bytes;
} Column;

static inline void copy_each(char *to, const char *from, Column column, size_t element_bytes) {
    for (int64_t row = 0; row < column.rows; row++)
        memcpy(to + row * column.to_stride, from + row * column.from_stride, element_bytes);
}

/* With a constant size, each memcpy is one move. */
static void copy_column(char *to, const char *from, Column column) {
    size_t bytes = column.element_bytes;
    if (column.to_stride == (int64_t)bytes && column.from_stride == (int64_t)bytes)
        memcpy(to, from, (size_t)column.rows * bytes);
    else if (bytes == 2)
        copy_each(to, from, column, 2);
    else if (bytes == 4)
        copy_each(to, from, column, 4);
    else if (bytes == 8)
        copy_each(to, from, column, 8);
    else
        copy_each(to, from, column, bytes);
}

static void copy_block(const KernelCall *call, int64_t begin, int64_t end, int64_t first_place, int64_t end_place) {
    const Operand *dst = &call->operand[0];
    const Operand *src = &call->operand[1];
    bool gathers = call->id == KERNEL_GATHER;
    const Operand *indexed = gathers ? src : dst;
    int row_axes = dst->layout.rank - 1;
    int64_t size = (int64_t)xm_dtype_size(dst->dtype);
    int64_t together = last_stride(dst, 2) < last_stride(dst, 1) ? INT64_MAX : DISTANT_ROWS;
    Column column = {0, last_stride(dst, 2) * size, last_stride(src, 2) * size, (size_t)size};
    for (int64_t row = begin; row < end; row += column.rows) {
        column.rows = lesser(lesser(last_dim(dst, 2) - row % last_dim(dst, 2), end - row), together);
        char *to = dst->data + offset_over(&dst->layout, row_axes, row) * size;
        const char *from = src->data + offset_over(&src->layout, row_axes, row) * size;
        for (int64_t place = first_place; place < end_place; place++) {
            int64_t target = (int64_t)index_target(&call->operand[2], place, last_dim(indexed, 1));
            copy_column(to + (gathers ? place : target) * last_stride(dst, 1) * size,
                        from + (gathers ? target : place) * last_stride(src, 1) * size, column);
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
    for (int64_t place = 0; place < count; place++)
        if (index_target(indices, place, length) >= (uint64_t)length)
            return cpu_mistake(call, index_mistake(call, indices, place, length));
    int64_t rows = count_over(&indexed->layout, indexed->layout.rank - 1);
    bool rows_are_inner = last_stride(indexed, 2) < last_stride(indexed, 1);
    if (call->id == KERNEL_GATHER && (rows_are_inner || rows <= DISTANT_ROWS))
        cpu_for(call, count, rows, places_part);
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
