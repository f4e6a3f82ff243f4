/* Planning a pass from the last one: which data leaves a pool after which use, and when it starts back. This
 * is arithmetic alone. Time is counted in moments, one for each call that uses data, and runs in a circle. */
#ifndef XMEM_SCHEDULE_SCHEDULE_H
#define XMEM_SCHEDULE_SCHEDULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NO_VISIT UINT32_MAX

/* One use of one buffer. */
typedef struct {
    size_t bytes;
    uint32_t moment;
    uint32_t since; /* the moment of its making, if this is its first use ever; else `moment` */
    uint32_t until; /* the first moment without it, if it has no next visit */
    uint32_t next;  /* its next visit, which lies in the next pass unless it is a later one; or NO_VISIT */
    bool first;
    bool changes; /* it has been written lately, so leaving takes a copy */
    bool locked;  /* it stays so until its next visit, and cannot leave */
    size_t work;  /* the bytes that were touched outside the pool since the visit before */
} Visit;

/* The data for a visit starts back once a moment is over. */
typedef struct {
    uint32_t moment, visit;
    uint32_t wait; /* the moments from there to the visit */
} Fetch;

typedef struct {
    bool *leaves;  /* after each visit */
    bool *returns; /* for each visit, by a fetch in the same pass */
    Fetch *fetches;
    size_t fetch_count;
} Schedule;

typedef struct {
    size_t bytes; /* in the pool */
    size_t depth; /* the bytes that must be under way at once to keep the link busy; 0 if any one copy does */
} Budget;

/* Keeps the bytes in the pool within the budget, wherever copies that run beside the computation can. There
 * is at least one visit, and they are in order. False if the host has no memory for it. */
bool schedule_make(Schedule *schedule, const Visit *visits, size_t count, Budget budget);
void schedule_free(Schedule *schedule);

#endif
