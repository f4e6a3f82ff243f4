/* Short rows on the host, where vectors beat the passes of a radix sort. */
#ifndef XMEM_CORE_SORT_CPU_SHORT_H
#define XMEM_CORE_SORT_CPU_SHORT_H

#include "core/sort/sorting.h"

enum { KEYS_AT_ONCE = 256, LONGEST_COUNTED_ROW = 128, NETWORK_ROWS = 8, LONGEST_NETWORK_ROW = 1024 };

/* The keys of `count` elements of a row. Gives the least of them. */
uint64_t read_keys(const Sorting *sorting, int64_t row, int64_t first, int64_t count,
                   uint64_t *restrict keys);

/* Sorts one row by comparing all pairs. */
void sort_by_counting(const Sorting *sorting, int64_t row);

/* Sorts NETWORK_ROWS rows of narrow items side by side, one in each lane of a vector. */
void sort_by_network(const Sorting *sorting, int64_t top_row);

#endif
