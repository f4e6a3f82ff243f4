/* A formula whose result is sparse is applied to vectors, with an element for each entry. */
#ifndef XMEM_CORE_MAP_ALIGN_H
#define XMEM_CORE_MAP_ALIGN_H

#include "core/map/support.h"
#include "core/temporaries.h"

/* Makes the result with its keys, and replaces each input with one that has a value for each of those: a
 * sparse tensor with the same keys, a vector, or a single element. All of them are among the temporaries. */
XTensor *map_align(Map *map, Support support, const XShape *shape, XMem *pool, Temporaries *made);

#endif
