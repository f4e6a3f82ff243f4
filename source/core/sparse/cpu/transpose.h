/* Sorting a transposed matrix on the host, by counting. Its entries move twice, and are never gathered. */
#ifndef XMEM_CORE_SPARSE_CPU_TRANSPOSE_H
#define XMEM_CORE_SPARSE_CPU_TRANSPOSE_H

#include "tensor/tensor.h"

/* Whether it suits a matrix that is stored with rows of this width. */
bool suits_counting(int64_t width, int64_t entries);

/* Fills `sorted` with the transpose of the matrix that `source` stores. */
XStatus transpose_by_counting(XTensor *sorted, const XTensor *source, int64_t width);

#endif
