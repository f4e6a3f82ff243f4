/* The memory that a contraction may count on. */
#ifndef XMEM_CORE_NETWORK_BUDGET_H
#define XMEM_CORE_NETWORK_BUDGET_H

#include "core/network/network.h"

/* The bytes that the results' pool can give now, beside the operands. */
size_t budget_for(const Network *network, XTensor *const *operands);

#endif
