/* A step by itself, for factors of any size. */
#ifndef XMEM_CORE_NETWORK_PAIR_H
#define XMEM_CORE_NETWORK_PAIR_H

#include "core/network/builder.h"

XStatus emit_pair(Builder *builder, int32_t tensor);

#endif
