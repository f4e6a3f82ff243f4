/* Playing a trace's events on a pool, as raw blocks. The memory is never touched. */
#ifndef XMEM_CLI_PLAYER_H
#define XMEM_CLI_PLAYER_H

#include <xmem.h>

#include "trace.h"

typedef struct {
    const Trace *trace;
    XMem *pool;
    void **addresses; /* the caller's array, with a place for each block; an address stays after the free */
    size_t done;      /* events played */
    double seconds;   /* that they took */
} Player;

/* Plays on until `end` events are done. After a failure, events[done] is the one that failed. */
XStatus player_advance(Player *player, size_t end);

/* Frees the blocks that are still live, and goes back to the start. */
XStatus player_rewind(Player *player);

#endif
