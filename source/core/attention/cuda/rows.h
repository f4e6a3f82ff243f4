/* Attention for any dtype, width and GPU, without tensor cores. */
#ifndef XMEM_CORE_ATTENTION_CUDA_ROWS_H
#define XMEM_CORE_ATTENTION_CUDA_ROWS_H

#include "core/kernel.h"

/* Either kernel. The log sums have the form that the tensor cores give them, so the passes can be mixed. */
Launcher launch_by_rows;

#endif
