/* Arithmetic on dimensions and strides, which count elements. */
#ifndef XMEM_TENSOR_LAYOUT_H
#define XMEM_TENSOR_LAYOUT_H

#include "base/error.h"
#include "base/size.h"
#include "xmem/tensor.h"

typedef struct {
    int rank;
    int64_t offset;
    int64_t dim[XM_MAX_RANK];
    int64_t stride[XM_MAX_RANK];
} Layout;

static inline int64_t dims_count(int rank, const int64_t *dims) {
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= dims[axis];
    return count;
}

/* XM_ERR_SHAPE for a rank out of range, a negative dimension, or a size past 2^63 bytes. */
XStatus dims_check(int rank, const int64_t *dims, size_t element_bytes);

/* Turns a negative axis into the one that it names; XM_ERR_ARGUMENT if it is out of range. */
XStatus axis_resolve(int rank, int *axis);

/* The same for the place of an axis that is to be added; XM_ERR_SHAPE if the rank allows no more. */
XStatus new_axis_resolve(int rank, int *axis);

/* Adds an axis of length 1 at such a place. */
void layout_insert_axis(Layout *layout, int axis);

void layout_swap_axes(Layout *layout, int a, int b);

void layout_row_major(Layout *layout, int rank, const int64_t *dims);
bool strides_are_row_major(int rank, const int64_t *dims, const int64_t *strides);

/* The elements from the first to the last one in view, both counted. */
int64_t strides_span(int rank, const int64_t *dims, const int64_t *strides);

/* Each changes the layout to the given dimensions, or returns false and leaves it: broadcasting as NumPy
 * does, or keeping the same number of elements in their row-major order. */
bool layout_broadcast(Layout *layout, int rank, const int64_t *dims);
bool layout_reshape(Layout *layout, int rank, const int64_t *dims);

/* For messages: "[2, 3]". A very long shape is cut short with "...". */
typedef struct {
    char text[128];
} DimsText;
DimsText dims_text(int rank, const int64_t *dims);

/* Makes an axis the last one. The others keep their order. */
static inline void layout_move_last(Layout *layout, int axis) {
    int64_t dim = layout->dim[axis];
    int64_t stride = layout->stride[axis];
    for (; axis + 1 < layout->rank; axis++) {
        layout->dim[axis] = layout->dim[axis + 1];
        layout->stride[axis] = layout->stride[axis + 1];
    }
    layout->dim[axis] = dim;
    layout->stride[axis] = stride;
}

#endif
