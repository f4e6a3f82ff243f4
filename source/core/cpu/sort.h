/* Sorting on the host, without allocating. */
#ifndef XMEM_CORE_CPU_SORT_H
#define XMEM_CORE_CPU_SORT_H

#include "core/entries.h"

/* Sorts items by their keys, which lie in [0, bound). There is room for as many again after them. */
void cpu_sort_items(SortItem *items, int64_t count, int64_t bound);

#endif
