/* Following a pass along the schedule that was made from the last one. A forecast only decides what moves
 * when, so a wrong one costs time and nothing else. */
#include <stdlib.h>
#include <string.h>

#include "device/profile.h"
#include "tensor/spill/record.h"

/* The visits that a pass may skip, and the uses in a row that it may add, and still be followed. */
enum { TOLERANCE = 64 };

/* ---- following ---- */

bool forecast_holds(const Forecast *forecast) {
    return forecast->count > 0 && forecast->surprises <= TOLERANCE;
}

void forecast_forget(Forecast *forecast, Residence *residence) {
    if (residence->track.expected != NO_VISIT)
        forecast->expected[residence->track.expected] = NULL;
    residence->track.expected = NO_VISIT;
}

static void expect(Forecast *forecast, Residence *residence, uint32_t visit) {
    forecast_forget(forecast, residence);
    if (visit == NO_VISIT)
        return;
    if (forecast->expected[visit])
        forecast_forget(forecast, forecast->expected[visit]);
    forecast->expected[visit] = residence;
    residence->track.expected = visit;
}

/* Sizes are not compared: where only the shapes change, the order is still worth knowing. */
static size_t recognize(const Forecast *forecast, const Residence *residence) {
    size_t cursor = forecast->cursor;
    size_t expected = residence->track.expected;
    if (expected != NO_VISIT)
        return expected >= cursor && expected - cursor <= TOLERANCE ? expected : NO_VISIT;
    return !residence->track.used && cursor < forecast->count && forecast->visits[cursor].first ? cursor
                                                                                                : NO_VISIT;
}

bool forecast_note_use(Forecast *forecast, Residence *residence) {
    size_t visit = recognize(forecast, residence);
    if (visit == NO_VISIT) {
        forecast->surprises++;
        return false;
    }
    forecast->surprises = 0;
    forecast->cursor = visit + 1;
    expect(forecast, residence, forecast->visits[visit].next);
    return forecast->schedule.leaves[visit];
}

/* ---- acting ---- */

static void send_due_away(Spill *spill) {
    Party party;
    party_begin(&party);
    while (spill->due.newer != &spill->due) {
        Residence *residence = NULL;
        while (spill->due.newer != &spill->due &&
               party_add(&party, residence = (Residence *)spill->due.newer))
            residence_list(residence, &spill->leaving);
        (void)party_save(spill, &party);
        party_disband(&party);
    }
}

/* Gathers from the fetches that are due, and returns the first that it has not seen to. */
static size_t gather_due(Spill *spill, Party *party) {
    const Forecast *forecast = &spill->forecast;
    uint32_t now = forecast->visits[forecast->cursor - 1].moment;
    size_t index = forecast->next_fetch;
    for (; index < forecast->schedule.fetch_count && forecast->schedule.fetches[index].moment <= now;
         index++) {
        Fetch fetch = forecast->schedule.fetches[index];
        Residence *residence = fetch.moment + fetch.wait > now ? forecast->expected[fetch.visit] : NULL;
        if (residence && !residence->away)
            residence_list(residence, &spill->staying);
        else if (residence && residence->pins == 0 && !party_add(party, residence))
            break;
    }
    return index;
}

static void fetch_due(Spill *spill) {
    Forecast *forecast = &spill->forecast;
    uint64_t pass = spill->pass;
    Party party;
    party_begin(&party);
    while (forecast->cursor > 0 && forecast_holds(forecast)) {
        size_t next = gather_due(spill, &party);
        bool were_due = party.count > 0;
        XStatus status = party_fetch(spill, &party, true);
        party_disband(&party);
        if (status != XM_OK || spill->pass != pass)
            return;
        forecast->next_fetch = max_size(forecast->next_fetch, next);
        if (!were_due)
            return;
    }
}

