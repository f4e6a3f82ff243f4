/* Concatenating and stacking. A launch costs a GPU more than a short copy does, so it gets the parts as one
 * list of byte ranges wherever their strides allow. */
#include <stdlib.h>

#include "core/call.h"
#include "core/check.h"
#include "core/dense.h"
#include "core/grad/rule.h"
#include "core/sparse/arrange.h"
#include "flush/flush.h"
#include "tensor/access.h"
#include "transfer/strided.h"
#include "xmem/shape.h"
#include "xmem/view.h"

/* A part of more rows than this is cheaper to copy by a launch of its own than to list. */
enum { MOST_LISTED_ROWS = 64 };

/* A second pass over the data pays only if it saves many launches, each of which would be short. */
enum { FEWEST_PACKED_PARTS = 8 };
#define LARGEST_PACKED_PART MIB

typedef struct {
    XTensor *const *parts;
    size_t count;
    int axis;
    bool stacks; /* so that each part has a new axis of length 1 there */
} Join;

static void part_layout(const Join *join, size_t index, Layout *layout) {
    tensor_layout(join->parts[index], layout);
    if (join->stacks)
        layout_insert_axis(layout, join->axis);
}

/* ---- shapes ---- */

static XStatus check_part(const Join *join, size_t index) {
    const XTensor *first = join->parts[0];
    const XTensor *part = join->parts[index];
    TRY(check_alike(first, part));
    bool fits = part->rank == first->rank;
    for (int axis = 0; fits && axis < first->rank; axis++)
        fits = tensor_dims(part)[axis] == tensor_dims(first)[axis] || (axis == join->axis && !join->stacks);
    if (!fits)
        return fail(XM_ERR_SHAPE, "the shapes of tensors 0 and %zu differ%s: %s and %s", index,
                    join->stacks ? "" : " outside the joined axis", tensor_text(first).text,
                    tensor_text(part).text);
    return XM_OK;
}

static XStatus joined_shape(Join *join, Layout *joined) {
    if (join->count == 0)
        return fail(XM_ERR_ARGUMENT, "the list of tensors is empty");
    TRY((join->stacks ? new_axis_resolve : axis_resolve)(join->parts[0]->rank, &join->axis));
    int64_t length = 0;
    for (size_t i = 0; i < join->count; i++) {
        TRY(check_part(join, i));
        if (__builtin_add_overflow(length, join->stacks ? 1 : tensor_dims(join->parts[i])[join->axis],
                                   &length))
            return fail(XM_ERR_SHAPE, "the length of the joined axis overflows 64 bits");
    }
    part_layout(join, 0, joined);
    joined->dim[join->axis] = length;
    return XM_OK;
}

/* ---- copying ---- */

/* Lays the parts end to end along an axis of uses[0]. A row is one index into the axes before that one.
 * `pieces` is NULL, or has room for all rows of all parts. */
static XStatus queue_copies(const Join *join, int axis, const Use *uses, Piece *pieces, XStream *stream) {
    Layout whole;
    tensor_layout(uses[0].tensor, &whole);
    size_t size = uses[0].tensor->element_bytes;
    int64_t rows = count_over(&whole, axis);
    size_t row_bytes = tensor_bytes(uses[0].tensor) / (size_t)rows;
    char *to = uses[0].data;
    size_t listed = 0;
    for (size_t i = 0; i < join->count; i++) {
        Layout part;
        part_layout(join, i, &part);
        const char *from = uses[i + 1].data;
        size_t bytes = (size_t)(part.dim[axis] * whole.stride[axis]) * size;
        if (pieces && bytes > 0 &&
            strides_are_row_major(part.rank - axis, part.dim + axis, part.stride + axis))
            for (int64_t row = 0; row < rows; row++)
                pieces[listed++] = (Piece){to + (size_t)row * row_bytes,
                                           from + (size_t)offset_over(&part, axis, row) * size, bytes};
        else
            TRY(strided_copy(stream, to, whole.stride, from, part.stride, part.rank, part.dim, size));
        to += bytes;
    }
    Queue queue = stream_queue(stream);
    return listed > 0 ? queue.device->backend->gather(queue, pieces, listed, false, &(size_t){0}) : XM_OK;
}

static XStatus acquire_and_copy(XTensor *whole, const Join *join, int axis, Use *uses, Piece *pieces) {
    uses[0] = (Use){.tensor = whole, .access = XM_WRITE};
    for (size_t i = 0; i < join->count; i++)
        uses[i + 1] = (Use){.tensor = join->parts[i], .access = XM_READ};
    XStream *stream = stream_current(tensor_device(whole));
    TRY(uses_acquire(uses, join->count + 1, stream));
    XStatus status = queue_copies(join, axis, uses, pieces, stream);
    uses_release(uses, join->count + 1, stream);
    return status;
}

