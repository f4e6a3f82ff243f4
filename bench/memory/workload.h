/* Traces, ready to be played by the command's own player. */
#ifndef BENCH_MEMORY_WORKLOAD_H
#define BENCH_MEMORY_WORKLOAD_H

#include "player.h"

typedef struct {
    char name[64]; /* the file's, without folder or extension */
    Trace trace;
    void **addresses; /* a place for each block */
} Workload;

typedef struct {
    Workload *items;
    size_t count;
} Workloads;

/* Reads each file, and leaves out, with a note, those for which the device has no room. A broken trace ends
 * the program, as does a `count` of 0. */
Workloads workloads_read(char *const *paths, size_t count, int dev_id);
void workloads_free(Workloads *workloads);

/* A player on a new pool; a `limit` of 0 is none. Only one at a time may play a workload. */
Player workload_begin(const Workload *workload, int dev_id, size_t limit);

/* Frees what is live, and the pool. */
void workload_end(Player *player);

static inline double mebibytes(size_t bytes) {
    return (double)bytes / (1 << 20);
}

#endif
