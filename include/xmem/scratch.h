/* A scratch stack: raw memory for passing use, taken by moving a pointer and given back all at once.
 *
 *     XScratchMark mark = xm_scratch_mark(scratch);
 *     float *partial_sums = xm_scratch_alloc(scratch, bytes);
 *     ...
 *     xm_scratch_rewind(scratch, mark);
 *
 * One thread at a time uses a stack. On a GPU its memory serves work on the current stream, and may be
 * rewound while that work is queued. When a call comes on another stream than the one before it, the new
 * stream waits for the old one, on the device. So give streams that should overlap a stack each. Any other
 * work must have ended before its memory is rewound. A NULL stack fails a call as a NULL pool does. */
#ifndef XMEM_SCRATCH_H
#define XMEM_SCRATCH_H

#include <stdint.h>

#include "pool.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct XScratch XScratch;

/* An empty stack. It grows by raw blocks of the pool, each of `chunk_bytes`, or of a request's size if that
 * is more; 0 means 1 MiB. It keeps them, live in the pool, and replaces a spare one that is too small. So a
 * loop that repeats its requests soon stops calling the pool. Until the stack is freed, the pool cannot
 * be. */
XScratch *xm_scratch_new(XMem *pool, size_t chunk_bytes);

/* Gives all of its memory back to the pool, whatever is still taken or marked. */
XStatus xm_scratch_free(XScratch *scratch);

/* Memory that is aligned and rounded to the pool's step, and good until the stack is rewound to an earlier
 * mark, or freed. It never moves. 0 bytes gives a valid, unique address. */
void *xm_scratch_alloc(XScratch *scratch, size_t bytes);

/* Marks the top of the stack, or gives 0 on failure. Marks nest, and no two in a process are equal. */
typedef uint64_t XScratchMark;
XScratchMark xm_scratch_mark(XScratch *scratch);

/* Gives back all that was taken since the mark, and ends that mark and those made after it. A mark that has
 * ended, or is another stack's, is XM_ERR_ARGUMENT. */
XStatus xm_scratch_rewind(XScratch *scratch, XScratchMark mark);

/* Gives the pool the chunks above the top of the stack. */
XStatus xm_scratch_trim(XScratch *scratch);

/* The bytes that are taken now, in whole steps; 0 for NULL. */
size_t xm_scratch_used(const XScratch *scratch);

#ifdef __cplusplus
}
#endif

#endif
