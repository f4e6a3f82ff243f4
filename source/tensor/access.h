/* Copying a tensor's elements: to and from the caller's memory, and within a device. */
#ifndef XMEM_TENSOR_ACCESS_H
#define XMEM_TENSOR_ACCESS_H

#include "tensor/tensor.h"

/* As xm_read and xm_write, for a caller that has checked the size. */
XStatus tensor_read(const XTensor *tensor, void *values);
XStatus tensor_write(XTensor *tensor, const void *values);

/* A sparse tensor's data as it is stored: the keys, and the values at sparse_values_offset. For free(); NULL
 * with a cause. */
int64_t *sparse_fetch_entries(const XTensor *tensor);

/* Some bytes of a tensor's data, from `start` on, read into the caller's memory or written from it. */
XStatus tensor_exchange(const XTensor *tensor, XAccess access, size_t start, void *callers, size_t bytes);

/* Copies stretches of the data between two tensors of one device, dense or sparse, that do not overlap. */
typedef struct {
    size_t to, from, bytes;
} ByteRange;
XStatus tensor_copy_ranges(XTensor *to, const XTensor *from, const ByteRange *ranges, size_t count);

/* For dense tensors of one device and dtype that do not overlap. The source broadcasts to the destination. */
XStatus tensor_copy_within(XTensor *to, const XTensor *from);

/* A row-major copy of a dense tensor, made by `make`: tensor_new or tensor_scratch. */
XTensor *tensor_copy(const XTensor *tensor, XMem *pool,
                     XTensor *(*make)(XMem *, XDType, int, const int64_t *));

static inline XTensor *scratch_copy(XMem *pool, const XTensor *tensor) {
    return tensor_copy(tensor, pool, tensor_scratch);
}

#endif
