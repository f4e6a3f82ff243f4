/* Freeing and allocating at random among many live blocks, in a pool and in a peer. */
#ifndef BENCH_CHURN_H
#define BENCH_CHURN_H

#include <stddef.h>

/* Each of these ends the program if it fails. */
typedef struct {
    const char *name;
    void *(*allocate)(void *context, size_t bytes);
    void (*release)(void *context, void *block);
    void (*finish)(void *context); /* waits for what the others have queued; may be NULL */
    void *context;
} Allocator;

/* Prints the table for a new pool on the device against `peer`. `target` is the most of the peer's time that
 * the pool may take with 1,000 live blocks. */
void churn_compare(int dev_id, const Allocator *peer, double target);

#endif
