#include "schedule/history.h"

#include <stdlib.h>

#include "base/size.h"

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

Usage history_new_usage(const History *history) {
    return (Usage){history->pass, .born = history->moments, NO_VISIT, NO_VISIT, NO_VISIT};
}

static bool is_in_this_pass(const History *history, const Usage *usage) {
    return usage->pass == history->pass && usage->last != NO_VISIT && history->is_kept;
}

static uint32_t add_visit(History *history, Usage *usage, size_t bytes, bool locked) {
    uint32_t index = (uint32_t)history->count++;
    uint32_t moment = history->moments - 1;
    bool is_new = usage->call == 0 && usage->pass == history->pass;
    bool changes = usage->written_pass != 0 && usage->written_pass + 1 >= history->pass;
    history->visits[index] =
        (Visit){bytes,  moment,       is_new ? usage->born : moment, .next = NO_VISIT, is_new, changes,
                locked, history->work};
    history->visitors[index] = (Visitor){usage, NO_VISIT};
    if (is_in_this_pass(history, usage)) {
        history->visits[usage->last].next = index;
        history->visitors[usage->last].latest = NULL;
        return index;
    }
    usage->first = index;
    if (usage->pass + 1 == history->pass)
        history->visitors[index].before = usage->last;
    return index;
}

void history_note_use(History *history, Usage *usage, uint64_t call, size_t bytes, bool locked) {
    history->moments += history->call != call;
    history->call = call;
    if (history->is_kept && history->count == history->room && !grow(history)) {
        history->is_kept = false;
        history->count = 0;
    }
    usage->last = history->is_kept ? add_visit(history, usage, bytes, locked) : NO_VISIT;
    history->work = 0;
    usage->pass = history->pass;
    usage->call = call;
}

void history_note_death(History *history, const Usage *usage) {
    if (is_in_this_pass(history, usage)) {
        history->visits[usage->last].until = history->moments;
        history->visitors[usage->last].latest = NULL;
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
        const Usage *usage = history->visitors[index].latest;
        Visit *visit = &history->visits[index];
        if (!usage || visit->next != NO_VISIT)
            continue;
        if (history->visits[usage->first].first)
            visit->until = history->moments;
        else
            visit->next = usage->first;
    }
}

void history_restart(History *history) {
    history->earlier_count = history->count;
    history->count = history->moments = 0;
    history->is_kept = true;
    history->pass++;
}

void history_free(History *history) {
    free(history->visits);
    free(history->visitors);
}
