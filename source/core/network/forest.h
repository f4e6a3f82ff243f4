/* Tiny steps, many to a launch. */
#ifndef XMEM_CORE_NETWORK_FOREST_H
#define XMEM_CORE_NETWORK_FOREST_H

#include "core/network/builder.h"

/* Makes, in one instruction, every tensor from `first` up to `end` that belongs to the phase, is tiny, and
 * needs only tiny ones that are made by then. */
XStatus emit_forest(Builder *builder, int32_t first, int32_t end);

#endif
