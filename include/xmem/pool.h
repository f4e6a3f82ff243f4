/* Pools: blocks of host or GPU memory, handed out and taken back in constant time. */
#ifndef XMEM_POOL_H
#define XMEM_POOL_H

#include <stdbool.h>
#include <stddef.h>

#include "allocator.h"
#include "device.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct XMem XMem;

/* XM_PLAIN is pageable memory on the host and device memory on a GPU. XM_PINNED is host memory that GPUs
 * reach directly. XM_MANAGED is CUDA's managed memory, which the caller can address from either side after
 * xm_sync; the pool's device is the one that computes on it. All managed memory together is at most what the
 * GPU has free. Without a GPU, these two are plain. In a forked child, any use of inherited memory that is
 * not plain, or of data spilled to it, is XM_ERR_DEVICE; it can still be released. */
typedef enum { XM_PLAIN = 0, XM_PINNED, XM_MANAGED } XMemKind;

/* Zero means the default. Fields are only ever appended; struct_size tells which ones the caller knows. */
typedef struct {
    size_t struct_size;
    XMemKind kind;
    size_t limit;   /* most bytes the pool may hold from the system; by default, the device's memory */
    size_t step;    /* blocks are rounded and aligned to this power of two, 16 B to 2 MiB; default 256 */
    XMem *spill_to; /* any pool; idle tensors go there at the limit, and any use brings them back */
    const XAllocator *source;    /* gives the pool its segments, in place of the system */
    const XAllocator *placement; /* or gives every block, in place of the pool */
    bool debug;                  /* guards and poisons blocks: see xm_pool_check */
    bool peer_access;            /* GPUs that enable peer access may address it; it grows by segments */
    size_t large_page;           /* a power of two, 2 MiB to 1 GiB: past 32 of these, it grows by them */
} XMemOptions;
#define XM_POOL_OPTIONS(...) (&(XMemOptions){.struct_size = sizeof(XMemOptions), __VA_ARGS__})

typedef enum {
    XM_LIVE_BYTES,     /* handed out now, in whole steps; shared data counts once */
    XM_LIVE_BLOCKS,    /* each member of a packed block counts as one; an empty tensor, as none */
    XM_RESERVED_BYTES, /* held from the system: live, cached, or freed and awaiting a stream */
    XM_PEAK_LIVE_BYTES,
    XM_PEAK_RESERVED_BYTES,
    XM_SYSTEM_CALLS,     /* times the pool took memory from the system or gave it back */
    XM_SPILLED_BYTES,    /* of its tensors' data that lies in `spill_to` alone now; it is not live here */
    XM_SPILL_OUT_BYTES,  /* copied to `spill_to` so far, */
    XM_SPILL_IN_BYTES,   /* and back */
    XM_SPILL_MISSES,     /* times that a call found data spilled, and not yet on its way back */
    XM_STALL_NANOSECONDS /* that the computation has waited for those copies, as far as it has run */
} XMemStat;

/* The device's default pool. Unless another has been made the default, it is the library's own: plain memory
 * without a limit, never freed. */
XMem *xm_pool(int dev_id);

/* Makes a pool its device's default, or goes back to the library's own. No data moves. */
XStatus xm_pool_set_default(XMem *pool);
XStatus xm_pool_reset_default(int dev_id);

/* Makes the calling thread's operations on the pool's device put their results and workspace there, or back
 * in their first argument's pool. Until then, or the thread's end, the pool cannot be freed. */
XStatus xm_pool_set_results(XMem *pool);
XStatus xm_pool_reset_results(int dev_id);

/* A new, empty pool; `options` may be NULL. A pinned pool lies on XM_CPU, and is XM_ERR_UNSUPPORTED, with the
 * system's reason, where there is a GPU but memory cannot be pinned. `large_page` speeds up a large pool's
 * growth on a GPU. A NULL `spill_to` means none, so check the call that made that pool. */
XMem *xm_pool_new(int dev_id, const XMemOptions *options);

/* A pool in a file in `folder`, to be another's `spill_to`. The file has no name, only the user may open it,
 * and it ends with the pool or the process. Of the options, which may be NULL, it takes `limit`, `step` and
 * `large_page`; the step is at least 4,096. Its device is XM_CPU. A folder in RAM, such as a tmpfs, is
 * XM_ERR_ARGUMENT, and one that cannot be written XM_ERR_FILE.
 *
 * Space is taken with each block, so a full disk is XM_ERR_NO_MEMORY, and loses nothing. A call that meets
 * any other failure of the disk gives XM_ERR_FILE. What it only reads is unharmed, but what it writes in
 * place, such as an optimizer's list, may be written in part. Tensors can be flushed, loaded and copied into
 * it and out of it, but whatever needs their addresses there is XM_ERR_UNSUPPORTED. In a forked child, any
 * use of it is XM_ERR_DEVICE. */
