/* Pools: blocks of host or GPU memory, handed out and taken back in constant time. */
#ifndef XMEM_POOL_H
#define XMEM_POOL_H

#include <stddef.h>

#include "device.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct XMem XMem;

/* XM_PLAIN is pageable memory on the host and device memory on a GPU. XM_PINNED is host memory that GPUs
 * reach directly. Without a GPU, every kind is plain. */
typedef enum { XM_PLAIN = 0, XM_PINNED, XM_MANAGED } XMemKind;

/* Zero means the default. Fields are only ever appended; struct_size tells which ones the caller knows. */
typedef struct {
    size_t struct_size;
    XMemKind kind;
    size_t limit;   /* most bytes the pool may hold from the system */
    size_t step;    /* blocks are rounded and aligned to this power of two, 16 B to 2 MiB; default 256 */
    XMem *spill_to; /* where idle tensors go when the limit is reached; for now it must be NULL */
} XMemOptions;
#define XM_POOL_OPTIONS(...) (&(XMemOptions){.struct_size = sizeof(XMemOptions), __VA_ARGS__})

typedef enum {
    XM_LIVE_BYTES,     /* handed out now, in whole steps; shared data counts once */
    XM_LIVE_BLOCKS,    /* each member of a packed block counts as one */
    XM_RESERVED_BYTES, /* held from the system: live, cached, or freed and awaiting a stream */
    XM_PEAK_LIVE_BYTES,
    XM_PEAK_RESERVED_BYTES,
    XM_SYSTEM_CALLS /* times the pool took memory from the system or gave it back */
} XMemStat;

/* The device's default pool: plain memory without a limit. It belongs to the library and is never freed. */
XMem *xm_pool(int dev_id);

/* A new, empty pool; `options` may be NULL. A pinned pool lies on XM_CPU, and is XM_ERR_UNSUPPORTED, with the
 * system's reason, where there is a GPU but memory cannot be pinned. */
XMem *xm_pool_new(int dev_id, const XMemOptions *options);

/* Gives all of the pool's memory back. XM_ERR_IN_USE while a block, a tensor or a mirror lives in it. */
XStatus xm_pool_free(XMem *pool);

/* Waits for pending frees and gives cached memory back to the system. */
XStatus xm_pool_trim(XMem *pool);

/* One of the pool's counters. For a NULL pool or an unknown counter it fails and returns 0. */
size_t xm_pool_stat(const XMem *pool, XMemStat which);

/* The pool's device; XM_NO_DEVICE for NULL. */
int xm_pool_dev_id(const XMem *pool);

/* A raw block, aligned to the pool's step, that never moves; 0 bytes gives a valid, unique block. Host memory
 * is ready at once; GPU memory is ready for work on the current stream. */
void *xm_alloc(XMem *pool, size_t bytes);

/* Takes a raw block back. Work on the current stream of the pool's GPU may still be using it; any other work
 * must have ended. Anything but a live raw block of this pool is XM_ERR_ARGUMENT. */
XStatus xm_free(XMem *pool, void *block);

#ifdef __cplusplus
}

/* In C++, name the fields in their order. The options last until the end of the full expression. */
#undef XM_POOL_OPTIONS
#define XM_POOL_OPTIONS(...) \
    (&static_cast<const XMemOptions &>(XMemOptions{.struct_size = sizeof(XMemOptions), __VA_ARGS__}))
#endif

#endif
