/* The kinds of memory that an arena can take from the system. Each XMemKind is one entry of a table. */
#ifndef XMEM_MEM_KIND_H
#define XMEM_MEM_KIND_H

#include "base/error.h"
#include "device/device.h"
#include "xmem/pool.h"

typedef struct {
    const char *name;
    bool needs_gpu; /* without one, an arena of this kind is plain */
    bool paged;     /* it is the back end's own memory, which can be mapped by pages in place of segments */
    bool pinned;    /* GPUs copy to and from it directly; any other memory of the host is staged */
    bool apart;     /* on the host, no two segments touch, so copies may span blocks; false is always safe */
    bool inherited; /* on the host, a forked child gets a copy of its own; else it is refused the data */

    /* Whether an arena can be made; may be NULL. */
    XStatus (*check)(const Device *device, const XMemOptions *options);

    /* A segment, which the arena aligns. No lock is held. XM_ERR_NO_MEMORY makes the pool look for other
     * room. */
    XStatus (*allocate)(const Device *device, size_t bytes, void **memory);
    void (*release)(const Device *device, void *memory, size_t bytes);

    /* In a forked child that has not inherited a segment, keeps its addresses from other uses; may be NULL.
     */
    void (*fence_off)(void *memory, size_t bytes);
} MemoryKind;

/* NULL for a value that is no kind. */
const MemoryKind *kind_find(XMemKind kind);

/* It takes a folder, so it is no XMemKind. */
extern const MemoryKind DISK_KIND;

#endif
