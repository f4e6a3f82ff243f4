/* The lives of residences, and of the record that a pool keeps them in. */
#include <stdlib.h>

#include "base/records.h"
#include "tensor/spill/record.h"

/* ---- residences ---- */

static void unlist(Residence *residence) {
    residence->link.older->newer = residence->link.newer;
    residence->link.newer->older = residence->link.older;
}

static void begin_ring(Ring *ring) {
    *ring = (Ring){ring, ring};
}

void residence_list(Residence *residence, Ring *ring) {
    unlist(residence);
    residence->link = (Ring){ring->older, ring};
    ring->older = ring->older->newer = &residence->link;
}

/* Differs between any two threads that are running. */
static const void *this_thread(void) {
    static _Thread_local char anchor;
    return &anchor;
}

bool residence_is_held_by_caller(const Residence *residence) {
    return residence->own_holds > 0 && residence->holder == this_thread();
}

void buffer_note_hold(Buffer *buffer) {
    Residence *residence = buffer->residence;
    residence->own_holds = residence->holder == this_thread() ? residence->own_holds + 1 : 1;
    residence->holder = this_thread();
}

void buffer_note_end_of_hold(Buffer *buffer) {
    buffer->residence->own_holds -= residence_is_held_by_caller(buffer->residence);
}

void residence_pin(Residence *residence) {
    residence->buffer->holds++;
    residence->pins++;
    buffer_note_hold(residence->buffer);
}

void residence_unpin(Residence *residence) {
    residence->pins--;
    buffer_let_go((Hold){residence->buffer}, 0, 0);
}

void residence_set_stash(Residence *residence, Place stash) {
    place_set(&residence->stash, stash);
    residence->saved = false;
}

bool spill_prepare(Buffer *buffer) {
    Residence *residence = buffer->residence = record_take(sizeof *residence);
    if (residence) {
        *residence = (Residence){.buffer = buffer, .track = {.first = NO_VISIT, NO_VISIT, NO_VISIT}};
        begin_ring(&residence->link);
    }
    return residence != NULL;
}

void spill_admit(Buffer *buffer) {
    Residence *residence = buffer->residence;
    if (!residence)
        return;
    Spill *spill = spill_of(residence);
    residence->track.pass = spill->pass;
    residence->track.born = spill->history.moments;
    residence_list(residence, &spill->staying);
}

void spill_dismiss(Buffer *buffer) {
    Residence *residence = buffer->residence;
    if (residence->link.newer != &residence->link) {
        Spill *spill = spill_of(residence);
        spill->away_bytes -= residence->away ? room_of(residence) : 0;
        history_note_death(spill, residence);
        forecast_forget(&spill->forecast, residence);
        unlist(residence);
    }
    residence_set_stash(residence, (Place){0});
    buffer->residence = NULL;
    record_give(residence, sizeof *residence);
}

void spill_note_locks(const Buffer *buffer) {
    Residence *residence = buffer->residence;
    if (residence && residence->locked != (buffer->locks > 0)) {
        residence->locked = !residence->locked;
        spill_of(residence)->locked_bytes += residence->locked ? room_of(residence) : -room_of(residence);
    }
}

size_t spill_fixed_bytes(const XMem *pool) {
    return pool_traits(pool)->spill->locked_bytes + pool_raw_bytes(pool);
}

XStatus spill_new_away(XMem *pool, size_t bytes, Buffer **buffer) {
    TRY(buffer_new(pool, &(Request){0}, buffer));
    (*buffer)->bytes = bytes;
    return XM_OK;
}

void spill_adopt(Buffer *buffer, Place stash) {
    Residence *residence = buffer->residence;
    spill_admit(buffer);
    if (buffer->bytes == 0)
        return;
    residence_set_stash(residence, stash);
    residence->away = residence->saved = true;
    spill_of(residence)->away_bytes += room_of(residence);
    residence_list(residence, &spill_of(residence)->away);
}

void spill_forget_other_threads(const XMem *pool) {
    Spill *spill = pool_traits(pool)->spill;
    spill->turn_taken = false;
    Ring *rings[] = {&spill->staying, &spill->due, &spill->leaving, &spill->away};
    for (size_t i = 0; i < COUNT_OF(rings); i++) {
        FOR_EACH_RESIDENCE(residence, rings[i]) {
            residence->buffer->holds = residence->own_holds = residence->pins = 0;
            residence->moving = false;
        }
    }
}

/* ---- what the pool calls, not under the lock ---- */

static Spill *begin(XMem *pool) {
    Spill *spill = calloc(1, sizeof *spill);
    if (!spill)
        return NULL;
    spill->pool = pool;
    spill->to = pool_options(pool)->spill_to;
    spill->pass = 1;
    begin_ring(&spill->staying);
    begin_ring(&spill->due);
    begin_ring(&spill->leaving);
    begin_ring(&spill->away);
    return spill;
}

static void end(Spill *spill) {
    history_free(&spill->history);
    forecast_free(&spill->forecast);
    free(spill);
}

static size_t read_counter(Spill *spill, XMemStat which) {
    ledger_lock();
    size_t value = which == XM_SPILLED_BYTES     ? spill->away_bytes
                   : which == XM_SPILL_OUT_BYTES ? spill->out_bytes
                   : which == XM_SPILL_IN_BYTES  ? spill->in_bytes
                                                 : spill->misses;
    ledger_unlock();
    return value;
}

__attribute__((constructor)) static void let_pools_spill(void) {
    static const Spiller spiller = {begin, end, spill_evict, read_counter};
    pools_set_spiller(&spiller);
}
