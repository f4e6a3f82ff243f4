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

static void begin(Move *move, XMem *to, bool is_ahead) {
    (void)move_begin(move, to, SHORT_MOVE, 0);
    move->beside = move->fills_blocks = true;
    move->is_unattended = is_ahead;
}

static XStatus allocate(Move *move, Purpose purpose, Turn *turn) {
    buffers_unlock(move->pool);
    XStatus status = room_allocate_for(move, purpose, turn);
    if (status == XM_OK)
        status = move_prepare(move);
    buffers_lock(move->pool);
    return status;
}

/* On the host, the thread that copies is the one that computes. So it is with a disk that is waited for. */
static XStatus copy(Spill *spill, Move *move) {
    bool blocks = device_is_host(pool_device(spill->pool)) || move->pool->traits.on_disk;
    for (const Leg *leg = move->legs; leg < move->legs + move->leg_count; leg++)
        blocks |= leg->from.on_disk;
    buffers_unlock(move->pool);
    uint64_t start = blocks ? nanoseconds_now() : 0;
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

/* Another thread may meet a member's need while this one looks for room, and take that very room to do so.
 * The refusal is then of more than is needed, and the rest is worth another try. */
static bool was_overtaken(const Batch *batch, const Move *move, XStatus status,
                          bool (*is_needy)(const Residence *residence)) {
    size_t needy = 0;
    for (size_t i = 0; i < batch->count; i++)
        needy += is_needy(batch->members[i]);
    return status == XM_ERR_NO_MEMORY && needy < move->count;
}

/* ---- back ---- */

static bool needs_fetching(const Residence *residence) {
    return residence->state == AWAY && !residence->moving;
}

static XStatus copy_in(Spill *spill, Move *move, Purpose purpose) {
    uint64_t call = marks_new(1);
    for (size_t i = 0; i < move->count; i++) {
        Residence *residence = move->ends[i].to->residence;
        if (!needs_fetching(residence))
            continue;
        residence->moving = true;
        move->ends[i].owner = residence;
        if (purpose != FOR_BACKING) {
            move_read(move, i, residence->backing);
            spill_note_passage(residence->buffer, call, residence->buffer->bytes, 0);
        }
    }
    unsigned failures = unattended_failures();
    XStatus status = copy(spill, move);
    for (size_t i = 0; i < move->count; i++) {
        Residence *residence = move->ends[i].owner;
        if (residence)
            residence->moving = false;
        if (residence && status == XM_OK) {
            move_commit(move, i);
            confirm_later(residence, move, move->parts[i].leg, failures);
            residence->copied = true;
            spill->in_bytes += purpose != FOR_BACKING ? residence->buffer->bytes : 0;
        }
    }
    return status;
}

/* A backing is brought back only to be overwritten, so it gets a block and no copy. */
static XStatus fetch(const Batch *batch, Purpose purpose, Turn *turn) { // NOLINT(misc-no-recursion)
    Move move;
    begin(&move, batch->spill->pool, purpose == FOR_PREFETCH);
    for (Residence *const *member = batch->members; member < batch->members + batch->count; member++)
        if (needs_fetching(*member))
            move_add(&move, TO_OWN_BUFFER, (*member)->buffer->bytes, NULL, (*member)->buffer);
    if (move.count == 0)
        return XM_OK;
    XStatus status = allocate(&move, purpose, turn);
    if (was_overtaken(batch, &move, status, needs_fetching)) {
        (void)end(&move, status);
        return fetch(batch, purpose, turn);
    }
    for (size_t i = 0; i < move.count && status == XM_OK && purpose != FOR_BACKING; i++)
        status = spill_confirm(move.ends[i].to);
    status = end(&move, status == XM_OK ? copy_in(batch->spill, &move, purpose) : status);
    if (status == XM_OK && purpose != FOR_BACKING)
        advance_locked(batch->spill->to->spill);
    return status;
}

XStatus batch_fetch_now(const Batch *batch, Turn *turn) {
    batch->spill->misses += batch->count;
    return fetch(batch, FOR_FETCH, turn);
}

static XStatus prefetch_singly(const Batch *batch) {
    Batch single;
    batch_begin(&single, batch->spill);
    XStatus status = XM_OK;
    for (size_t i = 0; i < batch->count && status == XM_OK; i++) {
        push(&single, batch->members[i]);
        status = fetch(&single, FOR_PREFETCH, NULL);
        batch_end(&single);
    }
    return status;
}

/* The room may lie in pieces, between the data that stays. */
XStatus batch_prefetch(const Batch *batch) {
    XStatus status = fetch(batch, FOR_PREFETCH, NULL);
    return status == XM_ERR_NO_MEMORY && batch->count > 1 ? prefetch_singly(batch) : status;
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

XStatus batch_back(const Batch *batch) { // NOLINT(misc-no-recursion): also once for each tier
    Move move;
    begin(&move, batch->spill->to, false);
    for (Residence *const *member = batch->members; member < batch->members + batch->count; member++)
        if (lacks_backing(*member))
            move_add(&move, TO_NEW_BUFFER, (*member)->buffer->bytes, *member, NULL);
    if (move.count == 0)
        return XM_OK;
    XStatus status = allocate(&move, FOR_BACKING, NULL);
    if (was_overtaken(batch, &move, status, lacks_backing)) {
        (void)end(&move, status);
        return batch_back(batch);
    }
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
        if (residence->backing.buffer && residence->pins == 0 && !residence->arriving &&
            spill->reservations.count == 0) {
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
static XStatus try_recalling(const Batch *batch, Turn *turn) {
    Batch below;
    batch_begin(&below, batch->spill->to->spill);
    for (Residence *const *member = batch->members; member < batch->members + batch->count; member++)
        if (needs_saving(*member) && (*member)->backing.buffer->residence)
            push(&below, (*member)->backing.buffer->residence);
    XStatus status = below.count > 0 ? fetch(&below, FOR_BACKING, turn) : XM_OK;
    batch_end(&below);
    return status;
}

/* Its pins may be on just the room that is waited for, as when another thread has recalled one first. So it
 * lets go and looks again, unless that is left to its caller. */
static XStatus recall_backings(const Batch *batch, bool is_ahead) {
    Turn turn = {0};
    XStatus status = XM_OK;
    while ((status = try_recalling(batch, &turn)) == XM_ERR_IN_USE && !is_ahead && !room_is_in_round())
        buffers_yield(batch->spill->pool);
    return status;
}

static XStatus provide_backings(const Batch *batch, bool is_ahead) {
    TRY(batch_back(batch));
    return recall_backings(batch, is_ahead);
}

static bool may_overwrite(const Buffer *backing) {
    ASSERT(buffer_is_private(backing));
    return backing->block && backing->holds == (backing->residence ? backing->residence->pins : 0) &&
           !(backing->residence && backing->residence->moving);
}

/* The copy waits for the readers too, so that it is the last work on a block that is then given up. */
static XStatus copy_out(const Batch *batch, bool is_ahead) {
    Move move;
    begin(&move, batch->spill->to, is_ahead);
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
        if (backing.buffer->residence)
            backing.buffer->residence->arriving = 0;
        (*member)->moving = true;
    }
    if (move.count == 0)
        return XM_OK;
    uint64_t call = marks_new(1);
    unsigned failures = unattended_failures();
    XStatus status = copy(batch->spill, &move);
    for (size_t i = 0; i < move.count; i++) {
        Residence *residence = move.ends[i].owner;
        residence->moving = false;
        residence->copied = true;
        residence->saved = status == XM_OK;
        batch->spill->out_bytes += status == XM_OK ? residence->buffer->bytes : 0;
        /* A failed copy may not have waited, so it cannot stand for the earlier work as a write does. */
        buffer_release(backings[i], status == XM_OK ? XM_WRITE : XM_READ, move.legs->done);
        if (status == XM_OK) {
            confirm_later(residence, &move, 0, failures);
            spill_note_passage(residence->buffer, call, 0, residence->buffer->bytes);
        }
    }
    move_finish(&move);
    if (status == XM_OK)
        advance_locked(batch->spill->to->spill);
    return status;
}

static XStatus save(const Batch *batch, bool is_ahead) {
    XStatus status = provide_backings(batch, is_ahead);
    if (status == XM_ERR_NO_MEMORY && drop_spare_backings(batch->spill))
        status = provide_backings(batch, is_ahead);
    if (status != XM_OK)
        return fail(status, "the pool that it spills to refuses: %s", noted_cause()->text);
    return copy_out(batch, is_ahead);
}

XStatus batch_save(const Batch *batch) {
    for (Residence *const *member = batch->members; member < batch->members + batch->count; member++)
        TRY(confirm_departure(*member));
    return save(batch, false);
}

XStatus batch_save_ahead(const Batch *batch) {
    return save(batch, true);
}
