/* The picture of a replay, as SVG: blocks by address over time, above the pool's live and reserved bytes. */
#ifndef XMEM_CLI_PLOT_H
#define XMEM_CLI_PLOT_H

#include "history.h"

typedef struct {
    const char *title, *subtitle; /* any bytes */
    const Player *player;         /* where the replay stopped */
    const History *history;
    size_t step;  /* the pool's */
    size_t limit; /* 0 for none */
} Plot;

/* False, with errno, if the file cannot be written. */
bool plot_write(const Plot *plot, const char *path);

#endif
