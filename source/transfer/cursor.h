/* Deals a transfer out to threads, a chunk at a time. */
#ifndef XMEM_TRANSFER_CURSOR_H
#define XMEM_TRANSFER_CURSOR_H

#include <pthread.h>
#include <stdatomic.h>

#include "transfer/transfer.h"

enum { CHUNK_PARTS = 512 };

typedef struct {
    size_t count;
    Piece parts[CHUNK_PARTS];
} Chunk;

typedef struct {
    pthread_mutex_t lock;
    const Piece *piece, *end;
    size_t offset;       /* within the piece */
    atomic_size_t dealt; /* bytes */
} Cursor;

static inline Cursor cursor_at_start(const Transfer *transfer) {
    return (Cursor){PTHREAD_MUTEX_INITIALIZER, transfer->pieces, transfer->pieces + transfer->count};
}

/* Fills the chunk with up to `bytes` of what is left; false if nothing is. */
bool cursor_deal(Cursor *cursor, size_t bytes, Chunk *chunk);

/* Deals no more. */
void cursor_stop(Cursor *cursor);

#endif
