#include "io/stream_out.h"

#include "io/packing.h"
#include "tensor/access.h"
#include "tensor/acquire.h"
#include "tensor/peek.h"

typedef struct {
    Output *output;
    Packer packer;
} Sink;

/* Comes after claimed room has been filled. */
static void pack_claimed(Sink *sink, void *room, size_t bytes) {
    if (sink->packer.bits > 0)
        output_unclaim(sink->output, bytes - pack_values(&sink->packer, room, bytes));
}

static XStatus write_in_place(Sink *sink, const XTensor *tensor, size_t start, size_t bytes) {
    Use use = {tensor, XM_READ};
    TRY(uses_acquire(&use, 1, NULL));
    XStatus status = output_write(sink->output, use.data + start, bytes);
    uses_release(&use, 1, NULL);
    return status;
}

static XStatus write_fetched(Sink *sink, const XTensor *tensor, size_t start, size_t bytes) {
    for (size_t done = 0; done < bytes; done += MOST_CLAIMED) {
        size_t part = min_size(bytes - done, MOST_CLAIMED);
        void *room = NULL;
        TRY(output_claim(sink->output, part, &room));
        TRY(tensor_peek(tensor, start + done, room, part));
        pack_claimed(sink, room, part);
    }
    return XM_OK;
}

XStatus write_stored(Output *output, const XTensor *tensor, XDType dtype, size_t start, size_t count) {
    Sink sink = {output, {packed_bits(dtype)}};
    bool as_it_lies =
        device_is_host(tensor_device(tensor)) && !tensor_may_be_away(tensor) && sink.packer.bits == 0;
    return (as_it_lies ? write_in_place : write_fetched)(&sink, tensor, start, count * xm_dtype_size(dtype));
}

static XStatus write_slab(Sink *sink, const XTensor *tensor, const Layout *layout, size_t bytes) {
    void *room = NULL;
    TRY(output_claim(sink->output, bytes, &room));
    XTensor *slab = tensor_view(tensor, layout);
    if (!slab)
        return noted_cause()->status;
    XStatus status = tensor_may_be_away(slab) ? tensor_peek_elements(slab, room) : tensor_read(slab, room);
    xm_release(slab);
    if (status == XM_OK)
        pack_claimed(sink, room, bytes);
    return status;
}

/* Cuts a view along its axes from `axis` on, until the slabs are small enough. */
static XStatus write_slabs(Sink *sink, const XTensor *tensor, const Layout *layout, int axis) {
    size_t bytes = (size_t)dims_count(layout->rank, layout->dim) * tensor->element_bytes;
    if (bytes <= MOST_CLAIMED)
        return write_slab(sink, tensor, layout, bytes);
    size_t rows = (size_t)layout->dim[axis];
    size_t rows_a_slab = max_size(MOST_CLAIMED / (bytes / rows), 1);
    Layout slab = *layout;
    for (size_t row = 0; row < rows; row += rows_a_slab) {
        slab.offset = layout->offset + (int64_t)row * layout->stride[axis];
        slab.dim[axis] = (int64_t)min_size(rows - row, rows_a_slab);
        TRY(write_slabs(sink, tensor, &slab, axis + 1));
    }
    return XM_OK;
}

XStatus write_elements(Output *output, const XTensor *tensor) {
    if (tensor_is_row_major(tensor))
        return write_stored(output, tensor, tensor->dtype, 0, (size_t)tensor_count(tensor));
    Layout layout;
    tensor_layout(tensor, &layout);
    return write_slabs(&(Sink){output, {packed_bits(tensor->dtype)}}, tensor, &layout, 0);
}
