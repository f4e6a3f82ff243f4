/* Steps of a large tensor with small ones, several to one pass over memory. */
#ifndef XMEM_CORE_NETWORK_CHAIN_H
#define XMEM_CORE_NETWORK_CHAIN_H

#include "core/network/builder.h"

/* Makes the last tensor of a chain that chain_end has found, once all of its factors are made. */
XStatus emit_chain(Builder *builder, int32_t first, int32_t last);

#endif
