#include "transfer/strided.h"

/* Keeps the axes in falling order of their stride in the destination, so that writes run along memory. */
static void insert_axis(StridedCopy *copy, int64_t dim, int64_t to_stride, int64_t from_stride) {
    int at = copy->rank++;
    for (; at > 0 && copy->to_stride[at - 1] < to_stride; at--) {
        copy->dim[at] = copy->dim[at - 1];
        copy->to_stride[at] = copy->to_stride[at - 1];
        copy->from_stride[at] = copy->from_stride[at - 1];
    }
    copy->dim[at] = dim;
    copy->to_stride[at] = to_stride;
    copy->from_stride[at] = from_stride;
}

static void merge_axes(StridedCopy *copy) {
    int last = 0;
    for (int axis = 1; axis < copy->rank; axis++) {
        bool continues = copy->to_stride[last] == copy->dim[axis] * copy->to_stride[axis] &&
                         copy->from_stride[last] == copy->dim[axis] * copy->from_stride[axis];
        int64_t dim = continues ? copy->dim[last] * copy->dim[axis] : copy->dim[axis];
        last += !continues;
        copy->dim[last] = dim;
        copy->to_stride[last] = copy->to_stride[axis];
        copy->from_stride[last] = copy->from_stride[axis];
    }
    copy->rank = last + 1;
}

/* Recounts the last axis, a run of bytes, in the widest word that every address allows. */
static void widen_word(StridedCopy *copy) {
    int last = copy->rank - 1;
    uintptr_t multiples = 16 | (uintptr_t)copy->to | (uintptr_t)copy->from | (uintptr_t)copy->dim[last];
    for (int axis = 0; axis < last; axis++)
        multiples |= (uintptr_t)(copy->to_stride[axis] | copy->from_stride[axis]);
    copy->word = multiples & -multiples;
    copy->dim[last] /= (int64_t)copy->word;
    copy->to_stride[last] = copy->from_stride[last] = (int64_t)copy->word;
    if (copy->dim[last] == 1 && last > 0)
        copy->rank--;
}

XStatus strided_copy(XStream *stream, void *to, const int64_t *to_strides, const void *from,
                     const int64_t *from_strides, int rank, const int64_t *dims, size_t element_bytes) {
    StridedCopy copy = {.to = to, .from = from};
    int64_t size = (int64_t)element_bytes;
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] == 0)
            return XM_OK;
        if (dims[axis] > 1)
            insert_axis(&copy, dims[axis], to_strides[axis] * size, from_strides[axis] * size);
    }
    insert_axis(&copy, size, 1, 1);
    merge_axes(&copy);
    widen_word(&copy);
    Queue queue = stream_queue(stream);
    return queue.device->backend->copy_strided(queue, &copy);
}
