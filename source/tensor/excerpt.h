/* Work on tensors that do not fit in their pool together. An excerpt is a passing copy of a view. It is read
 * from where the data lies, and written there, so what is spilled stays so. */
#ifndef XMEM_TENSOR_EXCERPT_H
#define XMEM_TENSOR_EXCERPT_H

#include "tensor/acquire.h"

/* A new excerpt of a dense view that is not empty. It has the view's strides and alignment, so a kernel takes
 * the same course on it. */
XTensor *excerpt_new(const XTensor *view);

/* ---- element-wise work on a row of uses, a stretch of their elements at a time ---- */

enum { MOST_EXCERPTS = 4 };

/* The pool in which the uses cannot be acquired together, if they also are dense and lie in one order without
 * gaps; or else NULL. They have one shape. */
XMem *excerpts_needed(const Use *row, size_t count);

/* Room for the excerpts in such a pool, with which running them allocates nothing. They share one storage. */
typedef struct {
    XTensor *excerpt[MOST_EXCERPTS];
} Stage;

/* For a zeroed one. The second follows a failure too. */
XStatus stage_begin(Stage *stage, XMem *pool);
void stage_end(Stage *stage);

/* The excerpts are vectors of scalars, which begin so many of those into the row's tensors. Each but the last
 * has as many as the first, which is a power of two. */
typedef XStatus ExcerptWork(const void *context, XTensor *const *excerpts, int64_t first);

/* What the row writes is within a span of writes. */
XStatus excerpts_run(const Use *row, size_t count, const Stage *stage, ExcerptWork *work,
                     const void *context);

#endif
