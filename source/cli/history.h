/* What a pool went through while a trace was played on it, in a bounded number of snapshots. */
#ifndef XMEM_CLI_HISTORY_H
#define XMEM_CLI_HISTORY_H

#include "player.h"

enum { MOST_SNAPSHOTS = 864 };

typedef struct {
    size_t done; /* events played by then */
    size_t live_bytes, reserved_bytes;
} Snapshot;

/* The trace is cut into equal stretches. Each has a snapshot from its fullest moment, so no peak is lost. */
typedef struct {
    size_t stretches;
    size_t count; /* fewer than the stretches if the trace failed */
    Snapshot snapshots[MOST_SNAPSHOTS];
} History;

/* Plays the whole trace from its start, or as much of it as succeeds. */
XStatus history_record(History *history, Player *player);

/* The first snapshot taken after `event`; the count if there is none. */
size_t history_first_after(const History *history, size_t event);

#endif
