/* How an XLoss reaches the kernels of either cross-entropy. Their seed is the label to skip, extended by its
 * sign. */
#ifndef XMEM_CORE_REDUCE_LOSS_PARAMETERS_H
#define XMEM_CORE_REDUCE_LOSS_PARAMETERS_H

#include "core/kernel.h"

enum { LOSS_SMOOTHING, LOSS_SKIPS, LOSS_PARAMETERS };

PORTABLE bool skips_label(const KernelCall *call, uint64_t label) {
    return call->parameter[LOSS_SKIPS] != 0 && label == call->seed;
}

#endif
