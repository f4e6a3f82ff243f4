/* Attention for any dtype, width and GPU, without tensor cores. */
#ifndef XMEM_CORE_ATTENTION_CUDA_ROWS_H
#define XMEM_CORE_ATTENTION_CUDA_ROWS_H

#include "core/attention/heads.h"

/* Either kernel. The log sums have the form that the tensor cores give them, so the passes can be mixed. */
XStatus launch_by_rows(Queue queue, KernelId id, const Heads &heads);

/* Once the means are written. */
XStatus launch_bias_gradient(Queue queue, const Heads &heads);

#endif
