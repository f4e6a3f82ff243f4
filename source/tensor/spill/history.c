/* Recording the uses of a pass. */
#include <stdlib.h>

#include "tensor/spill/record.h"

/* A longer pass gets no schedule. */
enum { MOST_VISITS = 1 << 18 };

static bool grow(History *history) {
    size_t room = max_size(2 * history->room, 256);
    Visit *visits = room <= MOST_VISITS ? realloc(history->visits, room * sizeof *visits) : NULL;
    if (!visits)
        return false;
    history->visits = visits;
    Visitor *visitors = realloc(history->visitors, room * sizeof *visitors);
    if (!visitors)
        return false;
    history->visitors = visitors;
    history->room = room;
    return true;
}

static bool is_in_this_pass(const Spill *spill, const Residence *residence) {
    return residence->track.pass == spill->pass && residence->track.last != NO_VISIT &&
           spill->history.is_kept;
}

static uint32_t add_visit(Spill *spill, Residence *residence) {
    History *history = &spill->history;
    uint32_t index = (uint32_t)history->count++;
    uint32_t moment = history->moments - 1;
    uint64_t written = residence->track.written_pass;
    bool is_new = !residence->track.used && residence->track.pass == spill->pass;
    history->visits[index] =
        (Visit){room_of(residence), moment,          .since = is_new ? residence->track.born : moment,
                .next = NO_VISIT,   .first = is_new, .changes = written != 0 && written + 1 >= spill->pass};
    history->visitors[index] = (Visitor){residence, NO_VISIT};
    if (is_in_this_pass(spill, residence)) {
        history->visits[residence->track.last].next = index;
        history->visitors[residence->track.last].latest = NULL;
        return index;
    }
    residence->track.first = index;
    if (residence->track.pass + 1 == spill->pass)
        history->visitors[index].before = residence->track.last;
    return index;
}

void history_note_use(Spill *spill, Residence *residence, uint64_t mark) {
    History *history = &spill->history;
    history->moments += history->mark != mark;
    history->mark = mark;
    if (history->is_kept && history->count == history->room && !grow(history)) {
        history->is_kept = false;
        history->count = 0;
    }
    residence->track.last = history->is_kept ? add_visit(spill, residence) : NO_VISIT;
    residence->track.pass = spill->pass;
    residence->track.used = true;
}

void history_note_death(Spill *spill, const Residence *residence) {
    if (is_in_this_pass(spill, residence)) {
        spill->history.visits[residence->track.last].until = spill->history.moments;
        spill->history.visitors[residence->track.last].latest = NULL;
    }
}

/* What one pass hands to the next need not be the same tensor each time: a loop may replace its weights, or
 * swap two buffers. If the last two passes were alike, they show who takes whose part. */
static void link_as_last_time(History *history) {
    for (uint32_t index = 0; index < history->count; index++) {
        uint32_t before = history->visitors[index].before;
        if (before < history->count && history->visitors[before].latest &&
            history->visits[before].bytes == history->visits[index].bytes)
            history->visits[before].next = index;
    }
}

void history_close(History *history) {
    if (history->count == history->earlier_count)
        link_as_last_time(history);
    for (size_t index = 0; index < history->count; index++) {
        const Residence *residence = history->visitors[index].latest;
        Visit *visit = &history->visits[index];
        if (!residence || visit->next != NO_VISIT)
            continue;
        if (history->visits[residence->track.first].first)
            visit->until = history->moments;
        else
            visit->next = residence->track.first;
    }
}

void history_restart(History *history) {
    history->earlier_count = history->count;
    history->count = history->moments = 0;
    history->is_kept = true;
}

void history_free(History *history) {
    free(history->visits);
    free(history->visitors);
}
