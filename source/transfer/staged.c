/* The route between pageable memory and a GPU: a pipeline of chunks, each through a pinned slot in which it
 * lies as on the GPU, so that a run there is one DMA.
 *
 * Every DMA leaves the bus idle for microseconds, and threads that call the driver at once queue up in it. So
 * the chunks are long, the calling thread alone deals with the device, and all threads share the host's leg
 * of each. */
#include <pthread.h>

#include "base/cache.h"
#include "base/workers.h"
#include "transfer/host_copy.h"
#include "transfer/routes.h"
#include "transfer/slots.h"

enum {
    WORD = 16, /* the widest access of the gather kernel */
    MOST_STAGERS = 14,
    DEPTH = 4,  /* the chunks under way */
    SHARES = 32 /* of each one's host leg */
};

/* Below this, waking the workers takes longer than one thread does. */
static const size_t SMALL_TRANSFER = 1 * MIB;

static const size_t LEAST_CHUNK = 512 * KIB;
static const size_t LEAST_SHARE = 64 * KIB;
static const unsigned CLOSED = UINT32_MAX;

/* It is large, and lies at the head of its slot. */
typedef struct { // NOLINT(clang-analyzer-optin.performance.Padding): the counter has a line of its own
    Slot slot;
    Chunk chunk; /* the host's leg */
    size_t bytes;
    Transfer bus;
    Piece bus_pieces[CHUNK_PARTS];
    _Alignas(CACHE_LINE) atomic_uint shares_left; /* once it is open */
} Stage;

/* A chunk is begun, opened to the threads, and ended. Going up it crosses the bus last, and going down first.
 */
typedef struct { // NOLINT(clang-analyzer-optin.performance.Padding): what threads watch has lines of its own
    const Transfer *transfer;
    XStream *stream;
    bool upward;
    SlotSize size;
    unsigned shares;
    pthread_t caller;
    atomic_size_t dealt;
    Cursor cursor;
    Stage *stages[DEPTH];
    unsigned begun, opened, ended;
    size_t transfers;
    atomic_flag task_taken;
    Stamp sent[2]; /* the latest two chunks to go up */
    _Atomic Landing landing;
    atomic_bool failed;
    Cause cause;
    _Alignas(CACHE_LINE) atomic_uint offered; /* the shares of all chunks that have been opened; or CLOSED */
    _Alignas(CACHE_LINE) atomic_uint taken;
} Staging;

static void note_failure(Staging *staging) {
    if (!atomic_exchange(&staging->failed, true))
        staging->cause = *noted_cause();
}

/* ---- the host's leg, on any thread ---- */

static void copy_share(Staging *staging, Stage *stage, size_t share) {
    size_t bytes = max_size(divide_up(stage->bytes, staging->shares), LEAST_SHARE);
    Transfer leg = {.pieces = stage->chunk.parts, .count = stage->chunk.count, .bytes = stage->bytes};
    Feed feed = staging->transfer->feed;
    Chunk part;
    if (!chunk_cut(&part, &leg, share * bytes, bytes) || staging->failed)
        return;
    Landing landing = staging->landing;
    if (!feed.read)
        copy_chunk(&part, landing);
    else if (feed.read(feed.context, part.parts, part.count) != XM_OK)
        note_failure(staging);
    for (size_t i = 0; feed.read && landing == IN_SHARED_CACHE && i < part.count; i++)
        cache_demote(part.parts[i].to, part.parts[i].bytes);
}

/* False if none of those on offer is left. */
static bool take_share(Staging *staging, unsigned offered) {
    unsigned share = staging->taken;
    while (share < offered && !atomic_compare_exchange_weak(&staging->taken, &share, share + 1)) {
    }
    if (share >= offered)
        return false;
    Stage *stage = staging->stages[share / staging->shares % DEPTH];
    copy_share(staging, stage, share % staging->shares);
    stage->shares_left--;
    return true;
}

