/* An element-wise operation on the tape. */
#ifndef XMEM_CORE_MATH_ELEMENTWISE_H
#define XMEM_CORE_MATH_ELEMENTWISE_H

#include "core/map/formula.h"

/* As map_new, and an open tape records it under the name of a call. */
XTensor *map_new_recorded(const char *call, const Map *map);

#endif
