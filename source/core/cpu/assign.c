/* Assigning at indices, and gathering from them. Each row belongs to one thread, which takes the indices in
 * their order. */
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

static void copy_rows(const KernelCall *call, int64_t begin, int64_t end) {
    const Operand *dst = &call->operand[0];
    const Operand *src = &call->operand[1];
    bool gathers = call->id == KERNEL_GATHER;
    const Operand *indexed = gathers ? src : dst;
    int64_t count = operand_count(&call->operand[2]);
    int row_axes = dst->layout.rank - 1;
    int64_t size = (int64_t)xm_dtype_size(dst->dtype);
    int64_t together = last_stride(dst, 2) < last_stride(dst, 1) ? INT64_MAX : DISTANT_ROWS;
    Column column = {0, last_stride(dst, 2) * size, last_stride(src, 2) * size, (size_t)size};
    for (int64_t row = begin; row < end; row += column.rows) {
        column.rows = lesser(lesser(last_dim(dst, 2) - row % last_dim(dst, 2), end - row), together);
        char *to = dst->data + offset_over(&dst->layout, row_axes, row) * size;
        const char *from = src->data + offset_over(&src->layout, row_axes, row) * size;
        for (int64_t place = 0; place < count; place++) {
            int64_t target = (int64_t)index_target(&call->operand[2], place, last_dim(indexed, 1));
            copy_column(to + (gathers ? place : target) * last_stride(dst, 1) * size,
                        from + (gathers ? target : place) * last_stride(src, 1) * size, column);
        }
    }
}

static XStatus check_and_copy(const KernelCall *call, const Operand *indexed) {
    const Operand *indices = &call->operand[2];
    int64_t length = last_dim(indexed, 1);
    int64_t count = operand_count(indices);
    for (int64_t place = 0; place < count; place++)
        if (index_target(indices, place, length) >= (uint64_t)length)
            return cpu_mistake(call, index_mistake(call, indices, place, length));
    int64_t cost = lesser(count, 2048); /* parts stay some cache lines wide */
    cpu_for(call, count_over(&indexed->layout, indexed->layout.rank - 1), cost, copy_rows);
    return XM_OK;
}

XStatus cpu_assign_at(const KernelCall *call) {
    return check_and_copy(call, &call->operand[0]);
}

XStatus cpu_gather(const KernelCall *call) {
    return check_and_copy(call, &call->operand[1]);
}
