/* Choosing a transfer's route and stream. */
#include <stdlib.h>
#include <string.h>

#include "transfer/routes.h"

static bool is_on_host(const Transfer *transfer) {
    return device_is_host(transfer->to.device) && device_is_host(transfer->from.device);
}

static bool is_pageable(Side side) {
    return device_is_host(side.device) && !side.pinned;
}

static bool needs_staging(const Transfer *transfer) {
    return !is_on_host(transfer) && (is_pageable(transfer->to) || is_pageable(transfer->from));
}

static XStatus check_present(const Transfer *transfer) {
    return transfer->to.lost || transfer->from.lost ? fail_lost_memory() : XM_OK;
}

static XStatus take_route(Transfer *transfer, XStream *stream, size_t *transfers) {
    if (is_on_host(transfer)) {
        copy_on_host(transfer, transfers);
        return XM_OK;
    }
    if (!needs_staging(transfer))
        return copy_directly(transfer, stream, transfers);
    if (!staging_prepare(transfer))
        return (transfer->feed.read ? feed_unstaged : copy_unstaged)(transfer, stream, transfers);
    if (staging_is_small(transfer))
        return copy_staged(transfer, stream, transfers);
    return copy_staged_by_workers(transfer, stream_now(stream), stream, transfers);
}

XStatus transfer_run(Transfer *transfer, XStream *stream) {
    if (transfer->count == 0)
        return XM_OK;
    TRY(check_present(transfer));
    if (transfer->feed.read && is_on_host(transfer))
        return feed_host(transfer);
    size_t transfers = 0;
    TRY(take_route(transfer, stream, &transfers));
    traffic_add(transfer, transfers);
    return XM_OK;
}

/* A transfer that a thread makes in the background. */
typedef struct {
    Transfer transfer;
    XStream *courier; /* that thread */
    XStream *stream;  /* the GPU's, or NULL */
    Stamp after;
    Piece pieces[];
} Errand;

/* The caller has gone on, so a failure cannot be returned: the route that needs nothing gets a try first. */
static void run_errand(void *argument) {
    Errand *errand = argument;
    const Transfer *transfer = &errand->transfer;
    size_t transfers = 0;
    if (is_on_host(transfer)) {
        copy_on_host(transfer, &transfers);
    } else if (!staging_prepare(transfer) ||
               copy_staged_by_workers(transfer, errand->after, NULL, &transfers) != XM_OK) {
        if (copy_unstaged(transfer, errand->stream, &transfers) != XM_OK)
            stream_poison(errand->courier, noted_cause());
    }
    traffic_add(transfer, transfers);
    free(errand);
}

static XStatus send_errand(const Transfer *transfer, size_t side, XStream *stream, Stamp *done) {
    XStream *courier = stream_beside(device_host(), side);
    if (!courier)
        return noted_cause()->status;
    Errand *errand = malloc(sizeof *errand + transfer->count * sizeof(Piece));
    if (!errand)
        return fail_records();
    *errand = (Errand){*transfer, courier, stream, stream_mark(stream)};
    errand->transfer.pieces = memcpy(errand->pieces, transfer->pieces, transfer->count * sizeof(Piece));
    XStatus status = cpu_backend.call(stream_queue(courier), run_errand, errand);
    if (status == XM_OK)
        *done = stream_mark(courier);
    else
        free(errand);
    return status;
}

/* Handing over costs more than a small copy does, unless that copy has to wait for a GPU. */
static bool is_worth_an_errand(const Transfer *transfer) {
    if (transfer->count == 0 || !(is_on_host(transfer) || needs_staging(transfer)))
        return false;
    return !staging_is_small(transfer) || (needs_staging(transfer) && is_pageable(transfer->to));
}

XStatus transfer_beside(Transfer *transfer, const Fence *after, Stamp *done) {
    *done = 0;
    TRY(check_present(transfer));
    size_t side = device_is_host(transfer->to.device) ? SIDE_OUTWARD : SIDE_INWARD;
    XStream *stream = NULL;
    if (!is_on_host(transfer) &&
        !(stream = stream_beside(transfer_device(transfer->to, transfer->from), side)))
        return noted_cause()->status;
    TRY(fence_wait(stream, after));
    if (is_worth_an_errand(transfer))
        return send_errand(transfer, side, stream, done);
    XStatus status = transfer_run(transfer, stream);
    *done = stream_mark(stream);
    if (stream && device_is_host(transfer->to.device) != device_is_host(transfer->from.device))
        note_backlog(transfer, *done);
    return status;
}
