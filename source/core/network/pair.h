/* A step by itself, for factors of any size. */
#ifndef XMEM_CORE_NETWORK_PAIR_H
#define XMEM_CORE_NETWORK_PAIR_H

#include "core/network/builder.h"

/* Whether it is an ordinary product of matrices, or element by element, with nothing to copy. A chain of that
 * one step would be slower. */
bool pair_is_plain_product(const Builder *builder, int32_t tensor);

XStatus emit_pair(Builder *builder, int32_t tensor);

#endif
