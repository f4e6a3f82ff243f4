/* The host's product of two sparse matrices, row by row (Gustavson, 1978). It needs no list of the pairs. */
#ifndef XMEM_CORE_SPARSE_CPU_GUSTAVSON_H
#define XMEM_CORE_SPARSE_CPU_GUSTAVSON_H

#include "tensor/tensor.h"

/* Whether a bit for each column of the result fits a thread's cache, and costs little beside the pairs. */
bool suits_gustavson(int64_t width, int64_t pairs);

/* For row-major matrices, what KERNEL_COUNT_PAIRS has made of them, and the running sums of its counts. */
XTensor *gustavson_product(const XTensor *a, const XTensor *b, const XTensor *met, const XTensor *ends,
                           XMem *pool);

#endif
