/* An operand's part of some rows and columns, and copying it column by column. */
#ifndef XMEM_CORE_EVAL_CPU_PART_H
#define XMEM_CORE_EVAL_CPU_PART_H

#include <stdint.h>

/* Strides count elements. */
typedef struct {
    char *start;
    int64_t row_stride, column_stride;
    int64_t bytes; /* of an element */
} Part;

/* What is left of it from an element on. */
static inline Part part_from(Part part, int64_t row, int64_t column) {
    part.start += (row * part.row_stride + column * part.column_stride) * part.bytes;
    return part;
}

/* For short rows, and to transpose. */
void move_by_columns(int64_t height, int64_t width, Part to, Part from);

#endif
