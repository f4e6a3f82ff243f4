/* Evicting: choosing whose data goes, and taking their blocks. */
#include "spill/private.h"

typedef struct {
    Batch batch;
    XStream *stream;
    bool backed_only; /* since `spill_to` has refused */
} Choice;

static bool is_idle(const Residence *residence) {
    const Buffer *buffer = residence->buffer;
    return buffer->block && buffer->holds == 0 && buffer->locks == 0;
}

/* ---- choosing: each adds to the batch until that is full, and then returns false ---- */

static bool offer(Choice *choice, Residence *residence) {
    return !is_idle(residence) || (choice->backed_only && residence->state != BACKED) ||
           batch_add(&choice->batch, residence);
}

static bool offer_all(Choice *choice, Ring *ring) {
    RING_FOR_EACH(Residence, residence, ring) {
        if (!offer(choice, residence))
            return false;
    }
    return true;
}

/* Those that the stream would not have to wait for. Their copies end in order, so a long search is futile. */
static void choose_ready(Choice *choice, Spill *spill) {
    size_t unready = 0;
    RING_FOR_EACH(Residence, residence, &spill->leaving) {
        const Buffer *buffer = residence->buffer;
        bool ready = residence->saved && fence_is_behind(choice->stream, &buffer->reads) &&
                     fence_is_behind(choice->stream, &buffer->writes);
        if (ready ? !offer(choice, residence) : ++unready > 64)
            return;
    }
}

/* The schedule counts on the room of data that the last pass did not use, which is the oldest. */
static void choose_disused(Choice *choice, Spill *spill) {
    RING_FOR_EACH(Residence, residence, &spill->staying) {
        if (residence->usage.pass + 1 >= spill->history.pass || !offer(choice, residence))
            return;
    }
}

static bool offer_latest_needed(Choice *choice, const Forecast *forecast) {
    for (size_t ahead = forecast->count; ahead-- > 0;) {
        Usage *usage = forecast->expected[(forecast->cursor + ahead) % forecast->count];
        if (usage && !offer(choice, residence_of_usage(usage)))
            return false;
    }
    return true;
}

static void choose(Choice *choice, Eviction whom) {
    Spill *spill = choice->batch.spill;
    if (whom == EVICT_READY) {
        choose_ready(choice, spill);
    } else if (whom == EVICT_SCHEDULED) {
        if (offer_all(choice, &spill->leaving) && offer_all(choice, &spill->due) &&
            choice->batch.count == 0 && spill->forecast.count > 0)
            choose_disused(choice, spill);
    } else if (!forecast_holds(&spill->forecast) || offer_latest_needed(choice, &spill->forecast)) {
        (void)(offer_all(choice, &spill->leaving) && offer_all(choice, &spill->due) &&
               offer_all(choice, &spill->staying));
    }
}

/* ---- evicting ---- */

/* May unlock. A member that another thread takes up meanwhile stays. */
static XStatus vacate(const Batch *batch, XStream *stream) {
    XMem *pool = batch->spill->pool;
    uint32_t versions[SHORT_MOVE];
    Fence pending = {0};
    for (size_t i = 0; i < batch->count; i++) {
        const Buffer *buffer = batch->members[i]->buffer;
        fence_join(&pending, &buffer->writes);
        fence_join(&pending, &buffer->reads);
        versions[i] = buffer->version;
    }
    buffers_unlock(pool);
    XStatus status = pool_wait(pool, stream, &pending);
    buffers_lock(pool);
    TRY(status);

    Block *blocks[SHORT_MOVE];
    size_t count = 0;
    for (size_t i = 0; i < batch->count; i++) {
        Buffer *buffer = batch->members[i]->buffer;
        if (!buffer->residence->saved || buffer->residence->departing || buffer->version != versions[i] ||
            buffer->holds > 1 || buffer->locks > 0)
            continue;
        block_set_owner(blocks[count++] = buffer->block, NULL);
        buffer_settle(buffer, NULL, 0);
        residence_tell_watchers(buffer->residence);
    }
    buffers_unlock(pool);
    arena_give(pool->arena, blocks, count, stream_now(stream));
    buffers_lock(pool);
    return XM_OK;
}