static void help(Staging *staging) {
    Task task = staging->transfer->meanwhile;
    if (task.run && !atomic_flag_test_and_set(&staging->task_taken))
        task.run(task.context);
    for (unsigned offered; (offered = staging->offered) != CLOSED;)
        if (!take_share(staging, offered))
            workers_await(&staging->offered, offered);
}

/* ---- the rest, on the calling thread ---- */

/* The bus idles while the first chunk is filled, and after the last has come down. So those are short, and
 * their neighbours grow no faster than threads that are a little quicker than the bus can keep up with. */
static size_t chunk_bytes(const Staging *staging) {
    size_t total = staging->transfer->bytes;
    if (staging->size == SMALL_SLOTS)
        return total;
    size_t dealt = min_size(staging->dealt, total);
    size_t bytes = staging->upward ? dealt / 3 : min_size(max_size(dealt, 2 * MIB), (total - dealt) / 2);
    return clamp_size(bytes, LEAST_CHUNK,
                      slot_bytes(LARGE_SLOTS) - sizeof(Stage) - 2 * (size_t)CUT_SLACK -
                          (size_t)CHUNK_PARTS * WORD);
}

/* Splits each part's way in two at the slot: the chunk keeps the host's leg, and the stage's `bus` gets the
 * other. */
static void route_through_slot(const Staging *staging, Stage *stage) {
    Side slot = {device_host(), .pinned = true, .seamless = true};
    stage->bus = (Transfer){staging->upward ? staging->transfer->to : slot,
                            staging->upward ? slot : staging->transfer->from, stage->bus_pieces};
    stage->bytes = 0;
    char *at = stage->slot.memory + round_up(sizeof *stage, CUT_SLACK);
    for (Piece *part = stage->chunk.parts; part < stage->chunk.parts + stage->chunk.count;
         at += part++->bytes) {
        at += ((uintptr_t)(staging->upward ? part->to : part->from) - (uintptr_t)at) % WORD;
        transfer_add(
            &stage->bus,
            staging->upward ? (Piece){part->to, at, part->bytes} : (Piece){at, part->from, part->bytes}, 0);
        *part = staging->upward ? (Piece){at, part->from, part->bytes} : (Piece){part->to, at, part->bytes};
        stage->bytes += part->bytes;
    }
}

static XStatus cross_bus(Staging *staging, Stage *stage) {
    XStatus status = copy_directly(&stage->bus, staging->stream, &staging->transfers);
    stage->slot.last_use = stream_mark(staging->stream);
    return status;
}

/* Begins the next chunk, if there is one, and a stage and a slot for it. */
static bool try_to_begin(Staging *staging, XStatus *status) {
    Slot slot;
    if (staging->begun - staging->ended == DEPTH || cursor_is_done(&staging->cursor) ||
        !slot_take(staging->size, &slot, staging->stream, staging->begun == staging->ended))
        return false;
    Stage *stage = staging->stages[staging->begun++ % DEPTH] = (Stage *)slot.memory;
    stage->slot = slot;
    (void)cursor_deal(&staging->cursor, chunk_bytes(staging), &stage->chunk);
    route_through_slot(staging, stage);
    if (!staging->upward && (*status = stream_wait(staging->stream, stage->slot.last_use)) == XM_OK)
        *status = cross_bus(staging, stage);
    return true;
}

static XStatus open_next(Staging *staging) {
    Stage *stage = staging->stages[staging->opened % DEPTH];
    TRY(stream_wait(NULL, stage->slot.last_use));
    stage->shares_left = staging->shares;
    staging->offered = ++staging->opened * staging->shares;
    return XM_OK;
}

/* Where a long upload leaves its slots. A GPU reads the shared cache fastest, but that takes the threads
 * longest, so they use it only while they are ahead of the bus. It reads a core's own cache slowest, which
 * pays only where the source needs all the bandwidth of main memory. */
