/* Deals a transfer out to threads, a chunk at a time. */
#ifndef XMEM_TRANSFER_CURSOR_H
#define XMEM_TRANSFER_CURSOR_H

#include <stdatomic.h>

#include "transfer/transfer.h"

enum { CHUNK_PARTS = 512, CUT_SLACK = 4096 };

typedef struct {
    size_t count;
    Piece parts[CHUNK_PARTS];
} Chunk;

/* One thread's way through a transfer. The threads share only the count of bytes dealt, and each finds the
 * pieces of its own stretches. */
typedef struct {
    const Transfer *transfer;
    atomic_size_t *dealt;
    size_t next, end; /* what is left of its latest stretch */
    const Piece *piece;
    size_t piece_begin;
} Cursor;

static inline Cursor cursor_at_start(const Transfer *transfer, atomic_size_t *dealt) {
    return (Cursor){transfer, dealt, .piece = transfer->pieces};
}

static inline bool cursor_is_done(const Cursor *cursor) {
    return cursor->next == cursor->end && *cursor->dealt >= cursor->transfer->bytes;
}

/* Fills the chunk from the cursor's stretch, taking a new one of `bytes` if that is used up; false if nothing
 * is left. A chunk is less than CUT_SLACK longer than its stretch. */
bool cursor_deal(Cursor *cursor, size_t bytes, Chunk *chunk);

/* Fills the chunk from one stretch of a transfer that has no more pieces than a chunk; false if it gets none.
 */
bool chunk_cut(Chunk *chunk, const Transfer *transfer, size_t begin, size_t bytes);

#endif
