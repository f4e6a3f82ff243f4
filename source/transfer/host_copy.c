#include "transfer/host_copy.h"

#include <string.h>

#include "base/cache.h"
#include "base/workers.h"
#include "transfer/routes.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#ifdef __SSE2__
static const size_t STREAM_LEAD = 4 * KIB;

/* While it copies one part it asks for what follows, since the processor foresees nothing past a page's end.
 */
static void stream_part(Piece part, const char *next) {
    size_t done = min_size(part.bytes, -(uintptr_t)part.to % CACHE_LINE);
    memcpy(part.to, part.from, done);
    size_t lead = min_size(STREAM_LEAD, part.bytes);
    for (; part.bytes - done >= CACHE_LINE; done += CACHE_LINE) {
        size_t ahead = done + lead;
        __builtin_prefetch(ahead < part.bytes ? part.from + ahead : next + (ahead - part.bytes), 0, 2);
        for (size_t at = done; at < done + CACHE_LINE; at += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(part.to + at), _mm_loadu_si128((const __m128i *)(part.from + at)));
    }
    memcpy(part.to + done, part.from + done, part.bytes - done);
}
#endif

static void copy_and_demote(Piece part) {
    for (size_t done = 0, bytes = 0; done < part.bytes; done += bytes) {
        bytes = min_size(part.bytes - done, 8 * KIB);
        cache_demote(memcpy(part.to + done, part.from + done, bytes), bytes);
    }
}

void copy_chunk(const Chunk *chunk, Landing landing) {
#ifdef __SSE2__
    if (landing == IN_MEMORY) {
        for (size_t i = 0; i < chunk->count; i++)
            stream_part(chunk->parts[i], chunk->parts[min_size(i + 1, chunk->count - 1)].from);
        _mm_sfence();
        return;
    }
#endif
    for (const Piece *part = chunk->parts; part < chunk->parts + chunk->count; part++) {
        if (landing == IN_SHARED_CACHE)
            copy_and_demote(*part);
        else
            memcpy(part->to, part->from, part->bytes);
    }
}

typedef struct {
    const Transfer *transfer;
    size_t grain;
    atomic_size_t dealt;
} HostCopy;

static void copy_chunks(void *context) {
    HostCopy *copy = context;
    Cursor cursor = cursor_at_start(copy->transfer, &copy->dealt);
    for (Chunk chunk; cursor_deal(&cursor, copy->grain, &chunk);)
        copy_chunk(&chunk, 2 * copy->transfer->bytes > cache_bytes() ? IN_MEMORY : IN_OWN_CACHE);
}

void copy_on_host(const Transfer *transfer, size_t *transfers) {
    size_t grain = workers_copy_grain(transfer->bytes);
    workers_run(divide_up(transfer->bytes, grain), copy_chunks, &(HostCopy){transfer, grain});
    ++*transfers;
}
