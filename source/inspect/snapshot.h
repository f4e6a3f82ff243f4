/* What lies in a pool at one moment, copied out so that it can be written with no lock held. */
#ifndef XMEM_INSPECT_SNAPSHOT_H
#define XMEM_INSPECT_SNAPSHOT_H

#include <stdio.h>

#include "buffer/pool.h"

/* Named data in a block. */
typedef struct NamedData {
    struct NamedData *next;
    char *name; /* made printable */
    XDType dtype;
    XShape shape;
    bool sparse;
    bool mirror;  /* the block holds its mirror */
    bool spilled; /* from another pool */
    size_t offset, bytes;
} NamedData;

typedef struct {
    BlockReport block;
    uint32_t locks;
    uint32_t sharers; /* clones and mirrors that have it in common */
    NamedData *named; /* in the order of their naming */
} BlockEntry;

enum { COUNTERS = XM_SPILLED_BYTES + 1 };

typedef struct {
    const XMem *pool;
    size_t counters[COUNTERS]; /* by XMemStat */
    BlockEntry *entries;       /* in address order */
    size_t entry_count;
} Snapshot;

static inline bool entry_is_live(const BlockEntry *entry) {
    return entry->block.use == BLOCK_RAW || entry->block.use == BLOCK_TENSOR;
}

/* Takes a snapshot and has it written. XM_ERR_FILE if the file has not taken all of the output. */
typedef XStatus SnapshotWriter(Snapshot *snapshot, FILE *file);
XStatus snapshot_write(XMem *pool, SnapshotWriter *writer, FILE *file);

#endif
