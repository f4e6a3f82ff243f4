/* Writing tensors' data to a file, through a bounded amount of memory. */
#ifndef XMEM_IO_STREAM_OUT_H
#define XMEM_IO_STREAM_OUT_H

#include "io/output.h"
#include "tensor/tensor.h"

/* A dense tensor's elements, in row-major order. */
XStatus write_elements(Output *output, const XTensor *tensor);

/* Some bytes of a tensor's data as they are stored. */
XStatus write_stored(Output *output, const XTensor *tensor, size_t start, size_t bytes);

#endif
