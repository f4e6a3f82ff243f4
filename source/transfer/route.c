/* Choosing a transfer's route and stream. */
#include <stdlib.h>
#include <string.h>

#include "transfer/routes.h"

static bool is_on_host(const Transfer *transfer) {
    return device_is_host(transfer->to.device) && device_is_host(transfer->from.device);
}

static bool has_disk(const Transfer *transfer) {
    return transfer->to.on_disk || transfer->from.on_disk;
}

static bool is_pageable(Side side) {
    return device_is_host(side.device) && !side.pinned;
}

static bool needs_staging(const Transfer *transfer) {
    return !is_on_host(transfer) && (is_pageable(transfer->to) || is_pageable(transfer->from));
}

XStatus fail_lost_memory(void) {
    return fail(
        XM_ERR_DEVICE,
        "pinned and managed memory cannot be used in a forked child, nor can a pool on disk: keep what "
        "it needs in a plain pool on the host");
}

static XStatus check_present(const Transfer *transfer) {
    TRY(device_check_usable(transfer_device(transfer->to, transfer->from)));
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
    return copy_staged(transfer, stream, transfers);
}

XStatus transfer_run(Transfer *transfer, XStream *stream) {
    if (transfer->count == 0)
        return XM_OK;
    TRY(check_present(transfer));
    if (has_disk(transfer)) {
        TRY(stream_wait(NULL, stream_now(stream)));
        return copy_with_disk(transfer);
    }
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
    XStream *thread; /* that thread */
    XStream *stream; /* the GPU's, or NULL */
    Stamp after;
    Piece pieces[];
} Job;

/* On a stream of its own, since later transfers may make the job's wait for other work meanwhile. None of its
 * work may outlast it unseen. */
static XStatus stage_in_background(const Job *job, size_t *transfers) {
    const Transfer *transfer = &job->transfer;
    XStream *stream =
        stream_beside(transfer_device(transfer->to, transfer->from),
                      device_is_host(transfer->to.device) ? SIDE_STAGING_OUTWARD : SIDE_STAGING_INWARD);
    if (!stream || !staging_prepare(transfer))
        return XM_ERR_NO_MEMORY;
    TRY(stream_wait(stream, job->after));
    XStatus status = copy_staged(transfer, stream, transfers);
    TRY(await_copies(stream));
    return status;
}

/* The caller has gone on, so a failure cannot be returned: the route that needs nothing gets a try first. */
static void run_job(void *argument) {
    Job *job = argument;
    const Transfer *transfer = &job->transfer;
    size_t transfers = 0;
    if (is_on_host(transfer)) {
        copy_on_host(transfer, &transfers);
    } else if (stage_in_background(job, &transfers) != XM_OK) {
        if (copy_unstaged(transfer, job->stream, &transfers) != XM_OK)
            stream_poison(job->thread, noted_cause());
    }
    traffic_add(transfer, transfers);
    free(job);
}

static XStatus start_in_background(const Transfer *transfer, size_t side, XStream *stream, Stamp *done) {
    XStream *thread = stream_beside(device_host(), side);
    if (!thread)
        return noted_cause()->status;
    Job *job = malloc(sizeof *job + transfer->count * sizeof(Piece));
    if (!job)
        return fail_records();
    *job = (Job){*transfer, thread, stream, stream_mark(stream)};
    job->transfer.pieces = memcpy(job->pieces, transfer->pieces, transfer->count * sizeof(Piece));
    XStatus status = cpu_backend.call(stream_queue(thread), run_job, job);
    if (status == XM_OK)
        *done = stream_mark(thread);
    else
        free(job);
    return status;
}

/* Handing over costs more than a small copy does, unless that copy has to wait for a GPU. */
static bool is_worth_a_thread(const Transfer *transfer) {
    if (transfer->count == 0 || !(is_on_host(transfer) || needs_staging(transfer)))
        return false;
    return !staging_is_small(transfer) || (needs_staging(transfer) && is_pageable(transfer->to));
}

XStatus transfer_beside(Transfer *transfer, const Fence *after, Stamp *done) {
    *done = 0;
    TRY(check_present(transfer));
    if (has_disk(transfer) && transfer->is_unattended && transfer->count > 0)
        return start_with_disk(transfer, after, done);
    if (has_disk(transfer)) {
        TRY(fence_wait(NULL, after));
        return transfer_run(transfer, NULL);
    }
    size_t side = device_is_host(transfer->to.device) ? SIDE_OUTWARD : SIDE_INWARD;
    XStream *stream = NULL;
    if (!is_on_host(transfer) &&
        !(stream = stream_beside(transfer_device(transfer->to, transfer->from), side)))
        return noted_cause()->status;
    TRY(fence_wait(stream, after));
    if (is_worth_a_thread(transfer))
        return start_in_background(transfer, side, stream, done);
    XStatus status = transfer_run(transfer, stream);
    *done = stream_mark(stream);
    if (stream && device_is_host(transfer->to.device) != device_is_host(transfer->from.device))
        note_backlog(transfer, *done);
    return status;
}
