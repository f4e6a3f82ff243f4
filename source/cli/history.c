#include "history.h"

/* How many events are done when the live bytes are highest, among those from `begin` to before `end`. */
static size_t fullest_moment(const Trace *trace, size_t begin, size_t end) {
    size_t moment = end;
    ptrdiff_t growth = 0;
    ptrdiff_t most = PTRDIFF_MIN;
    for (size_t i = begin; i < end; i++) {
        ptrdiff_t bytes = (ptrdiff_t)trace->blocks[trace->events[i].block].bytes;
        growth += trace->events[i].frees ? -bytes : bytes;
        if (growth > most) {
            most = growth;
            moment = i + 1;
        }
    }
    return moment;
}

XStatus history_record(History *history, Player *player) {
    size_t events = player->trace->event_count;
    size_t stretches = events < MOST_SNAPSHOTS ? events : MOST_SNAPSHOTS;
    *history = (History){.stretches = stretches};
    for (size_t i = 0; i < stretches; i++) {
        size_t moment = fullest_moment(player->trace, events * i / stretches, events * (i + 1) / stretches);
        XStatus status = player_advance(player, moment);
        history->snapshots[history->count++] =
            (Snapshot){player->done, xm_pool_stat(player->pool, XM_LIVE_BYTES),
                       xm_pool_stat(player->pool, XM_RESERVED_BYTES)};
        if (status != XM_OK)
            return status;
    }
    return player_advance(player, events);
}

size_t history_first_after(const History *history, size_t event) {
    size_t low = 0;
    size_t high = history->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (history->snapshots[middle].done <= event)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
