#include "transfer/cursor.h"

#include "base/thread.h"

bool cursor_deal(Cursor *cursor, size_t bytes, Chunk *chunk) {
    size_t room = bytes;
    lock_briefly(&cursor->lock);
    for (chunk->count = 0; chunk->count < CHUNK_PARTS && cursor->piece != cursor->end;) {
        const Piece *piece = cursor->piece;
        size_t left = piece->bytes - cursor->offset;
        size_t taken = left <= room ? left : round_down(room, 4 * KIB); /* a cut keeps the rest aligned */
        if (taken == 0)
            break;
        chunk->parts[chunk->count++] =
            (Piece){piece->to + cursor->offset, piece->from + cursor->offset, taken};
        room -= taken;
        cursor->offset = taken == left ? 0 : cursor->offset + taken;
        cursor->piece += taken == left;
    }
    cursor->dealt += bytes - room;
    pthread_mutex_unlock(&cursor->lock);
    return chunk->count > 0;
}

void cursor_stop(Cursor *cursor) {
    lock_briefly(&cursor->lock);
    cursor->end = cursor->piece;
    pthread_mutex_unlock(&cursor->lock);
}
