/* The scratch stack: a list of a pool's raw blocks, and a top that moves along it. */
#include "xmem/scratch.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "buffer/pool.h"

static const size_t DEFAULT_CHUNK_BYTES = MIB;

typedef struct Chunk {
    struct Chunk *next;
    char *memory;
    size_t bytes;
} Chunk;

typedef struct {
    Chunk *chunk;
    size_t offset; /* in the chunk */
    size_t used;   /* in all chunks up to here */
} Level;

typedef struct {
    XScratchMark id;
    Level level;
} Mark;

struct XScratch {
    XMem *pool;
    size_t chunk_bytes;
    Chunk bottom; /* it has no memory, and heads the list */
    Level top;
    Stamp latest_call; /* only its stream matters */
    Mark *marks;       /* the innermost is last */
    size_t mark_count, mark_room;
};

/* A size that no pool can meet is left for the pool to refuse. */
static size_t whole_steps(const XMem *pool, size_t bytes) {
    return bytes > INT64_MAX ? bytes : pool_round(pool, max_size(bytes, 1));
}

/* Orders the current stream behind all that the stack's previous stream has been given. */
static XStatus follow_current_stream(XScratch *scratch) {
    XStream *stream = stream_current(pool_device(scratch->pool));
    Stamp now = stream_now(stream);
    if (scratch->latest_call != 0 && !same_stream(scratch->latest_call, now))
        TRY(stream_wait(stream, stream_now_by_number(stamp_stream_number(scratch->latest_call))));
    scratch->latest_call = now;
    return XM_OK;
}

/* ---- chunks ---- */

static Chunk *add_chunk_after(XMem *pool, Chunk *below, size_t bytes) {
    Chunk *chunk = malloc(sizeof *chunk);
    if (!chunk) {
        (void)fail_records();
        return NULL;
    }
    *chunk = (Chunk){below->next, xm_alloc(pool, bytes), bytes};
    if (!chunk->memory) {
        free(chunk);
        return NULL;
    }
    return below->next = chunk;
}

static XStatus drop_chunk_after(XMem *pool, Chunk *below) {
    Chunk *chunk = below->next;
    TRY(xm_free(pool, chunk->memory));
    below->next = chunk->next;
    free(chunk);
    return XM_OK;
}

static XStatus drop_all_after(XScratch *scratch, Chunk *below) {
    TRY(follow_current_stream(scratch));
    while (below->next)
        TRY(drop_chunk_after(scratch->pool, below));
    return XM_OK;
}

/* A spare chunk that is too small is replaced, so that requests that keep growing leave no trail of them. */
static Chunk *next_chunk(XScratch *scratch, size_t size) {
    Chunk *below = scratch->top.chunk;
    if (below->next && below->next->bytes >= size)
        return below->next;
    if (below->next && drop_chunk_after(scratch->pool, below) != XM_OK)
        return NULL;
    return add_chunk_after(scratch->pool, below, max_size(size, scratch->chunk_bytes));
}

static void *take(XScratch *scratch, size_t size) {
    Level *top = &scratch->top;
    if (pool_check_present(scratch->pool) != XM_OK || follow_current_stream(scratch) != XM_OK)
        return NULL;
    if (size > top->chunk->bytes - top->offset) {
        Chunk *next = next_chunk(scratch, size);
        if (!next)
            return NULL;
        *top = (Level){next, 0, top->used};
    }
    char *memory = top->chunk->memory + top->offset;
    top->offset += size;
    top->used += size;
    return memory;
}

/* ---- marks ---- */

static XStatus push_mark(XScratch *scratch) {
    static _Atomic XScratchMark marks_made;
    if (scratch->mark_count == scratch->mark_room) {
        size_t room = max_size(2 * scratch->mark_room, 8);
        Mark *marks = realloc(scratch->marks, room * sizeof *marks);
        if (!marks)
            return fail_records();
        scratch->marks = marks;
        scratch->mark_room = room;
    }
    scratch->marks[scratch->mark_count++] = (Mark){++marks_made, scratch->top};
    return XM_OK;
}

static XStatus rewind_to(XScratch *scratch, XScratchMark id) {
    for (size_t depth = scratch->mark_count; depth-- > 0;) {
        if (scratch->marks[depth].id == id) {
            TRY(follow_current_stream(scratch));
            scratch->top = scratch->marks[depth].level;
            scratch->mark_count = depth;
            return XM_OK;
        }
    }
    return fail(XM_ERR_ARGUMENT,
                "%" PRIu64 " is none of this stack's %zu open marks: a rewind has ended it, or "
                "xm_scratch_mark never gave it for this stack",
                id, scratch->mark_count);
}

/* ---- the public calls ---- */

XScratch *xm_scratch_new(XMem *pool, size_t chunk_bytes) {
    if (!pool)
        return MISSING_RESULT();
    XScratch *scratch = malloc(sizeof *scratch);
    if (!scratch) {
        (void)REPORT(fail_records());
        return NULL;
    }
    *scratch = (XScratch){.pool = pool,
                          .chunk_bytes = whole_steps(pool, chunk_bytes ? chunk_bytes : DEFAULT_CHUNK_BYTES),
                          .top = {&scratch->bottom}};
    pool->scratch_stacks++;
    return scratch;
}

XStatus xm_scratch_free(XScratch *scratch) {
    if (!scratch)
        return MISSING();
    TRY(REPORT(drop_all_after(scratch, &scratch->bottom)));
    scratch->pool->scratch_stacks--;
    free(scratch->marks);
    free(scratch);
    return XM_OK;
}

void *xm_scratch_alloc(XScratch *scratch, size_t bytes) {
    return scratch ? REPORT_RESULT(take(scratch, whole_steps(scratch->pool, bytes))) : MISSING_RESULT();
}

XScratchMark xm_scratch_mark(XScratch *scratch) {
    if (!scratch) {
        (void)MISSING();
        return 0;
    }
    return REPORT(push_mark(scratch)) == XM_OK ? scratch->marks[scratch->mark_count - 1].id : 0;
}

XStatus xm_scratch_rewind(XScratch *scratch, XScratchMark mark) {
    return scratch ? REPORT(rewind_to(scratch, mark)) : MISSING();
}

XStatus xm_scratch_trim(XScratch *scratch) {
    return scratch ? REPORT(drop_all_after(scratch, scratch->top.chunk)) : MISSING();
}

size_t xm_scratch_used(const XScratch *scratch) {
    return scratch ? scratch->top.used : 0;
}
