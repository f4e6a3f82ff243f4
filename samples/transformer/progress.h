/* Follows a loop: prints the loss of each pass, and at the end its speed and its memory. */
#ifndef TRANSFORMER_PROGRESS_H
#define TRANSFORMER_PROGRESS_H

#include "tiers.h"

enum { MOST_UNREAD = 256 };

typedef struct {
    double seconds, bytes_out, bytes_in, misses, stalled_nanoseconds, disk_written, disk_read;
} Counters;

typedef struct {
    const char *unit; /* what a pass is called */
    const Tiers *tiers;
    XMem *host;      /* for the losses */
    int64_t earlier; /* passes of earlier runs */

    int64_t passes;
    double nats, tokens; /* the sums for the losses that have been printed */
    struct {
        XTensor *loss;
        int64_t tokens;
    } unread[MOST_UNREAD];
    int unread_count;
    double printed_at;
    Counters after_first, when_warm;
} Progress;

/* Sends a pass's mean loss to the host. To read it would wait for the device, and leave that idle until more
 * is queued, so the losses are printed about once a second. One that is not finite is an error. */
bool progress_add(Progress *progress, XTensor *loss, int64_t tokens);

/* Prints the losses that are outstanding, and lets them go. */
bool progress_catch_up(Progress *progress);

bool progress_sum_up(Progress *progress);

double seconds_now(void);

#endif
