/* Writing tensors' data to a file, from where it lies and through a bounded amount of memory. There is at
 * least one element. */
#ifndef XMEM_IO_STREAM_OUT_H
#define XMEM_IO_STREAM_OUT_H

#include "io/output.h"
#include "tensor/tensor.h"

/* A dense tensor's elements, in row-major order. */
XStatus write_elements(Output *output, const XTensor *tensor);

/* `count` elements of `dtype`, which lie in a tensor's data from the byte `start` on. */
XStatus write_stored(Output *output, const XTensor *tensor, XDType dtype, size_t start, size_t count);

#endif
