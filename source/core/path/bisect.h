/* Cutting a hypergraph in two, with little weight on the nets that cross. */
#ifndef XMEM_CORE_PATH_BISECT_H
#define XMEM_CORE_PATH_BISECT_H

#include "core/path/cut.h"
#include "core/path/numbers.h"

/* Sets the sides of an indexed hypergraph with no tied nets, whose vertices, two or more, weigh 1 each. Each
 * side gets at least one, and about `least` if that is under half. False without memory. */
bool bisect(const Hypergraph *graph, int32_t least, Cutter *cutter, Random *random);

#endif
