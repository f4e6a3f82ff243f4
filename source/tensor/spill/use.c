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

static XStatus pin_and_fetch(const Use *uses, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (residence_of(&uses[i]))
            residence_pin(residence_of(&uses[i]));
    XStatus status = fetch_all(uses, count);
    for (size_t i = 0; i < count; i++)
        if (residence_of(&uses[i]))
            residence_unpin(residence_of(&uses[i]));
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
    buffer->residence->thread = this_thread();
    return true;
}

void spill_end_turn(Turn turn) {
    if (turn.taken)
        has_turn = turn.taken->turn_taken = false;
}

XStatus spill_bring_back(Use *uses, size_t count) {
    const Use *absent = uses;
    while (!buffer_is_absent(absent->hold.buffer))
        absent++;
    Turn turn;
    if (!spill_take_turn(absent->hold.buffer, &turn))
        return XM_OK;
    XStatus status = pin_and_fetch(uses, count);
    spill_end_turn(turn);
    return status;
}

bool spill_note_use(Buffer *buffer, XAccess access, uint64_t mark) {
    Residence *residence = buffer->residence;
    Spill *spill = spill_of(residence);
    residence->thread = this_thread();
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
