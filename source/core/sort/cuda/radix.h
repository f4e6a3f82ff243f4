/* Long rows go to CUB's radix sort. */
#ifndef XMEM_CORE_SORT_CUDA_RADIX_H
#define XMEM_CORE_SORT_CUDA_RADIX_H

#include "core/cuda/kernels.h"
#include "core/sort/sorting.h"

XStatus sort_in_passes(Queue queue, const Sorting &sorting);

#endif
