#include "transfer/cursor.h"

/* Where a stretch that begins or ends at `position` cuts the cursor's piece. Cuts keep the piece's alignment.
 */
static size_t cut_at(const Cursor *cursor, size_t position) {
    size_t offset = position - cursor->piece_begin;
    return offset >= cursor->piece->bytes ? cursor->piece->bytes : round_down(offset, CUT_SLACK);
}

static void fill_from_stretch(Cursor *cursor, Chunk *chunk) {
    while (cursor->next < cursor->end && chunk->count < CHUNK_PARTS) {
        while (cursor->piece_begin + cursor->piece->bytes <= cursor->next)
            cursor->piece_begin += cursor->piece++->bytes;
        const Piece *piece = cursor->piece;
        size_t begin = cut_at(cursor, cursor->next);
        size_t end = cut_at(cursor, cursor->end);
        if (begin < end)
            chunk->parts[chunk->count++] = (Piece){piece->to + begin, piece->from + begin, end - begin};
        cursor->next = min_size(cursor->piece_begin + piece->bytes, cursor->end);
    }
}

bool cursor_deal(Cursor *cursor, size_t bytes, Chunk *chunk) {
    size_t total = cursor->transfer->bytes;
    for (chunk->count = 0; chunk->count == 0 && !cursor_is_done(cursor);) {
        if (cursor->next == cursor->end) {
            cursor->next = min_size(atomic_fetch_add(cursor->dealt, bytes), total);
            cursor->end = min_size(cursor->next + bytes, total);
        }
        fill_from_stretch(cursor, chunk);
    }
    return chunk->count > 0;
}

bool chunk_cut(Chunk *chunk, const Transfer *transfer, size_t begin, size_t bytes) {
    chunk->count = 0;
    fill_from_stretch(
        &(Cursor){transfer, NULL, begin, min_size(begin + bytes, transfer->bytes), transfer->pieces}, chunk);
    return chunk->count > 0;
}
