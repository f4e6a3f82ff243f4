/* Acting on the forecast: copying data out and back ahead of time. */
#include "spill/private.h"

void spill_note_use(Buffer *buffer, uint64_t call) {
    Residence *residence = buffer->residence;
    Spill *spill = buffer->pool->spill;
    residence->copied = false;
    if (residence->usage.call == call || buffer->bytes == 0 || buffer->refs == 0)
        return;
    bool leaves = forecast_note_use(&spill->forecast, &residence->usage);
    history_note_use(&spill->history, &residence->usage, call, room_of(residence), buffer->locks > 0);
    if (residence->state != AWAY)
        residence_list(residence, leaves ? &spill->due : &spill->staying);
}

/* A tier that is passed over has missed its chance to have the data ready. */
void spill_note_passage(const Buffer *buffer, uint64_t call, size_t read, size_t written) {
    Buffer *backing = buffer->residence->backing.buffer;
    if (backing->residence)
        spill_note_use(backing, call);
    for (; buffer_is_away(backing); backing = backing->residence->backing.buffer) {
        Spill *passed = backing->pool->spill;
        passed->misses++;
        passed->in_bytes += read;
        passed->out_bytes += written;
    }
}

void spill_note_work(Spill *spill, size_t bytes) {
    spill->history.work += bytes;
}

static void send_due_away(Spill *spill, Batch *batch) {
    while (!ring_is_empty(&spill->due)) {
        Residence *residence = NULL;
        while (!ring_is_empty(&spill->due) && batch_add(batch, residence = (Residence *)spill->due.newer))
            residence_list(residence, &spill->leaving);
        (void)batch_save_ahead(batch);
        batch_end(batch);
    }
}

/* Gathers from the fetches that are due, and returns the first that it has not seen to. */
static size_t gather_due(Spill *spill, Batch *batch) {
    const Forecast *forecast = &spill->forecast;
    uint32_t now = forecast->visits[forecast->cursor - 1].moment;
    size_t index = forecast->next_fetch;
    for (; index < forecast->schedule.fetch_count && forecast->schedule.fetches[index].moment <= now;
         index++) {
        Fetch fetch = forecast->schedule.fetches[index];
        Residence *residence =
            fetch.moment + fetch.wait > now ? residence_of_usage(forecast->expected[fetch.visit]) : NULL;
        if (residence && residence->state != AWAY)
            residence_list(residence, &spill->staying);
        else if (residence && residence->pins == 0 && !batch_add(batch, residence))
            break;
    }
    return index;
}

static void fetch_due(Spill *spill, Batch *batch) {
    Forecast *forecast = &spill->forecast;
    uint64_t pass = spill->history.pass;
    while (forecast->cursor > 0 && forecast_holds(forecast)) {
        size_t next = gather_due(spill, batch);
        bool were_due = batch->count > 0;
        XStatus status = batch_prefetch(batch);
        batch_end(batch);
        if (status != XM_OK || spill->history.pass != pass)
            return;
        forecast->next_fetch = max_size(forecast->next_fetch, next);
        if (!were_due)
            return;
    }
}

/* Data that the schedule takes for present can be away, after a pass that went otherwise. */
static void fetch_strays(Spill *spill, Batch *batch) {
    enum { SIGHT = 32 };
    const Forecast *forecast = &spill->forecast;
    size_t bytes = 0;
    for (size_t visit = forecast->cursor;
         forecast_holds(forecast) && visit < forecast->count && visit < forecast->cursor + SIGHT &&
         bytes < forecast->budget.bytes / 4;
         bytes += forecast->visits[visit++].bytes) {
        Residence *residence =
            forecast->schedule.returns[visit] ? NULL : residence_of_usage(forecast->expected[visit]);
        if (residence && residence->state == AWAY && residence->pins == 0 && !batch_add(batch, residence))
            break;
    }
    (void)batch_prefetch(batch);
    batch_end(batch);
}

static bool has_nothing_to_copy(const Spill *spill) {
    const Forecast *forecast = &spill->forecast;
    return ring_is_empty(&spill->due) && spill->count[AWAY] == 0 &&
           forecast->next_fetch == forecast->schedule.fetch_count;
}

/* The call that it follows may have failed, and that cause must stand. */
void advance_locked(Spill *spill) {
    if (!spill || has_nothing_to_copy(spill))
        return;
    Cause cause = *noted_cause();
    Batch batch;
    batch_begin(&batch, spill);
    send_due_away(spill, &batch);
    fetch_strays(spill, &batch);
    fetch_due(spill, &batch);
    adopt_cause(&cause);
}

void spill_advance(Spill *spill) {
    if (!spill)
        return;
    buffers_lock(spill->pool);
    advance_locked(spill);
    buffers_unlock(spill->pool);
}

/* The limit, less a little for the gaps between blocks, and what is raw, or locked without a visit to show
 * it. */
static Budget find_budget(const Spill *spill) {
    size_t limit = spill->pool->traits.limit;
    size_t fixed = arena_counters(spill->pool->arena).raw_bytes + spill->bytes[LOCKED];
    for (size_t visit = 0; spill->count[LOCKED] > 0 && visit < spill->history.count; visit++) {
        const Residence *residence = residence_of_usage(spill->history.visitors[visit].latest);
        fixed -= residence && residence->state == LOCKED ? room_of(residence) : 0;
    }
    size_t bytes = limit - min_size(limit, limit / 256 + fixed);
    return (Budget){bytes, spill->to->traits.on_disk ? min_size(bytes / 8, 32 * MIB) : 0};
}

static void take_place(Usage *usage, bool is_due) {
    Residence *residence = residence_of_usage(usage);
    Spill *spill = residence->buffer->pool->spill;
    if (residence->state != AWAY)
        residence_list(residence, is_due ? &spill->due : &spill->staying);
}

/* A tier that only this one spills to has the same passes. */
static bool renew(Spill *spill) { // NOLINT(misc-no-recursion): once for each tier
    advance_locked(spill);
    bool learnt = forecast_renew(&spill->forecast, &spill->history, find_budget(spill), take_place);
    Spill *below = spill->to->spilling_pools == 1 ? spill->to->spill : NULL;
    if (below) {
        learnt &= renew(below);
        below->is_led = true;
    }
    advance_locked(spill);
    return learnt;
}

/* A program may mark the passes of every tier. */
XStatus spill_step(Spill *spill) {
    buffers_lock(spill->pool);
    bool learnt = spill->is_led || renew(spill);
    spill->is_led = false;
    buffers_unlock(spill->pool);
    return learnt ? XM_OK : fail_records();
}