static Landing choose_landing(const Staging *staging) {
    if (!staging->upward || staging->size == SMALL_SLOTS)
        return IN_OWN_CACHE;
    if ((DEPTH + SLOTS_A_STREAM) * slot_bytes(LARGE_SLOTS) > cache_bytes())
        return IN_MEMORY;
    if (cache_can_demote() && !stamp_poll(staging->sent[0]))
        return IN_SHARED_CACHE;
    return 2 * staging->transfer->bytes > cache_bytes() ? IN_OWN_CACHE : IN_MEMORY;
}

static XStatus send_up(Staging *staging, Stage *stage) {
    TRY(cross_bus(staging, stage));
    staging->landing = choose_landing(staging);
    staging->sent[0] = staging->sent[1];
    staging->sent[1] = stage->slot.last_use;
    return XM_OK;
}

static XStatus end_oldest(Staging *staging, bool is_copied) {
    Stage *stage = staging->stages[staging->ended++ % DEPTH];
    XStatus status = is_copied && staging->upward ? send_up(staging, stage) : XM_OK;
    slot_give(staging->size, stage->slot);
    return status;
}

/* Does what is most urgent: keeping the bus busy, then the threads, and only then its own part of the
 * copying. */
static XStatus take_step(Staging *staging) {
    Stage *oldest = staging->stages[staging->ended % DEPTH];
    unsigned left = staging->ended < staging->opened ? oldest->shares_left : 1;
    bool may_open = staging->opened < staging->begun;
    XStatus status = XM_OK;
    if (left == 0)
        return end_oldest(staging, !staging->failed);
    if (may_open && staging->shares > 1 &&
        stamp_poll(staging->stages[staging->opened % DEPTH]->slot.last_use))
        return open_next(staging);
    if (try_to_begin(staging, &status) || take_share(staging, staging->offered))
        return status;
    if (may_open && (!staging->upward || staging->ended == staging->opened))
        return open_next(staging);
    workers_await(&oldest->shares_left, left);
    return XM_OK;
}

static void take_part(void *context) {
    Staging *staging = context;
    if (!pthread_equal(staging->caller, pthread_self())) {
        help(staging);
        return;
    }
    while (!staging->failed && (staging->ended < staging->begun || !cursor_is_done(&staging->cursor)))
        if (take_step(staging) != XM_OK)
            note_failure(staging);
    staging->offered = CLOSED;
}

bool staging_is_small(const Transfer *transfer) {
    return transfer->bytes <= SMALL_TRANSFER;
}

bool staging_prepare(const Transfer *transfer) {
    return staging_is_small(transfer)
               ? slots_prepare(SMALL_SLOTS, 1)
               : slots_prepare(LARGE_SLOTS,
                               min_size(divide_up(transfer->bytes, 2 * MIB), DEPTH + SLOTS_A_STREAM));
}

/* Waking the workers takes long, so the first chunks are begun before that. */
XStatus copy_staged(const Transfer *transfer, XStream *stream, size_t *transfers) {
    size_t threads = staging_is_small(transfer) ? 1
                                                : min_size(transfer->bytes / LEAST_CHUNK,
                                                           min_size(MOST_STAGERS, workers_available()));
    Staging staging = {transfer,
                       stream,
                       device_is_host(transfer->from.device),
                       staging_is_small(transfer) ? SMALL_SLOTS : LARGE_SLOTS,
                       threads > 1 ? SHARES : 1,
                       pthread_self(),
                       .task_taken = ATOMIC_FLAG_INIT};
    staging.cursor = cursor_at_start(transfer, &staging.dealt);
    staging.landing = choose_landing(&staging);
    XStatus status = XM_OK;
    while (status == XM_OK && try_to_begin(&staging, &status)) {
    }
    if (status == XM_OK && staging.upward && staging.begun > 0 &&
        stamp_passed(staging.stages[0]->slot.last_use))
        status = open_next(&staging);
    if (status == XM_OK)
        workers_run(threads, take_part, &staging);
    while (staging.ended < staging.begun)
        (void)end_oldest(&staging, false);
    *transfers += staging.transfers;
    return staging.failed ? adopt_cause(&staging.cause) : status;
}
