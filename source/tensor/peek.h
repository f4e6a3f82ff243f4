/* Reading a tensor's data into the caller's memory from where it lies: in its pool, in any tier below, or on
 * a disk. Nothing is brought back, no pool gives any room, and no schedule learns of it. */
#ifndef XMEM_TENSOR_PEEK_H
#define XMEM_TENSOR_PEEK_H

#include "tensor/tensor.h"

/* Whether acquiring it could bring it back, or would be refused. */
static inline bool tensor_may_be_away(const XTensor *tensor) {
    return tensor_place(tensor)->spill || tensor_place(tensor)->traits.on_disk;
}

/* Some bytes of its data, from `start` on. */
XStatus tensor_peek(const XTensor *tensor, size_t start, void *into, size_t bytes);

/* The elements of a dense view that is not empty, in row-major order. */
XStatus tensor_peek_elements(const XTensor *view, void *into);

#endif
