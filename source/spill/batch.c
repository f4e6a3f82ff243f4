/* The copies between a pool and the one that it spills to. Each takes its memory first, since that may run a
 * user's callback, and only then sees which members still need it, and marks them as moving. */
#include "base/clock.h"
#include "spill/private.h"

void batch_begin(Batch *batch, Spill *spill) {
    batch->spill = spill;
    batch->count = batch->bytes = 0;
}

static void push(Batch *batch, Residence *residence) {
    ASSERT(residence->buffer->pool->spill == batch->spill && batch->count < SHORT_MOVE);
    residence_pin(residence);
    batch->members[batch->count++] = residence;
    batch->bytes += room_of(residence);
}

bool batch_add(Batch *batch, Residence *residence) {
    bool fits = batch->count == 0 ||
                (batch->count < SHORT_MOVE && batch->bytes + room_of(residence) <= batch_room(batch->spill));
    if (fits)
        push(batch, residence);
    return fits;
}

void batch_end(Batch *batch) {
    while (batch->count > 0)
        residence_unpin(batch->members[--batch->count]);
    batch->bytes = 0;
}

static _Thread_local bool has_turn;

bool turn_take(Turn *turn, Spill *spill) {
    if (!has_turn && !spill->turn_taken) {
        has_turn = spill->turn_taken = true;
        turn->taken = spill;
    }
    return has_turn;
}

void turn_end(Turn *turn) {
    if (!turn->taken)
        return;
    buffers_lock(turn->taken->pool);
    has_turn = turn->taken->turn_taken = false;
    buffers_unlock(turn->taken->pool);
    turn->taken = NULL;
}

/* ---- the mover's steps, for a caller that holds the lock ---- */

static void begin(Move *move, XMem *to) {
    (void)move_begin(move, to, SHORT_MOVE, 0);
    move->beside = true;
}

static XStatus allocate(Move *move, Purpose purpose, Turn *turn) {
    buffers_unlock(move->pool);
    XStatus status = room_allocate_for(move, purpose, turn);
    if (status == XM_OK)
        status = move_prepare(move);
    buffers_lock(move->pool);
    return status;
}

/* On the host, the thread that copies is the one that computes. */
static XStatus copy(Spill *spill, Move *move) {
    buffers_unlock(move->pool);
    uint64_t start = device_is_host(pool_device(spill->pool)) ? nanoseconds_now() : 0;
    XStatus status = move_copy(move);
    spill->stall_nanoseconds += start ? nanoseconds_now() - start : 0;
    buffers_lock(move->pool);
    return status;
}

static XStatus end(Move *move, XStatus status) {
    buffers_unlock(move->pool);
    move_end(move);
    buffers_lock(move->pool);
    return status;
}

/* ---- back ---- */

static bool needs_fetching(const Residence *residence) {
    return residence->state == AWAY && !residence->moving;
}

/* A backing is brought back only to be overwritten, so it gets a block and no copy. */
static XStatus fetch(const Batch *batch, Purpose purpose, Turn *turn) {
    Move move;
    begin(&move, batch->spill->pool);
    for (Residence *const *member = batch->members; member < batch->members + batch->count; member++)
        if (needs_fetching(*member))
            move_add(&move, TO_OWN_BUFFER, (*member)->buffer->bytes, NULL, (*member)->buffer);
    if (move.count == 0)
        return XM_OK;
    XStatus status = allocate(&move, purpose, turn);
    if (status != XM_OK)
        return end(&move, status);
    for (size_t i = 0; i < move.count; i++) {
        Residence *residence = move.ends[i].to->residence;
        if (!needs_fetching(residence))
            continue;
        residence->moving = true;
        move.ends[i].owner = residence;
        if (purpose != FOR_BACKING)
            move_read(&move, i, residence->backing);
    }
    status = copy(batch->spill, &move);
    for (size_t i = 0; i < move.count; i++) {
        Residence *residence = move.ends[i].owner;
        if (residence)
            residence->moving = false;
        if (residence && status == XM_OK) {
            move_commit(&move, i);
            residence->copied = true;
            batch->spill->in_bytes += purpose != FOR_BACKING ? residence->buffer->bytes : 0;
        }
    }
    return end(&move, status);
}

XStatus batch_fetch_now(const Batch *batch, Turn *turn) {
    batch->spill->misses += batch->count;
    return fetch(batch, FOR_FETCH, turn);
}

XStatus batch_prefetch(const Batch *batch) {
    return fetch(batch, FOR_PREFETCH, NULL);
}

/* ---- backing ---- */

static bool lacks_backing(const Residence *residence) {
    return residence->state == UNBACKED && residence->buffer->block;
}

