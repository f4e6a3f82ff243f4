/* Following a pass along the schedule that was made from the last one. A forecast only decides what moves
 * when, so a wrong one costs time and nothing else. */
#ifndef XMEM_SCHEDULE_FORECAST_H
#define XMEM_SCHEDULE_FORECAST_H

#include "schedule/history.h"

/* Zeroed, it expects nothing. */
typedef struct {
    Visit *visits;
    Usage **expected; /* at each visit, as far as is known */
    size_t count;
    Budget budget;
    Schedule schedule;
    size_t cursor;     /* the visit that should come next */
    size_t next_fetch; /* the first that has not been started */
    size_t surprises;  /* since the last use that was expected */
} Forecast;

/* Whether there is a schedule, and the pass keeps to it. */
bool forecast_holds(const Forecast *forecast);

/* Comes before the history hears of the use. Returns whether the schedule sends the buffer away after it. */
bool forecast_note_use(Forecast *forecast, Usage *usage);
void forecast_forget(Forecast *forecast, Usage *usage);

/* Ends the history's pass, and expects the next to be like it. Each buffer that lives on is told, in the
 * order of their last uses, whether it is due to leave. False if the host has no memory for a schedule. */
bool forecast_renew(Forecast *forecast, History *history, Budget budget,
                    void (*tell)(Usage *usage, bool is_due));
void forecast_free(Forecast *forecast);

#endif
