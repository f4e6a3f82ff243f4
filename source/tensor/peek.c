#include "tensor/peek.h"

#include <stdlib.h>

#include "transfer/strided.h"

enum { MOST_RUNS = 1024 };

/* Stretches of the data, `bytes` long and `pitch` apart. */
typedef struct {
    size_t start, bytes, pitch, count;
} Runs;

static XStatus copy_runs(Side from, const char *data, Runs runs, char *into, XStream *stream) {
    Piece pieces[MOST_RUNS];
    Transfer transfer = {caller_side(), from, pieces};
    for (size_t i = 0; i < runs.count; i++)
        transfer_add(&transfer,
                     (Piece){into + i * runs.bytes, data + runs.start + i * runs.pitch, runs.bytes}, 0);
    return transfer_run(&transfer, stream);
}

static XStatus peek_runs(const XTensor *tensor, Runs runs, char *into) {
    const Storage *root = storage_root(tensor->storage);
    Fence earlier = {0};
    const XMem *pool = storage_lock(root);
    Place place = place_at_hand(root->data);
    Hold hold = buffer_hold(place.buffer, XM_READ, &earlier);
    buffers_unlock(pool);

    const XMem *tier = place.buffer->pool;
    XStream *stream = stream_current(pool_device(tier));
    XStatus status = stream_check_ready(stream);
    if (status == XM_OK)
        status = fence_wait(stream, &earlier);
    bool has_begun = status == XM_OK;
    if (has_begun)
        status = copy_runs(pool_side(tier), place_address(place) + tensor_start(tensor), runs, into, stream);
    Stamp now = has_begun ? stream_now(stream) : 0;

    buffers_lock(tier);
    buffer_release(hold, has_begun ? XM_READ : 0, now);
    buffers_unlock(tier);
    return status;
}

XStatus tensor_peek(const XTensor *tensor, size_t start, void *into, size_t bytes) {
    return peek_runs(tensor, (Runs){start, bytes, .count = 1}, into);
}

/* ---- a strided view goes through a window, by rows along the axis with the longest stride ---- */

#define WINDOW (4 * MIB)

/* Gaps that cost less to read than to pass over: one between two rows, and all within a row. */
#define SHORT_GAP (4 * KIB)
#define FEW_GAPS (256 * KIB)

typedef struct {
    const XTensor *view;
    Layout packed;
    char *window;
} Gather;

static size_t span_of(const Layout *part, size_t element_bytes) {
    return (size_t)strides_span(part->rank, part->dim, part->stride) * element_bytes;
}

/* For a rank of 1 or more. */
static int outermost_axis(const Layout *part) {
    int outer = 0;
    for (int axis = 1; axis < part->rank; axis++)
        if (part->dim[axis] > 1 && (part->dim[outer] == 1 || part->stride[axis] > part->stride[outer]))
            outer = axis;
    return outer;
}

/* For rows that the window holds together. */
static XStatus gather_rows(const Gather *gather, Layout rows, int axis, Runs runs, char *into) {
    size_t size = gather->view->element_bytes;
    if (runs.pitch <= runs.bytes + SHORT_GAP)
        runs = (Runs){runs.start, span_of(&rows, size), .count = 1};
    else
        rows.stride[axis] = (int64_t)(runs.bytes / size);
    TRY(peek_runs(gather->view, runs, gather->window));
    return strided_copy(NULL, into, gather->packed.stride, gather->window, rows.stride, rows.rank, rows.dim,
                        size);
}

/* The part's offset counts from the view's first element. */
static XStatus gather_part(const Gather *gather, const Layout *part,
                           char *into) { // NOLINT(misc-no-recursion)
    size_t size = gather->view->element_bytes;
    int axis = outermost_axis(part);
    Layout rows = *part;
    rows.dim[axis] = 1;
    size_t row_bytes = span_of(&rows, size);
    size_t pitch = (size_t)part->stride[axis] * size;
    bool is_cut = row_bytes > min_size(WINDOW, (size_t)dims_count(rows.rank, rows.dim) * size + FEW_GAPS);
    size_t most = is_cut                           ? 1
                  : pitch <= row_bytes + SHORT_GAP ? (WINDOW - row_bytes) / max_size(pitch, 1) + 1
                                                   : min_size(WINDOW / row_bytes, MOST_RUNS);
    for (size_t row = 0, all = (size_t)part->dim[axis]; row < all; row += most) {
        size_t count = min_size(all - row, most);
        char *to = into + row * (size_t)gather->packed.stride[axis] * size;
        rows.dim[axis] = (int64_t)count;
        rows.offset = part->offset + (int64_t)row * part->stride[axis];
        Runs runs = {(size_t)rows.offset * size, row_bytes, pitch, count};
        TRY(is_cut ? gather_part(gather, &rows, to) : gather_rows(gather, rows, axis, runs, to));
    }
    return XM_OK;
}

XStatus tensor_peek_elements(const XTensor *view, void *into) {
    if (tensor_is_row_major(view))
        return tensor_peek(view, 0, into, tensor_bytes(view));
    Layout whole;
    tensor_layout(view, &whole);
    whole.offset = 0;
    Gather gather = {view, .window = malloc(min_size(span_of(&whole, view->element_bytes), WINDOW))};
    layout_row_major(&gather.packed, whole.rank, whole.dim);
    XStatus status = gather.window ? gather_part(&gather, &whole, into) : fail_records();
    free(gather.window);
    return status;
}
