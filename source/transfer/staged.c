/* The route between pageable memory and a GPU. Threads copy chunks through pinned slots while other chunks
 * are in flight. A slot holds its chunk as it lies on the GPU, so that a run there is one DMA. */
#include "base/cache.h"
#include "base/workers.h"
#include "transfer/host_copy.h"
#include "transfer/routes.h"
#include "transfer/slots.h"

enum {
    WORD = 16, /* the widest access of the gather kernel */
    MOST_STAGERS = 14
};
_Static_assert((int)MOST_STAGERS <= STAGING_STREAMS, "each stager has a stream of its own");

/* Below this, waking the workers takes longer than one thread does. */
static const size_t SMALL_TRANSFER = 1 * MIB;

static const size_t LEAST_CHUNK = 512 * KIB;
static const size_t MOST_CHUNK = SLOT_BYTES - CUT_SLACK - (size_t)CHUNK_PARTS * WORD;

typedef struct {
    const Transfer *transfer;
    bool upward;
    size_t threads;
    Stamp after;
    atomic_size_t dealt;
    atomic_size_t arrivals;
    atomic_size_t transfers;
    _Atomic Stamp stream_work[STAGING_STREAMS];
    atomic_bool failed;
    Cause cause;
} Staging;

/* A chunk on its way through a slot. */
typedef struct {
    Slot slot;
    Chunk chunk;
} Stage;

/* The bus idles while the first chunks are staged and the last ones are unstaged, so those are short. */
static size_t chunk_bytes(const Staging *staging) {
    size_t total = staging->transfer->bytes;
    if (total <= SMALL_TRANSFER)
        return total;
    size_t dealt = min_size(staging->dealt, total);
    size_t from_edge = staging->upward ? dealt : min_size(dealt, total - dealt);
    return clamp_size(from_edge / staging->threads, LEAST_CHUNK, MOST_CHUNK);
}

/* Splits each part's way in two at the slot: the chunk keeps the host's leg, and `bus` gets the other. */
static void route_through_slot(const Staging *staging, Stage *stage, Transfer *bus) {
    char *at = stage->slot.memory;
    for (size_t i = 0; i < stage->chunk.count; i++) {
        Piece *part = &stage->chunk.parts[i];
        at += ((uintptr_t)(staging->upward ? part->to : part->from) - (uintptr_t)at) % WORD;
        if (staging->upward) {
            transfer_add(bus, (Piece){part->to, at, part->bytes}, 0);
            part->to = at;
        } else {
            transfer_add(bus, (Piece){at, part->from, part->bytes}, 0);
            part->from = at;
        }
        at += part->bytes;
    }
}

/* Filling slots past the caches is the faster way, unless the source has to come from main memory while the
 * ring could stay in the cache. */
static bool fills_by_streaming(const Staging *staging) {
    size_t total = staging->transfer->bytes;
    return total > SMALL_TRANSFER &&
           (total <= cache_bytes() || staging->threads * SLOTS_A_STREAM * SLOT_BYTES > cache_bytes());
}

static XStatus fill_slot(const Staging *staging, const Chunk *chunk) {
    Feed feed = staging->transfer->feed;
    if (feed.read)
        return feed.read(feed.context, chunk->parts, chunk->count);
    copy_chunk(chunk, fills_by_streaming(staging));
    return XM_OK;
}

/* Queues the chunk's leg over the bus, having first filled the slot if it goes up. */
static XStatus send_stage(Staging *staging, Stage *stage, XStream *stream) {
    Side slot = {device_host(), .pinned = true, .seamless = true};
    Piece pieces[CHUNK_PARTS];
    Transfer bus = {staging->upward ? staging->transfer->to : slot,
                    staging->upward ? slot : staging->transfer->from, pieces};
    route_through_slot(staging, stage, &bus);
    TRY(stream_wait(staging->upward ? NULL : stream, stage->slot.last_use));
    if (staging->upward)
        TRY(fill_slot(staging, &stage->chunk));
    size_t transfers = 0;
    XStatus status = copy_directly(&bus, stream, &transfers);
    stage->slot.last_use = stream_mark(stream);
    staging->transfers += transfers;
    return status;
}

static XStatus stage_upward(Staging *staging, XStream *stream) {
    Cursor cursor = cursor_at_start(staging->transfer, &staging->dealt);
    Stage stage;
    XStatus status = XM_OK;
    while (status == XM_OK && cursor_deal(&cursor, chunk_bytes(staging), &stage.chunk)) {
        slot_take(&stage.slot, stream, true);
        status = send_stage(staging, &stage, stream);
        slot_give(stage.slot);
    }
    return status;
}

