/* The routes from a feed that use no staging slots. */
#include <stdlib.h>

#include "base/workers.h"
#include "transfer/cursor.h"
#include "transfer/routes.h"

/* A whole huge page, so that threads seldom wait for each other's first touch of one. */
static const size_t FEED_CHUNK = 2 * MIB;

typedef struct {
    const Transfer *transfer;
    atomic_size_t dealt;
    atomic_bool failed;
    Cause cause;
} Feeding;

static void read_chunks(void *context) {
    Feeding *feeding = context;
    Feed feed = feeding->transfer->feed;
    Cursor cursor = cursor_at_start(feeding->transfer, &feeding->dealt);
    for (Chunk chunk; !feeding->failed && cursor_deal(&cursor, FEED_CHUNK, &chunk);)
        if (feed.read(feed.context, chunk.parts, chunk.count) != XM_OK &&
            !atomic_exchange(&feeding->failed, true))
            feeding->cause = *noted_cause();
}

XStatus feed_host(const Transfer *transfer) {
    Feeding feeding = {transfer};
    workers_run(transfer->bytes / FEED_CHUNK, read_chunks, &feeding);
    return feeding.failed ? adopt_cause(&feeding.cause) : XM_OK;
}

static XStatus relay_chunk(const Transfer *transfer, Chunk *chunk, char *buffer, XStream *stream,
                           size_t *transfers) {
    Piece pieces[CHUNK_PARTS];
    Transfer bus = {transfer->to, caller_side(), pieces};
    for (Piece *part = chunk->parts; part < chunk->parts + chunk->count; buffer += part++->bytes) {
        transfer_add(&bus, (Piece){part->to, buffer, part->bytes}, 0);
        part->to = buffer;
    }
    TRY(transfer->feed.read(transfer->feed.context, chunk->parts, chunk->count));
    return copy_unstaged(&bus, stream, transfers);
}

XStatus feed_unstaged(const Transfer *transfer, XStream *stream, size_t *transfers) {
    char *buffer = malloc(FEED_CHUNK + CUT_SLACK);
    XStatus status = buffer ? XM_OK : fail_records();
    atomic_size_t dealt = 0;
    Cursor cursor = cursor_at_start(transfer, &dealt);
    for (Chunk chunk; status == XM_OK && cursor_deal(&cursor, FEED_CHUNK, &chunk);)
        status = relay_chunk(transfer, &chunk, buffer, stream, transfers);
    free(buffer);
    return status;
}
