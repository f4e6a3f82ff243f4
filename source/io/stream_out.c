#include "io/stream_out.h"

#include "device/mistake.h"
#include "tensor/access.h"
#include "tensor/gate.h"

static XStatus write_in_place(Output *output, const XTensor *tensor, size_t start, size_t bytes) {
    Use use = {tensor, XM_READ};
    TRY(gate_enter(&use, 1, NULL));
    XStatus status = output_write(output, use.data + start, bytes);
    gate_leave(&use, 1, NULL);
    return status;
}

static XStatus write_fetched(Output *output, const XTensor *tensor, size_t start, size_t bytes) {
    for (size_t done = 0; done < bytes; done += MOST_CLAIMED) {
        size_t part = min_size(bytes - done, MOST_CLAIMED);
        void *room = NULL;
        TRY(output_claim(output, part, &room));
        TRY(tensor_exchange(tensor, XM_READ, start + done, room, part));
    }
    return XM_OK;
}

XStatus write_stored(Output *output, const XTensor *tensor, size_t start, size_t bytes) {
    const Device *device = tensor_device(tensor);
    if (bytes > 0)
        TRY((device_is_host(device) ? write_in_place : write_fetched)(output, tensor, start, bytes));
    return mistake_collect(device);
}

static XStatus write_slab(Output *output, const XTensor *tensor, const Layout *layout, size_t bytes) {
    void *room = NULL;
    TRY(output_claim(output, bytes, &room));
    XTensor *slab = tensor_view(tensor, layout);
    XStatus status = slab ? tensor_read(slab, room) : noted_cause()->status;
    xm_release(slab);
    return status;
}

/* Cuts a view along its axes from `axis` on, until the slabs are small enough. */
static XStatus write_slabs(Output *output, const XTensor *tensor, const Layout *layout, int axis) {
    size_t bytes = (size_t)dims_count(layout->rank, layout->dim) * tensor->element_bytes;
    if (bytes <= MOST_CLAIMED)
        return write_slab(output, tensor, layout, bytes);
    size_t rows = (size_t)layout->dim[axis];
    size_t rows_a_slab = max_size(MOST_CLAIMED / (bytes / rows), 1);
    Layout slab = *layout;
    for (size_t row = 0; row < rows; row += rows_a_slab) {
        slab.offset = layout->offset + (int64_t)row * layout->stride[axis];
        slab.dim[axis] = (int64_t)min_size(rows - row, rows_a_slab);
        TRY(write_slabs(output, tensor, &slab, axis + 1));
    }
    return XM_OK;
}

XStatus write_elements(Output *output, const XTensor *tensor) {
    if (tensor_is_row_major(tensor))
        return write_stored(output, tensor, 0, tensor_bytes(tensor));
    Layout layout;
    tensor_layout(tensor, &layout);
    TRY(write_slabs(output, tensor, &layout, 0));
    return mistake_collect(tensor_device(tensor));
}
