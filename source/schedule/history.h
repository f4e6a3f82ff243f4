/* The record of the uses in the pass under way. */
#ifndef XMEM_SCHEDULE_HISTORY_H
#define XMEM_SCHEDULE_HISTORY_H

#include "schedule/schedule.h"

/* What is known of the uses of one buffer. */
typedef struct {
    uint64_t pass;         /* of its latest use, or else of its making */
    uint64_t written_pass; /* 0 for none */
    uint64_t call;         /* that used it last; 0 for none */
    uint32_t born;         /* the moment in that pass */
    uint32_t first, last;  /* its visits in that pass, or NO_VISIT */
    uint32_t expected;     /* the visit of the schedule that should be its next, or NO_VISIT */
} Usage;

typedef struct {
    Usage *latest;   /* whose latest visit this is, while it lives */
    uint32_t before; /* its last visit in the pass before, if this is its first since; or NO_VISIT */
} Visitor;

typedef struct {
    uint64_t pass; /* from 1 */
    Visit *visits;
    Visitor *visitors;
    size_t count, room;
    size_t earlier_count; /* of the pass before */
    uint32_t moments;
    size_t work;   /* for the next visit */
    uint64_t call; /* that made the latest moment */
    bool is_kept;  /* from the second pass on, unless it grows too long */
} History;

/* For a buffer that has just been made. */
Usage history_new_usage(const History *history);

/* All uses by one call, which has a number of its own, share a moment. */
void history_note_use(History *history, Usage *usage, uint64_t call, size_t bytes, bool locked);
void history_note_death(History *history, const Usage *usage);

/* Links the visits of those that live on to the next pass. Then history_restart begins that. */
void history_close(History *history);
void history_restart(History *history);
void history_free(History *history);

#endif
