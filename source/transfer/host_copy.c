#include "transfer/host_copy.h"

#include <string.h>

#include "base/workers.h"
#include "transfer/routes.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

static const size_t HOST_CHUNK = 512 * KIB;
static const size_t WORTH_STREAMING = 16 * MIB;

#ifdef __SSE2__
enum { LINE = 64 };

static void stream_piece(Piece piece) {
    size_t done = min_size(piece.bytes, -(uintptr_t)piece.to % LINE);
    memcpy(piece.to, piece.from, done);
    for (; piece.bytes - done >= LINE; done += LINE) {
        __m128i line[LINE / sizeof(__m128i)];
        memcpy(line, piece.from + done, LINE);
        for (size_t i = 0; i < COUNT_OF(line); i++)
            _mm_stream_si128((__m128i *)(piece.to + done) + i, line[i]);
    }
    memcpy(piece.to + done, piece.from + done, piece.bytes - done);
}
#endif

void copy_chunk(const Chunk *chunk, bool streaming) {
#ifdef __SSE2__
    if (streaming) {
        for (size_t i = 0; i < chunk->count; i++)
            stream_piece(chunk->parts[i]);
        _mm_sfence();
        return;
    }
#endif
    (void)streaming;
    for (size_t i = 0; i < chunk->count; i++)
        memcpy(chunk->parts[i].to, chunk->parts[i].from, chunk->parts[i].bytes);
}

typedef struct {
    Cursor cursor;
    bool streaming;
} HostCopy;

static void copy_chunks(void *context) {
    HostCopy *copy = context;
    for (Chunk chunk; cursor_deal(&copy->cursor, HOST_CHUNK, &chunk);)
        copy_chunk(&chunk, copy->streaming);
}

void copy_on_host(const Transfer *transfer, size_t *transfers) {
    HostCopy copy = {cursor_at_start(transfer), transfer->bytes >= WORTH_STREAMING};
    workers_run(transfer->bytes / HOST_CHUNK, copy_chunks, &copy);
    ++*transfers;
}
