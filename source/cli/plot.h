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

/* The file's text, for free(); NULL without memory. */
char *plot_draw(const Plot *plot);

#endif