XMem *xm_pool_on_disk(const char *folder, const XMemOptions *options);

/* Gives all of the pool's memory back. XM_ERR_IN_USE while a block, a tensor or a mirror lives in it, a
 * scratch stack uses it, another pool spills to it, or it has been made the default or a thread's pool for
 * results. The library's own pools are XM_ERR_ARGUMENT. */
XStatus xm_pool_free(XMem *pool);

/* Waits for pending frees, and gives the system each page, piece or segment that no block touches. */
XStatus xm_pool_trim(XMem *pool);

/* Closes gaps by moving unlocked tensors, in order on the current stream. Handles and views stay valid. Raw
 * blocks, and tensors that another thread is using, stay put. A pool does this by itself at its limit. */
XStatus xm_pool_compact(XMem *pool);

/* Marks the end of one pass of a repeating loop. A pool that spills expects the next pass to use its tensors
 * in the same order. It evicts those that are needed latest, and moves them out and back ahead of time,
 * beside the computation. A pass that goes otherwise is only slower. A lock counts as a use that lasts. A
 * pass of more than 262,144 operands gets no schedule. The tiers below it learn the order of its copies in
 * the same way, unless other pools spill to them too. Other pools take no notice. */
XStatus xm_pool_step(XMem *pool);

/* From 0 to 1: the live bytes as a share of the limit, which by default is the device's memory, or the
 * cgroup's; or what the pool's placement says. 0 for NULL. */
double xm_pool_pressure(const XMem *pool);

/* Called with the size of a request. It may release, flush, free and trim, but not what the call that made
 * the request is using. Requests that it makes itself do not call it again. It returns whether it let
 * anything go. */
typedef bool XPressureCallback(void *payload, XMem *pool, size_t bytes);

/* Has `callback` called before each request that takes the pressure from at most `threshold` to above it, and
 * before a request fails, again and again while it returns true. A request for more than the limit fails
 * without it. NULL removes it. */
XStatus xm_pool_on_pressure(XMem *pool, double threshold, XPressureCallback *callback, void *payload);

/* A pool made with `debug`, or with XMEM_DEBUG=1 in the environment, fills freed blocks with 0xff bytes,
 * which read as NaN or -1, and follows each block with guard bytes. This waits for the device and checks all
 * guards. XM_ERR_ARGUMENT names the first block that was overrun, live or freed since the last check. For any
 * other pool it is XM_ERR_UNSUPPORTED. */
XStatus xm_pool_check(XMem *pool);

/* One of the pool's counters. For a NULL pool or an unknown counter it fails and returns 0. */
size_t xm_pool_stat(const XMem *pool, XMemStat which);

/* The pool's device; XM_NO_DEVICE for NULL. */
int xm_pool_dev_id(const XMem *pool);

/* A raw block, aligned to the pool's step, that never moves; 0 bytes gives a valid, unique block. Host memory
 * is ready at once; GPU memory is ready for work on the current stream. Here and in every call, a block
 * from a `placement` has only the alignment that this gave it. */
void *xm_alloc(XMem *pool, size_t bytes);

/* Takes a raw block back. Work on the current stream of the pool's GPU may still be using it; any other work
 * must have ended. Anything but a live raw block of this pool is XM_ERR_ARGUMENT. */
XStatus xm_free(XMem *pool, void *block);

/* The same for work on a given stream, which for a GPU's pool is one of that GPU. A host block is then ready
 * only for that stream's work, and is not reused before the work queued there has ended. */
void *xm_alloc_on(XMem *pool, size_t bytes, XStream *stream);
XStatus xm_free_on(XMem *pool, void *block, XStream *stream);

/* Says that work on `stream`, of any GPU, uses a live raw block too. Once freed, the block is not reused
 * before the work queued there by then has ended; no stream waits for that. Of a stream from xm_stream_wrap
 * that is no thread's current one, only the work queued before this call counts. */
XStatus xm_used_on(XMem *pool, void *block, XStream *stream);

#ifdef __cplusplus
}
#pragma GCC system_header /* or g++ warns of each field that the macro leaves at zero */

/* In C++, name the fields in their order. The options last until the end of the full expression. */
#undef XM_POOL_OPTIONS
#define XM_POOL_OPTIONS(...) \
    (&static_cast<const XMemOptions &>(XMemOptions{.struct_size = sizeof(XMemOptions), __VA_ARGS__}))
#endif

#endif
