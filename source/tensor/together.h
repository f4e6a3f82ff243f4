/* Making several tensors in one block. */
#ifndef XMEM_TENSOR_TOGETHER_H
#define XMEM_TENSOR_TOGETHER_H

#include "tensor/tensor.h"

typedef struct {
    XDType dtype;
    int64_t length;
    int64_t entries; /* of a sparse one, or STORAGE_DENSE */
} Vector;

/* Vectors with any values, which lie as a flush's members do: in order, each aligned to the pool's step and
 * freed on its own. A placement could free no part of a block, so it is asked for each. After a failure the
 * caller still releases those of `tensors` that have been set. */
XStatus vectors_new_together(XMem *pool, const Vector *vectors, size_t count, XTensor **tensors);

#endif
