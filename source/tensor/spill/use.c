/* What a use of spilled data takes: bringing it back, and noting the use. */
#include "tensor/spill/record.h"

static Residence *residence_of(const Use *use) {
    return use->hold.buffer->residence;
}

/* The first of the uses, and those after it that are away from the same pool, as far as they make a party. */
static XStatus fetch_party(const Use *uses, size_t count) {
    Spill *spill = spill_of(residence_of(uses));
    uint64_t mark = ledger_new_marks(1);
    Party party;
    party_begin(&party);
    for (const Use *use = uses; use < uses + count; use++) {
        Buffer *buffer = use->hold.buffer;
        if (!buffer_is_away(buffer) || buffer->pool != spill->pool || buffer->mark == mark)
            continue;
        if (!party_add(&party, buffer->residence))
            break;
        buffer->mark = mark;
    }
    spill->misses += party.count;
    XStatus status = party_fetch(spill, &party, false);
    party_disband(&party);
    return status;
}

static XStatus fetch_all(const Use *uses, size_t count) {
    for (size_t i = 0; i < count; i++) {
        while (buffer_is_absent(uses[i].hold.buffer)) {
            if (residence_of(&uses[i])->moving)
                ledger_yield();
            else
                TRY(fetch_party(&uses[i], count - i));
        }
    }
    return XM_OK;
}

static void for_each_residence(const Use *uses, size_t count, void (*act)(Residence *)) {
    for (size_t i = 0; i < count; i++)
        act(residence_of(&uses[i]));
}

static void trade_pin_for_reference(Residence *residence) {
    residence->buffer->refs++;
    residence_unpin(residence);
}

static void trade_reference_for_pin(Residence *residence) {
    residence_pin(residence);
    buffer_unref(residence->buffer);
}

/* The segments of some operands can leave no room for the last. So all go, and the segments with them, and
 * they come back into new ones. They are pinned. */
static XStatus regroup(XMem *pool, const Use *uses, size_t count) {
    for_each_residence(uses, count, trade_pin_for_reference);
    XStatus status = XM_OK;
    for (size_t i = 0; status == XM_OK && i < count; i++)
        if (uses[i].hold.buffer->pool == pool)
            status = residence_evict(residence_of(&uses[i]));
    for_each_residence(uses, count, trade_reference_for_pin);
    TRY(status);
    ledger_unlock();
    status = pool_trim(pool);
    ledger_lock();
    return status == XM_OK ? fetch_all(uses, count) : status;
}

static Buffer *first_absent(const Use *uses, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (buffer_is_absent(uses[i].hold.buffer))
            return uses[i].hold.buffer;
    return NULL;
}

static XStatus pin_and_fetch(const Use *uses, size_t count) {
    for_each_residence(uses, count, residence_pin);
    XStatus status = fetch_all(uses, count);
    const Buffer *homeless = status == XM_ERR_NO_MEMORY ? first_absent(uses, count) : NULL;
    if (homeless && !pool_has_pages(homeless->pool))
        status = regroup(homeless->pool, uses, count);
    for_each_residence(uses, count, residence_unpin);
    return status;
}

XStatus spill_regroup(Buffer *buffer) {
    residence_pin(buffer->residence);
    XStatus status = regroup(buffer->pool, &(Use){.hold = {buffer}}, 1);
    residence_unpin(buffer->residence);
    return status;
}

static _Thread_local bool has_turn;

bool spill_take_turn(Buffer *buffer, Turn *turn) {
    Spill *spill = spill_of(buffer->residence);
    *turn = (Turn){has_turn ? NULL : spill};
    if (turn->taken && spill->turn_taken) {
        ledger_yield();
        return false;
    }
    if (turn->taken)
        has_turn = spill->turn_taken = true;
    return true;
}

void spill_end_turn(Turn turn) {
    if (turn.taken)
        has_turn = turn.taken->turn_taken = false;
}

/* Any other buffer gets no pin, and so may die once the lock is let go. */
static size_t keep_those_that_spill(Use *uses, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (residence_of(&uses[i]))
            uses[kept++].hold.buffer = uses[i].hold.buffer;
    return kept;
}

XStatus spill_bring_back(Use *uses, size_t count) {
    Buffer *absent = first_absent(uses, count);
    Turn turn;
    if (!absent || !spill_take_turn(absent, &turn))
        return XM_OK;
    XStatus status = pin_and_fetch(uses, keep_those_that_spill(uses, count));
    spill_end_turn(turn);
    return status;
}

bool spill_note_use(Buffer *buffer, XAccess access, uint64_t mark) {
    Residence *residence = buffer->residence;
    Spill *spill = spill_of(residence);
    if (access & XM_WRITE) {
        residence->saved = false;
        residence->track.written_pass = spill->pass;
    }
    if (buffer->mark != mark && buffer->block) {
        buffer->mark = mark;
        residence_list(residence,
                       forecast_note_use(&spill->forecast, residence) ? &spill->due : &spill->staying);
        history_note_use(spill, residence, mark);
    }
    bool travelled = residence->travelled;
    residence->travelled = false;
    return travelled;
}
