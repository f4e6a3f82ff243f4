#include "io/stream_in.h"

#include <stdlib.h>

#include "base/clock.h"
#include "io/page_cache.h"

/* Long enough for the kernel to see a reader as sequential. Cuts keep the pieces' alignment. */
static const size_t STRETCH = 16 * MIB;
static const size_t WIDEST_GAP = 256 * KIB;

/* The route drains at the end of a slice, so that takes as long as the caller can go without news. */
enum { SLICE_NANOSECONDS = 75000000 };
static const size_t LONGEST_SLICE = 1024 * MIB;

typedef struct {
    const Intake *intake;
    Transfer rest;
    Piece *pieces; /* of a slice */
    Stretch *stretches;
    size_t count;
    ReadAhead ahead;
    Disk *disk;        /* for direct reads, or NULL */
    size_t lengths[2]; /* of the next slice that is not cached, and that is */
} Stream;

/* ---- stretches ---- */

static bool takes(const Stretch *stretch, size_t position, size_t bytes) {
    return position >= stretch->end && position - stretch->end <= WIDEST_GAP &&
           stretch->bytes + bytes <= STRETCH;
}

static size_t list_stretches(const Transfer *transfer, Stretch *stretches) {
    size_t count = 0;
    for (const Piece *piece = transfer->pieces; piece < transfer->pieces + transfer->count; piece++) {
        for (size_t done = 0; done < piece->bytes; done += STRETCH) {
            size_t position = (size_t)piece->from + done;
            size_t bytes = min_size(piece->bytes - done, STRETCH);
            if (count == 0 || !takes(&stretches[count - 1], position, bytes))
                stretches[count++] = (Stretch){position};
            stretches[count - 1].end = position + bytes;
            stretches[count - 1].bytes += bytes;
        }
    }
    return count;
}

/* ---- slices ---- */

/* Takes so many bytes from the front of what is left. With a disk, they come from that. */
static Transfer cut_slice(Stream *stream, size_t bytes, const Disk *disk) {
    Transfer slice = {stream->rest.to, caller_side(), stream->pieces,
                      .feed = disk ? (Feed){0} : stream->rest.feed};
    slice.from.on_disk = disk != NULL;
    while (slice.bytes < bytes) {
        Piece *rest = stream->rest.pieces;
        size_t part = min_size(rest->bytes, bytes - slice.bytes);
        transfer_add(&slice,
                     (Piece){rest->to, disk ? disk_address(disk, (size_t)rest->from) : rest->from, part}, 0);
        *rest = (Piece){rest->to + part, rest->from + part, rest->bytes - part};
        stream->rest.pieces += rest->bytes == 0;
    }
    return slice;
}

/* Before any rate is known. New memory of the host may be slow to touch. */
static size_t first_from_cache(Side to) {
    return to.on_disk ? STRETCH : device_is_host(to.device) ? 64 * MIB : 512 * MIB;
}

static XStatus await_stretch(const Stream *stream, Stretch *stretch) {
    while (!stretch->is_cached &&
           !read_ahead_await(&stream->ahead, stretch, (struct timespec){.tv_nsec = SLICE_NANOSECONDS}))
        TRY(meter_advance(stream->intake->meter, 0));
    return XM_OK;
}

static bool may_join(const Stream *stream, const Stretch *first, const Stretch *next) {
    return next < stream->stretches + stream->count && next->is_cached == first->is_cached &&
           (next->is_cached || next->has_arrived || stream->ahead.threads == 0);
}

/* Runs one that begins with `*next`, and advances that. */
static XStatus run_slice(Stream *stream, Stretch **next) {
    const Intake *intake = stream->intake;
    Stretch *first = (*next)++;
    TRY(await_stretch(stream, first));
    size_t *length = &stream->lengths[first->is_cached];
    size_t bytes = first->bytes;
    while (bytes < *length && may_join(stream, first, *next))
        bytes += (*next)++->bytes;

    const Disk *disk = first->is_cached ? NULL : stream->disk;
    Transfer slice = cut_slice(stream, bytes, disk);
    uint64_t start = nanoseconds_now();
    TRY(move_transfer(intake->move, 0, &slice));
    size_t in_time = bytes * SLICE_NANOSECONDS / (nanoseconds_now() - start + 1);
    *length = min_size(in_time, min_size(4 * max_size(*length, bytes), LONGEST_SLICE));
    if (intake->spares_cache && !first->is_cached && !disk)
        for (const Stretch *stretch = first; stretch < *next; stretch++)
            page_cache_forget(intake->input, stretch->begin, stretch->end - stretch->begin);
    return meter_advance(intake->meter, bytes);
}

/* Without a disk, as where the file cannot be opened again, the feed serves. */
static void choose_ways(Stream *stream) {
    const Intake *intake = stream->intake;
    page_cache_survey(intake->input, stream->stretches, stream->count);
    if (!intake->spares_cache)
        read_ahead_begin(&stream->ahead, intake->input, stream->stretches, stream->count);
    else if (!intake->needs_feed)
        stream->disk = disk_open(intake->input->descriptor, &intake->input->as_opened, intake->path);
}

static XStatus run_slices(Stream *stream) {
    stream->count = list_stretches(&stream->rest, stream->stretches);
    if (stream->intake->spares_cache || stream->rest.bytes > STRETCH)
        choose_ways(stream);
    for (Stretch *next = stream->stretches; next < stream->stretches + stream->count;)
        TRY(run_slice(stream, &next));
    return XM_OK;
}

XStatus stream_in(const Intake *intake, Transfer *transfer) {
    if (transfer->count == 0)
        return XM_OK;
    Stream stream = {intake, *transfer, calloc(transfer->count, sizeof(Piece)),
                     calloc(transfer->count + transfer->bytes / STRETCH, sizeof(Stretch)),
                     .lengths = {STRETCH, first_from_cache(transfer->to)}};
    XStatus status = stream.pieces && stream.stretches ? run_slices(&stream) : fail_records();
    read_ahead_end(&stream.ahead);
    if (stream.disk)
        disk_release(stream.disk);
    free(stream.pieces);
    free(stream.stretches);
    return status;
}
