/* A flush of more than a pool that spills can hold. Lazy clones of the tensors are flushed to where that pool
 * spills to, and become the backings of buffers that are away from the start. */
#ifndef XMEM_FLUSH_OVERFLOW_H
#define XMEM_FLUSH_OVERFLOW_H

#include "tensor/list.h"

typedef struct {
    XTensor **twins; /* for the caller to flush, */
    size_t movers;   /* one for each storage that is not in the pool yet */
    XTensor **wholes;
    size_t distinct;
    Buffer **homes;
} Overflow;

/* For a list that is not empty, and has nothing locked to move. The second follows a failure too. It commits
 * if the status, which it passes on, is XM_OK. */
XStatus overflow_begin(Overflow *overflow, XTensor *const *tensors, size_t count, XMem *to);
XStatus overflow_end(Overflow *overflow, XStatus status);

#endif