/* Sends the next chunk down, if there is one and a slot for it. The stage then holds that slot. */
static bool fetch(Staging *staging, Cursor *cursor, Stage *stage, XStream *stream, bool needed,
                  XStatus *status) {
    if (*status != XM_OK || cursor_is_done(cursor) || !slot_take(&stage->slot, stream, needed))
        return false;
    bool dealt = cursor_deal(cursor, chunk_bytes(staging), &stage->chunk);
    if (dealt)
        *status = send_stage(staging, stage, stream);
    else
        slot_give(stage->slot);
    return dealt;
}

/* One chunk is in flight while the one before it is copied out. */
static XStatus stage_downward(Staging *staging, XStream *stream) {
    Cursor cursor = cursor_at_start(staging->transfer, &staging->dealt);
    Stage stages[2];
    XStatus status = XM_OK;
    bool fetched = false;
    for (int turn = 0; fetched || fetch(staging, &cursor, &stages[turn], stream, true, &status);
         turn = !turn) {
        fetched = fetch(staging, &cursor, &stages[!turn], stream, false, &status);
        if (status == XM_OK)
            status = stream_wait(NULL, stages[turn].slot.last_use);
        if (status == XM_OK)
            copy_chunk(&stages[turn].chunk, false);
        slot_give(stages[turn].slot);
    }
    return status;
}

static XStatus stage_chunks(Staging *staging, XStream *stream) {
    return staging->upward ? stage_upward(staging, stream) : stage_downward(staging, stream);
}

static XStatus stage_on_stream(Staging *staging, size_t stager) {
    const Device *gpu = transfer_device(staging->transfer->to, staging->transfer->from);
    XStream *stream = stream_beside(gpu, SIDE_FIRST_STAGING + stager);
    if (!stream)
        return noted_cause()->status;
    TRY(stream_wait(stream, staging->after));
    XStatus status = stage_chunks(staging, stream);
    stamp_raise(&staging->stream_work[stager], stream_now(stream));
    return status;
}

static void stage_as_worker(void *context) {
    Staging *staging = context;
    size_t arrival = staging->arrivals++;
    Task task = staging->transfer->meanwhile;
    if (arrival == 0 && task.run)
        task.run(task.context);
    if (stage_on_stream(staging, arrival % MOST_STAGERS) != XM_OK &&
        !atomic_exchange(&staging->failed, true)) {
        staging->cause = *noted_cause();
        staging->dealt += staging->transfer->bytes; /* which stops the others */
    }
}

/* No stager's work may outlive the call unseen, so a wait that the device refuses is made on the host. */
static XStatus join_streams(const Staging *staging, XStream *stream) {
    XStatus status = XM_OK;
    for (size_t stager = 0; stager < STAGING_STREAMS; stager++)
        if (stream_wait(stream, staging->stream_work[stager]) != XM_OK &&
            stream_wait(NULL, staging->stream_work[stager]) != XM_OK)
            status = XM_ERR_DEVICE;
    return status;
}

bool staging_is_small(const Transfer *transfer) {
    return transfer->bytes <= SMALL_TRANSFER;
}

static size_t count_stagers(const Transfer *transfer) {
    return clamp_size(transfer->bytes / LEAST_CHUNK, 1, min_size(MOST_STAGERS, workers_available()));
}

bool staging_prepare(const Transfer *transfer) {
    size_t chunks = divide_up(transfer->bytes, LEAST_CHUNK);
    return slots_prepare(
        staging_is_small(transfer) ? 1 : min_size(chunks, SLOTS_A_STREAM * count_stagers(transfer)));
}

XStatus copy_staged(const Transfer *transfer, XStream *stream, size_t *transfers) {
    Staging staging = {transfer, device_is_host(transfer->from.device), 1};
    XStatus status = stage_chunks(&staging, stream);
    *transfers += staging.transfers;
    return status;
}

XStatus copy_staged_by_workers(const Transfer *transfer, Stamp after, XStream *stream, size_t *transfers) {
    Staging staging = {transfer, device_is_host(transfer->from.device), count_stagers(transfer), after};
    workers_run(staging.threads, stage_as_worker, &staging);
    *transfers += staging.transfers;
    XStatus joined = staging.upward || staging.failed ? join_streams(&staging, stream) : XM_OK;
    return staging.failed ? adopt_cause(&staging.cause) : joined;
}