/* Evicts a batch, or leaves `*status` as it is if there is nobody to choose. Returns whether there was. */
static bool evict_some(Choice *choice, Eviction whom, XStatus *status) {
    choose(choice, whom);
    bool found = choice->batch.count > 0;
    if (found && (*status = batch_save(&choice->batch)) == XM_OK)
        *status = vacate(&choice->batch, choice->stream);
    batch_end(&choice->batch);
    return found;
}

/* The blocks that no wait would free: those that this thread is using or has locked, and those that are idle
 * and yet were not chosen. */
static size_t count_fixed(const Ring *ring) {
    size_t count = 0;
    RING_FOR_EACH(const Residence, residence, ring) {
        bool is_own = residence_is_held_by_caller(residence) ||
                      (residence->state == LOCKED && pthread_equal(residence->locker, pthread_self()));
        count += residence->buffer->block && (is_own || is_idle(residence));
    }
    return count;
}

static XStatus explain_refusal(const Choice *choice) {
    const Spill *spill = choice->batch.spill;
    Counters counters = arena_counters(spill->pool->arena);
    if (count_fixed(&spill->staying) + count_fixed(&spill->due) + count_fixed(&spill->leaving) <
        counters.live_blocks - counters.raw_blocks)
        return fail(XM_ERR_IN_USE,
                    "other threads are using or have locked all the data that could be spilled");
    if (choice->backed_only)
        return XM_ERR_NO_MEMORY;
    return fail(XM_ERR_NO_MEMORY,
                "the call's own operands cannot fit beside what is locked or raw, and all else "
                "has been spilled");
}

XStatus spill_evict(Spill *spill, Eviction whom) {
    Choice choice;
    choice.stream = stream_current(pool_device(spill->pool));
    choice.backed_only = false;
    TRY(stream_check_ready(choice.stream));
    TRY(stream_check_ready(stream_current(pool_device(spill->to))));
    batch_begin(&choice.batch, spill);
    XStatus status = XM_ERR_NO_MEMORY;
    buffers_lock(spill->pool);
    bool found = evict_some(&choice, whom, &status);
    if (found && status == XM_ERR_NO_MEMORY) {
        choice.backed_only = true;
        found = evict_some(&choice, whom, &status);
    }
    if (!found && whom == EVICT_ANY)
        status = explain_refusal(&choice);
    buffers_unlock(spill->pool);
    return status;
}

/* Begins a batch of one, which is pinned whatever the result. May unlock. */
static XStatus save_alone(Batch *batch, Buffer *buffer) {
    while (buffer->residence->moving)
        buffers_yield(buffer->pool);
    batch_begin(batch, buffer->pool->spill);
    (void)batch_add(batch, buffer->residence);
    return batch_save(batch);
}

XStatus spill_save(Buffer *buffer) {
    Batch batch;
    XStatus status = save_alone(&batch, buffer);
    batch_end(&batch);
    return status;
}

XStatus spill_send_away(Buffer *buffer) {
    XMem *pool = buffer->pool;
    XStream *stream = stream_current(pool_device(pool));
    TRY(stream_check_ready(stream));
    Batch batch;
    buffers_lock(pool);
    XStatus status = save_alone(&batch, buffer);
    if (status == XM_OK && buffer->block)
        status = vacate(&batch, stream);
    if (status == XM_OK && buffer->block)
        status = fail(XM_ERR_IN_USE, "another thread is using the data");
    if (status != XM_OK)
        batch_end(&batch);
    buffers_unlock(pool);
    return status;
}

void spill_set_limit(Spill *spill, size_t limit) {
    XMem *pool = spill->pool;
    while (arena_counters(pool->arena).live_bytes > limit && spill_evict(spill, EVICT_ANY) == XM_OK) {
    }
    buffers_lock(pool);
    pool->traits.limit = arena_set_limit(pool->arena, limit);
    buffers_unlock(pool);
}

XStatus spill_start_afresh(Spill *spill) {
    XStatus status = XM_OK;
    for (size_t left = arena_counters(spill->pool->arena).live_blocks; status == XM_OK && left > 0; left--)
        status = spill_evict(spill, EVICT_ANY);
    return status == XM_OK || status == XM_ERR_NO_MEMORY || status == XM_ERR_IN_USE ? pool_trim(spill->pool)
                                                                                    : status;
}
