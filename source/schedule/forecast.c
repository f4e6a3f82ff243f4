#include "schedule/forecast.h"

#include <stdlib.h>
#include <string.h>

/* The visits that a pass may skip, and the uses in a row that it may add, and still be followed. */
enum { TOLERANCE = 64 };

/* ---- following ---- */

bool forecast_holds(const Forecast *forecast) {
    return forecast->count > 0 && forecast->surprises <= TOLERANCE;
}

void forecast_forget(Forecast *forecast, Usage *usage) {
    if (usage->expected != NO_VISIT)
        forecast->expected[usage->expected] = NULL;
    usage->expected = NO_VISIT;
}

static void expect(Forecast *forecast, Usage *usage, uint32_t visit) {
    forecast_forget(forecast, usage);
    if (visit == NO_VISIT)
        return;
    if (forecast->expected[visit])
        forecast_forget(forecast, forecast->expected[visit]);
    forecast->expected[visit] = usage;
    usage->expected = visit;
}

/* Sizes are not compared: where only the shapes change, the order is still worth knowing. */
static size_t recognize(const Forecast *forecast, const Usage *usage) {
    size_t cursor = forecast->cursor;
    if (usage->expected != NO_VISIT)
        return usage->expected >= cursor && usage->expected - cursor <= TOLERANCE ? usage->expected
                                                                                  : NO_VISIT;
    return usage->call == 0 && cursor < forecast->count && forecast->visits[cursor].first ? cursor : NO_VISIT;
}

bool forecast_note_use(Forecast *forecast, Usage *usage) {
    size_t visit = recognize(forecast, usage);
    if (visit == NO_VISIT) {
        forecast->surprises++;
        return false;
    }
    forecast->surprises = 0;
    forecast->cursor = visit + 1;
    expect(forecast, usage, forecast->visits[visit].next);
    return forecast->schedule.leaves[visit];
}

/* ---- learning ---- */

void forecast_free(Forecast *forecast) {
    free(forecast->visits);
    free(forecast->expected);
    schedule_free(&forecast->schedule);
    *forecast = (Forecast){0};
}

static bool same_visit(const Visit *a, const Visit *b) {
    return a->bytes == b->bytes && a->moment == b->moment && a->since == b->since && a->until == b->until &&
           a->next == b->next && a->first == b->first && a->changes == b->changes && a->locked == b->locked;
}

/* The work outside the pool may drift, as it does while a text grows. */
static bool came_true(const Forecast *forecast, const History *history, Budget budget) {
    bool same = forecast->count == history->count && forecast->budget.bytes == budget.bytes;
    size_t planned = 0;
    size_t found = 0;
    for (size_t i = 0; same && i < history->count; i++) {
        same = same_visit(&forecast->visits[i], &history->visits[i]);
        planned += forecast->visits[i].bytes + forecast->visits[i].work;
        found += history->visits[i].bytes + history->visits[i].work;
    }
    return same && found <= planned + planned / 4 && planned <= found + found / 4;
}

static bool learn(Forecast *forecast, const History *history, Budget budget) {
    size_t count = history->count;
    forecast_free(forecast);
    if (count == 0)
        return true;
    *forecast = (Forecast){malloc(count * sizeof(Visit)), calloc(count, sizeof(Usage *)), count, budget};
    if (!forecast->visits || !forecast->expected ||
        !schedule_make(&forecast->schedule, history->visits, count, budget)) {
        forecast_free(forecast);
        return false;
    }
    memcpy(forecast->visits, history->visits, count * sizeof(Visit));
    return true;
}

bool forecast_renew(Forecast *forecast, History *history, Budget budget,
                    void (*tell)(Usage *usage, bool is_due)) {
    for (size_t visit = 0; visit < forecast->count; visit++)
        if (forecast->expected[visit])
            forecast_forget(forecast, forecast->expected[visit]);
    history_close(history);
    bool learnt = came_true(forecast, history, budget) || learn(forecast, history, budget);
    for (size_t visit = 0; visit < forecast->count; visit++) {
        Usage *usage = history->visitors[visit].latest;
        uint32_t next = forecast->visits[visit].next;
        if (usage) {
            expect(forecast, usage, next);
            tell(usage,
                 forecast->schedule.leaves[visit] && (next == NO_VISIT || forecast->schedule.returns[next]));
        }
    }
    forecast->cursor = forecast->next_fetch = forecast->surprises = 0;
    history_restart(history);
    return learnt;
}
