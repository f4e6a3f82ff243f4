/* Walks over all of a pool's buffers. */
#include <stdlib.h>

#include "buffer/buffer.h"

/* Those with a block, and those that are away. */
static void for_each_buffer(XMem *pool, void (*visit)(Buffer *buffer, size_t *bytes), size_t *bytes) {
    BlockReport *blocks = NULL;
    size_t count = 0;
    (void)arena_list_blocks(pool->arena, &blocks, &count);
    for (const BlockReport *block = blocks; block < blocks + count; block++) {
        Buffer *buffer = block->owner;
        ASSERT(!buffer || (buffer->pool == pool && buffer->address == block->address &&
                           pool_round(pool, buffer->bytes) == block->bytes));
        if (buffer && !pool->spill)
            visit(buffer, bytes);
    }
    free(blocks);
    if (!pool->spill)
        return;
    Ring *rings[] = {&pool->spill->staying, &pool->spill->due, &pool->spill->leaving, &pool->spill->away};
    for (size_t i = 0; i < COUNT_OF(rings); i++) {
        RING_FOR_EACH(Residence, residence, rings[i]) {
            ASSERT((residence->state == AWAY) == (rings[i] == &pool->spill->away));
            visit(residence->buffer, bytes);
        }
    }
}

static void end_holds(Buffer *buffer, size_t *unused) { // NOLINT(readability-non-const-parameter)
    (void)unused;
    if (buffer->residence && buffer->locks > 0)
        buffer->residence->locker = pthread_self();
    if (buffer->holds == 0) /* which spares the child a copy of the page */
        return;
    buffer->holds = buffer->writers = 0;
    buffer->stray_readers = false;
    if (buffer->residence) {
        buffer->residence->own_holds = buffer->residence->pins = 0;
        buffer->residence->moving = false;
    }
}

void buffers_forget_other_threads(XMem *pool) {
    for_each_buffer(pool, end_holds, NULL);
    if (pool->spill) {
        pool->spill->turn_taken = pool->spill->reservations.tight = false;
        pool->spill->reservations.count = pool->spill->reservations.bytes = 0;
    }
}

/* Adds its room to that of its state. */
static void verify_buffer(Buffer *buffer, size_t *bytes) {
    const Residence *residence = buffer->residence;
    ASSERT(buffer->writers <= buffer->holds && (buffer->holds > 0 || !buffer->stray_readers));
    ASSERT(!buffer->block || buffer->block->owner == buffer);
    if (!residence)
        return;
    const Buffer *backing = residence->backing.buffer;
    ASSERT(residence->pins <= buffer->holds && residence->own_holds <= buffer->holds);
    ASSERT(residence->state != AWAY ||
           (!buffer->block && residence->saved && buffer->holds == residence->pins));
    ASSERT((residence->state == LOCKED) == (buffer->block && buffer->locks > 0));
    ASSERT(backing ? backing->pool == buffer->pool->spill->to && backing->refs > 0 : !residence->saved);
    ASSERT(!backing || residence->backing.start + buffer->bytes <= backing->bytes);
    bytes[residence->state] += pool_round(buffer->pool, buffer->bytes);
}

void buffers_verify(XMem *pool) {
    size_t bytes[RESIDENCE_STATES] = {0};
    buffers_lock(pool);
    arena_verify(pool->arena);
    for_each_buffer(pool, verify_buffer, bytes);
    for (ResidenceState state = UNBACKED; pool->spill && state < RESIDENCE_STATES; state++)
        ASSERT(bytes[state] == pool->spill->bytes[state]);
    buffers_unlock(pool);
}
