/* Work on tensors that do not fit in their pool together. An excerpt is a passing copy of a view. It is read
 * from where the data lies, and written there, so what is spilled stays so. */
#ifndef XMEM_TENSOR_EXCERPT_H
#define XMEM_TENSOR_EXCERPT_H

#include "tensor/acquire.h"

/* A new excerpt of a dense view in a pool that spills, which is not empty. It has the view's strides and
 * alignment, so a kernel takes the same course on it. */
XTensor *excerpt_new(const XTensor *view);

/* ---- reading data where it lies, without a copy ---- */

typedef struct {
    Use use;
    size_t bytes; /* that count as moved, if it is spilled */
    Buffer *own;  /* the storage's; the hold is on that, or on a backing that stands in for it */
} Reach;

/* Whether the kernels of a pool's device can read all the tiers below it. */
bool tiers_are_in_reach(const XMem *pool);

/* As uses_acquire and uses_release, to read so many bytes of a tensor in such a pool. The pool's schedule
 * does not learn of it, and so plans no fetch. Nothing is acquired in between, so a kernel's other operands
 * come first. */
XStatus reach_acquire(Reach *reach, const XTensor *tensor, size_t bytes, XStream *stream);
void reach_release(const Reach *reach, XStream *stream);

/* ---- element-wise work on a row of uses, a stretch of their elements at a time ---- */

enum { MOST_EXCERPTS = 4 };

/* The pool that the uses would crowd or overfill, if they also are dense and lie in one order without gaps;
 * or else NULL. They have one shape and device, and each reads. */
XMem *excerpts_wanted(const Use *row, size_t count);

/* Room for the excerpts in such a pool, with which running them allocates nothing. */
typedef struct {
    XTensor *room; /* NULL if it has not begun */
    XTensor *handles[MOST_EXCERPTS];
} Stage;

size_t stage_bytes(const XMem *pool);

/* For a zeroed one, which a failure and the end leave so. */
XStatus stage_begin(Stage *stage, XMem *pool);
void stage_end(Stage *stage);

/* What a row acquires on it: the room, and the tensors of other pools. Returns how many those are. */
size_t stage_uses(const Stage *stage, const Use *row, size_t count, Use *uses);

/* The excerpts are vectors of scalars, which begin so many of those into the row's tensors. Of a tensor that
 * is not spilled, they are views. */
typedef XStatus ExcerptWork(const void *context, XTensor *const *excerpts, int64_t first);

/* What the row writes is within a span of writes. */
XStatus excerpts_run(const Use *row, size_t count, const Stage *stage, ExcerptWork *work,
                     const void *context);

/* The same to read the bytes that one dense view spans, as vectors of u8. It is not empty. */
XStatus excerpts_scan(const XTensor *view, const Stage *stage, ExcerptWork *work, const void *context);

#endif
