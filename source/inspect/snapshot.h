/* What lies in a pool at one moment, copied out so that it can be written with no lock held. */
#ifndef XMEM_INSPECT_SNAPSHOT_H
#define XMEM_INSPECT_SNAPSHOT_H

#include <stdio.h>

#include "mem/pool.h"

/* Named data in a block. */
typedef struct Tenant {
    struct Tenant *next;
    char *name; /* made printable */
    XDType dtype;
    XShape shape;
    bool sparse;
    bool mirror;  /* the block holds its mirror */
    bool spilled; /* from another pool */
    size_t offset, bytes;
} Tenant;

typedef struct {
    BlockReport block;
    uint32_t locks;
    uint32_t sharers; /* clones and mirrors that have it in common */
    Tenant *tenants;  /* in the order of their naming */
} Plot;

enum { COUNTERS = XM_SPILLED_BYTES + 1 };

typedef struct {
    const XMem *pool;
    size_t counters[COUNTERS]; /* by XMemStat */
    Plot *plots;               /* in address order */
    size_t plot_count;
} Snapshot;

static inline bool plot_is_live(const Plot *plot) {
    return plot->block.use == BLOCK_RAW || plot->block.use == BLOCK_TENSOR;
}

/* "plain", "pinned" or "managed". */
const char *pool_kind_name(const XMem *pool);

/* Takes a snapshot and has it written. XM_ERR_FILE if the file has not taken all of the output. */
typedef XStatus SnapshotWriter(Snapshot *snapshot, FILE *file);
XStatus snapshot_write(XMem *pool, SnapshotWriter *writer, FILE *file);

#endif