/* Data that the schedule takes for present can be away, after a pass that went otherwise. */
static void fetch_strays(Spill *spill) {
    enum { SIGHT = 32 };
    const Forecast *forecast = &spill->forecast;
    Party party;
    party_begin(&party);
    size_t bytes = 0;
    for (size_t visit = forecast->cursor; forecast_holds(forecast) && visit < forecast->count &&
                                          visit < forecast->cursor + SIGHT && bytes < forecast->budget / 4;
         bytes += forecast->visits[visit++].bytes) {
        Residence *residence = forecast->schedule.returns[visit] ? NULL : forecast->expected[visit];
        if (residence && residence->away && !party_add(&party, residence))
            break;
    }
    (void)party_fetch(spill, &party, true);
    party_disband(&party);
}

/* The call that it follows may have failed, and that cause must stand. */
void spill_advance(const XMem *pool) {
    Spill *spill = pool_traits(pool)->spill;
    Cause cause = *noted_cause();
    ledger_lock();
    send_due_away(spill);
    fetch_strays(spill);
    fetch_due(spill);
    ledger_unlock();
    adopt_cause(&cause);
}

/* ---- learning ---- */

void forecast_free(Forecast *forecast) {
    free(forecast->visits);
    free(forecast->expected);
    schedule_free(&forecast->schedule);
    *forecast = (Forecast){0};
}

/* The limit, less what cannot be spilled and a little for the gaps between blocks. */
static size_t find_budget(const Spill *spill) {
    size_t limit = pool_limit(spill->pool);
    return limit - min_size(limit, limit / 256 + spill_fixed_bytes(spill->pool));
}

static bool same_visit(const Visit *a, const Visit *b) {
    return a->bytes == b->bytes && a->moment == b->moment && a->since == b->since && a->until == b->until &&
           a->next == b->next && a->first == b->first && a->changes == b->changes;
}

static bool came_true(const Forecast *forecast, const History *history, size_t budget) {
    bool same = forecast->count == history->count && forecast->budget == budget;
    for (size_t i = 0; same && i < history->count; i++)
        same = same_visit(&forecast->visits[i], &history->visits[i]);
    return same;
}

static XStatus learn(Forecast *forecast, const History *history, size_t budget) {
    size_t count = history->count;
    forecast_free(forecast);
    if (count == 0)
        return XM_OK;
    *forecast = (Forecast){malloc(count * sizeof(Visit)), calloc(count, sizeof(Residence *)), count, budget};
    if (!forecast->visits || !forecast->expected ||
        !schedule_make(&forecast->schedule, history->visits, count, budget)) {
        forecast_free(forecast);
        return fail_records();
    }
    memcpy(forecast->visits, history->visits, count * sizeof(Visit));
    return XM_OK;
}

/* Those that live on take their places in the schedule, in the order of their last uses. */
static void take_places(Spill *spill) {
    Forecast *forecast = &spill->forecast;
    for (size_t visit = 0; visit < forecast->count; visit++) {
        Residence *residence = spill->history.visitors[visit].latest;
        if (!residence)
            continue;
        uint32_t next = forecast->visits[visit].next;
        bool is_due =
            forecast->schedule.leaves[visit] && (next == NO_VISIT || forecast->schedule.returns[next]);
        expect(forecast, residence, next);
        if (!residence->away)
            residence_list(residence, is_due ? &spill->due : &spill->staying);
    }
}

static XStatus step(Spill *spill) {
    spill_advance(spill->pool);
    Forecast *forecast = &spill->forecast;
    ledger_lock();
    for (size_t visit = 0; visit < forecast->count; visit++)
        if (forecast->expected[visit])
            forecast_forget(forecast, forecast->expected[visit]);
    history_close(&spill->history);
    size_t budget = find_budget(spill);
    XStatus status =
        came_true(forecast, &spill->history, budget) ? XM_OK : learn(forecast, &spill->history, budget);
    take_places(spill);
    forecast->cursor = forecast->next_fetch = forecast->surprises = 0;
    history_restart(&spill->history);
    spill->pass++;
    ledger_unlock();
    spill_advance(spill->pool);
    return status;
}

XStatus xm_pool_step(XMem *pool) {
    if (!pool)
        return MISSING();
    return pool_traits(pool)->spill ? REPORT(PROFILED("xmem step", step(pool_traits(pool)->spill))) : XM_OK;
}
