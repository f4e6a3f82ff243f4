/* The user's own allocator, under a pool or in place of its placement. */
#ifndef XMEM_ALLOCATOR_H
#define XMEM_ALLOCATOR_H

#include <stddef.h>
#include <stdio.h>

#include "stream.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Fields are only ever appended. */
typedef struct {
    size_t bytes;         /* never 0 */
    size_t element_bytes; /* 1 for raw blocks, blocks of several tensors, and segments */
    size_t alignment;     /* the pool's step. Less will do, down to 16 */
    XStream *stream;      /* the memory must be ready for work queued on it next; NULL on the host */
} XRequest;

/* As a pool's `source` it gives large segments, which the pool divides and caches. As a pool's `placement` it
 * sees every request with its exact size, and every free; a packed block is one request, freed with its last
 * member. The pool copies this struct. Only allocate and free are needed, and the last four serve a placement
 * alone. Callbacks come from any thread, at the same time too, and with no lock of the library held. They may
 * use other pools, but not the one that called.
 *
 * A source is asked for 2 MiB or more, unless the limit is less. Over a placement the pool only counts, and
 * keeps frees in stream order. A host block comes back once all work on it has ended, which after a transfer
 * can be as late as the pool's next request or trim. */
typedef struct {
    size_t struct_size;
    void *payload; /* the first argument of each callback */

    /* The first call and the last. If start fails, xm_pool_new fails with its status. */
    XStatus (*start)(void *payload, int dev_id);
    void (*shutdown)(void *payload);

    /* Memory of the pool's device and kind, which is taken on trust, or NULL if there is none. */
    void *(*allocate)(void *payload, const XRequest *request);
    /* `bytes` is what was asked for. Only work already queued on `stream` may still be using the block. */
    void (*free)(void *payload, void *block, size_t bytes, XStream *stream);

    /* Gives cached memory back: for xm_pool_trim, and before a request fails. */
    void (*trim)(void *payload);
    /* Adds its own lines to xm_pool_report. */
    void (*report)(void *payload, FILE *file);

    /* Each xm_lock and xm_unlock of data in the block. */
    void (*lock)(void *payload, void *block);
    void (*unlock)(void *payload, void *block);
    /* What a block really takes, for XM_RESERVED_BYTES; by default, what was asked for. */
    size_t (*block_size)(void *payload, const void *block);
    /* From 0 to 1, for xm_pool_pressure. */
    double (*pressure)(void *payload);
} XAllocator;

#ifdef __cplusplus
}
#pragma GCC system_header /* or g++ warns of each field that the macro leaves at zero */
#define XM_ALLOCATOR(...) \
    (&static_cast<const XAllocator &>(XAllocator{.struct_size = sizeof(XAllocator), __VA_ARGS__}))
#else
#define XM_ALLOCATOR(...) (&(XAllocator){.struct_size = sizeof(XAllocator), __VA_ARGS__})
#endif

#endif
