/* The routes on which a GPU reaches both sides itself. */
#include "transfer/routes.h"

/* A DMA moves bytes faster than a kernel does, but each one leaves the bus idle for microseconds. */
static const size_t WORTH_A_DMA_OVER_BUS = 2 * MIB;
static const size_t WORTH_A_DMA_ON_GPU = 64 * MIB;

/* The last DMA that has been queued beside the computation, to each GPU and from it. */
static _Atomic Stamp backlogs[MAX_DEVICES][2];

static _Atomic Stamp *backlog_of(const Transfer *transfer) {
    return &backlogs[device_index(transfer_device(transfer->to, transfer->from))]
                    [device_is_host(transfer->to.device)];
}

void note_backlog(const Transfer *transfer, Stamp done) {
    *backlog_of(transfer) = done;
}

/* A GPU's engine makes the DMAs of all streams in the order of their queuing, which a kernel gets past. */
static bool engine_is_taken(const Transfer *transfer, const XStream *stream) {
    Stamp backlog = *backlog_of(transfer);
    return !stream_is_behind(stream, backlog) && !stamp_poll(backlog);
}

static XStatus copy_one(const Transfer *transfer, Queue queue, Piece piece, size_t *transfers) {
    ++*transfers;
    return queue.device->backend->copy(queue, transfer->to.device, transfer->from.device, piece);
}

XStatus copy_each(const Transfer *transfer, XStream *stream, size_t *transfers) {
    for (size_t i = 0; i < transfer->count; i++)
        TRY(copy_one(transfer, stream_queue(stream), transfer->pieces[i], transfers));
    return XM_OK;
}

XStatus await_copies(XStream *stream) {
    Queue queue = stream_queue(stream);
    return queue.device->backend->stream_sync(queue) == XM_OK ? XM_OK : stream_wait(NULL, stream_now(stream));
}

XStatus copy_unstaged(const Transfer *transfer, XStream *stream, size_t *transfers) {
    XStatus status = copy_each(transfer, stream, transfers);
    TRY(await_copies(stream));
    return status;
}

XStatus copy_directly(Transfer *transfer, XStream *stream, size_t *transfers) {
    const Device *to = transfer->to.device;
    const Device *from = transfer->from.device;
    Queue queue = stream_queue(stream);
    bool over_bus = device_is_host(to) || device_is_host(from);
    if (!over_bus && to->backend != from->backend)
        return fail(XM_ERR_UNSUPPORTED, "%s cannot reach %s", device_name(to).text, device_name(from).text);
    if (over_bus ? !queue.device->reaches_pinned : to != from)
        return copy_each(transfer, stream, transfers);

    if (over_bus && engine_is_taken(transfer, stream))
        return queue.device->backend->gather(queue, transfer->pieces, transfer->count, true, transfers);

    size_t small = 0;
    for (size_t i = 0; i < transfer->count; i++) {
        Piece piece = transfer->pieces[i];
        if (piece.bytes >= (over_bus ? WORTH_A_DMA_OVER_BUS : WORTH_A_DMA_ON_GPU))
            TRY(copy_one(transfer, queue, piece, transfers));
        else
            transfer->pieces[small++] = piece;
    }
    if (small == 1)
        return copy_one(transfer, queue, transfer->pieces[0], transfers);
    return small ? queue.device->backend->gather(queue, transfer->pieces, small, over_bus, transfers) : XM_OK;
}