/* In a tier whose room is reserved, a new backing must be backed in its turn. */
static XStatus back_backings(Spill *below, Buffer *const *backings,
                             size_t count) { // NOLINT(misc-no-recursion)
    if (!below || below->reservations.count == 0)
        return XM_OK;
    Batch batch;
    batch_begin(&batch, below);
    for (size_t i = 0; i < count; i++)
        push(&batch, backings[i]->residence);
    XStatus status = batch_back(&batch);
    batch_end(&batch);
    return status;
}

XStatus batch_back(const Batch *batch) { // NOLINT(misc-no-recursion): once for each tier
    Move move;
    begin(&move, batch->spill->to);
    for (Residence *const *member = batch->members; member < batch->members + batch->count; member++)
        if (lacks_backing(*member))
            move_add(&move, TO_NEW_BUFFER, (*member)->buffer->bytes, *member, NULL);
    if (move.count == 0)
        return XM_OK;
    XStatus status = allocate(&move, FOR_BACKING, NULL);
    if (status != XM_OK)
        return end(&move, status);
    Buffer *backings[SHORT_MOVE];
    for (size_t i = 0; i < move.count; i++)
        (backings[i] = move_commit(&move, i))->refs++;
    status = back_backings(move.pool->spill, backings, move.count);
    for (size_t i = 0; i < move.count; i++) {
        if (status == XM_OK && lacks_backing(move.ends[i].owner))
            residence_set_backing(move.ends[i].owner, (Place){backings[i]}, false);
        buffer_unref(backings[i]);
    }
    return end(&move, status);
}

/* Data that is here can do without its backing, unless a reservation counts on that. */
static bool drop_spare_backings(Spill *spill) {
    bool dropped = false;
    RING_FOR_EACH(Residence, residence, &spill->staying) {
        if (residence->backing.buffer && residence->pins == 0 && spill->reservations.count == 0) {
            residence_set_backing(residence, (Place){0}, false);
            dropped = true;
        }
    }
    return dropped;
}

/* ---- out ---- */

static bool needs_saving(const Residence *residence) {
    return residence->state == BACKED && !residence->saved && !residence->moving &&
           residence->buffer->writers == 0;
}

/* For backings that `spill_to` has spilled in its turn. */
static XStatus recall_backings(const Batch *batch) {
    Batch below;
    batch_begin(&below, batch->spill->to->spill);
    for (Residence *const *member = batch->members; member < batch->members + batch->count; member++)
        if (needs_saving(*member) && (*member)->backing.buffer->residence)
            push(&below, (*member)->backing.buffer->residence);
    XStatus status = below.count > 0 ? fetch(&below, FOR_BACKING, NULL) : XM_OK;
    batch_end(&below);
    return status;
}

static XStatus provide_backings(const Batch *batch) {
    TRY(batch_back(batch));
    return recall_backings(batch);
}

static bool may_overwrite(const Buffer *backing) {
    ASSERT(buffer_is_private(backing));
    return backing->block && backing->holds == (backing->residence ? backing->residence->pins : 0) &&
           !(backing->residence && backing->residence->moving);
}

/* The copy waits for the readers too, so that it is the last work on a block that is then given up. */
static XStatus copy_out(const Batch *batch) {
    Move move;
    begin(&move, batch->spill->to);
    Hold backings[SHORT_MOVE];
    for (Residence *const *member = batch->members; member < batch->members + batch->count; member++) {
        Place backing = (*member)->backing;
        if (!needs_saving(*member) || !may_overwrite(backing.buffer))
            continue;
        size_t part = move_add(&move, TO_ADDRESS, (*member)->buffer->bytes, *member, NULL);
        move.parts[part].to = place_address(backing);
        move_read(&move, part, (Place){(*member)->buffer});
        fence_join(&move.legs->earlier, &(*member)->buffer->reads);
        backings[part] = buffer_hold(backing.buffer, XM_WRITE, &move.legs->earlier);
        (*member)->moving = true;
    }
    XStatus status = move.count > 0 ? copy(batch->spill, &move) : XM_OK;
    for (size_t i = 0; i < move.count; i++) {
        Residence *residence = move.ends[i].owner;
        residence->moving = false;
        residence->copied = true;
        residence->saved = status == XM_OK;
        batch->spill->out_bytes += status == XM_OK ? residence->buffer->bytes : 0;
        /* A failed copy may not have waited, so it cannot stand for the earlier work as a write does. */
        buffer_release(backings[i], status == XM_OK ? XM_WRITE : XM_READ, move.legs->done);
    }
    move_finish(&move);
    return status;
}

XStatus batch_save(const Batch *batch) {
    XStatus status = provide_backings(batch);
    if (status == XM_ERR_NO_MEMORY && drop_spare_backings(batch->spill))
        status = provide_backings(batch);
    if (status != XM_OK)
        return fail(status, "the pool that it spills to refuses: %s", noted_cause()->text);
    return copy_out(batch);
}