static XStatus copy_parts(XTensor *whole, const Join *join, int axis) {
    size_t rows = (size_t)dims_count(axis, tensor_dims(whole));
    bool lists = !device_is_host(tensor_device(whole)) && rows <= MOST_LISTED_ROWS && join->count * rows > 0;
    Use *uses = malloc((join->count + 1) * sizeof *uses);
    Piece *pieces = lists ? malloc(join->count * rows * sizeof *pieces) : NULL;
    XStatus status =
        uses && (pieces || !lists) ? acquire_and_copy(whole, join, axis, uses, pieces) : fail_records();
    free(pieces);
    free(uses);
    return status;
}

/* ---- many small parts of many rows: packed one after another, and then interleaved by one copy ---- */

static bool packing_pays(const XTensor *result, const Join *join) {
    size_t bytes = tensor_bytes(join->parts[0]);
    if (device_is_host(tensor_device(result)) || join->count < FEWEST_PACKED_PARTS ||
        bytes > LARGEST_PACKED_PART || dims_count(join->axis, tensor_dims(result)) <= MOST_LISTED_ROWS)
        return false;
    for (size_t i = 0; i < join->count; i++)
        if (tensor_bytes(join->parts[i]) != bytes || !tensor_is_row_major(join->parts[i]))
            return false;
    return true;
}

static XStatus interleave(XTensor *result, const Join *join, const XTensor *packed) {
    int64_t rows = dims_count(join->axis, tensor_dims(result));
    int64_t count = (int64_t)join->count;
    int64_t width = tensor_count(join->parts[0]) / rows;
    XStream *stream = stream_current(tensor_device(result));
    Use uses[] = {{result, XM_WRITE}, {packed, XM_READ}};
    TRY(uses_acquire(uses, 2, stream));
    XStatus status = strided_copy(stream, uses[0].data, (int64_t[]){count * width, width, 1}, uses[1].data,
                                  (int64_t[]){width, rows * width, 1}, 3, (int64_t[]){rows, count, width},
                                  result->element_bytes);
    uses_release(uses, 2, stream);
    return status;
}

static XStatus copy_packed(XTensor *result, const Join *join) {
    Layout layout;
    part_layout(join, 0, &layout);
    layout.dim[0] *= (int64_t)join->count;
    XTensor *packed = tensor_scratch(result_pool(result), result->dtype, layout.rank, layout.dim);
    XStatus status = packed ? copy_parts(packed, join, 0) : noted_cause()->status;
    if (status == XM_OK)
        status = interleave(result, join, packed);
    xm_release(packed);
    return status;
}

/* ---- the result: sparse if all parts are ---- */

static XTensor *join_dense(const Join *join, const XShape *shape) {
    XTensor *result = tensor_new(result_pool(join->parts[0]), join->parts[0]->dtype, shape->rank, shape->dim);
    if (!result || tensor_count(result) == 0)
        return result;
    return tensor_if_ok(result, packing_pays(result, join) ? copy_packed(result, join)
                                                           : copy_parts(result, join, join->axis));
}

static XTensor *join_parts(const char *call, Join join) {
    Layout joined;
    TRY_OR_NULL(joined_shape(&join, &joined));
    XShape shape = {joined.rank};
    memcpy(shape.dim, joined.dim, (size_t)joined.rank * sizeof *shape.dim);
    bool are_sparse = true;
    for (size_t i = 0; i < join.count; i++)
        are_sparse &= tensor_is_sparse(join.parts[i]);
    if (are_sparse)
        return sparse_joined(join.parts, join.count, join.axis, join.stacks, &shape);
    DenseList dense = {NULL};
    XTensor *result =
        dense_list(call, &join.parts, join.count, &dense) == XM_OK ? join_dense(&join, &shape) : NULL;
    release_dense_list(&dense);
    return result;
}

/* ---- the calls: each part gets a view of the gradient, and the whole number is the axis ---- */

static XStatus concatenate_backward(Node *node) {
    int axis = (int)node->whole[0];
    TRY(axis_resolve(node->gradient->rank, &axis));
    int64_t start = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        int64_t stop = start + input_shape(node, i).dim[axis];
        TRY(gradient_give(node, i, xm_slice(node->gradient, axis, start, stop, 1)));
        start = stop;
    }
    return XM_OK;
}

static XStatus stack_backward(Node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        TRY(gradient_give(node, i, xm_select(node->gradient, (int)node->whole[0], (int64_t)i)));
    return XM_OK;
}

XTensor *xm_concatenate(XTensor *const *tensors, size_t count, int axis) {
    TRY_OR_NULL(CHECK_LIST(tensors, count));
    return DELIVER(RECORD(join_parts(__func__, (Join){tensors, count, axis, .stacks = false}),
                          concatenate_backward, .whole = {axis}, .list = tensors, .count = count));
}

XTensor *xm_stack(XTensor *const *tensors, size_t count, int axis) {
    TRY_OR_NULL(CHECK_LIST(tensors, count));
    return DELIVER(RECORD(join_parts(__func__, (Join){tensors, count, axis, .stacks = true}), stack_backward,
                          .whole = {axis}, .list = tensors, .count = count));
}
