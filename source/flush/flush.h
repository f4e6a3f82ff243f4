/* The flush and its kin, as the rest of the library calls them: they note causes and publish nothing. */
#ifndef XMEM_FLUSH_FLUSH_H
#define XMEM_FLUSH_FLUSH_H

#include "tensor/list.h"

typedef enum { ON_CURRENT_STREAM, BESIDE_COMPUTATION } FlushMode;

XStatus flush_tensors(XTensor *const *tensors, size_t count, XMem *to, FlushMode mode);

/* Takes over a tensor, or NULL, and returns it in the pool, or NULL. */
XTensor *flushed_to(XTensor *own, XMem *pool);

XStatus copy_tensors(XTensor *const *dst, XTensor *const *src, size_t count);

#endif
