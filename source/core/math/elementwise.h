/* An element-wise operation on the tape. */
#ifndef XMEM_CORE_MATH_ELEMENTWISE_H
#define XMEM_CORE_MATH_ELEMENTWISE_H

#include "core/map/formula.h"

/* As map_new, and an open tape records it under the name of a call. Where any input is recorded, one may be
 * narrow only if the result varies only at its entries. */
XTensor *map_new_recorded(const char *call, const Map *map);

/* Whether some input is recorded, and no source can move a sparse result from 0 where it has no entry. */
bool varies_only_at_entries(const Map *map);

#endif
