/* Attention for any dtype, width and GPU, without tensor cores. */
#ifndef XMEM_CORE_ATTENTION_CUDA_ROWS_H
#define XMEM_CORE_ATTENTION_CUDA_ROWS_H

#include "core/kernel.h"

/* Either kernel. The log sums are in base 2, as those of the tensor cores are, so the passes can be mixed. */
Launcher launch_by_rows;

#endif
