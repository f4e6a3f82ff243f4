/* Sorting for other operations. */
#ifndef XMEM_CORE_SORT_SORT_H
#define XMEM_CORE_SORT_SORT_H

#include "tensor/tensor.h"
#include "xmem/sort.h"

enum { SORTED_VALUES, SORTED_PLACES, SORT_RESULTS };

typedef struct {
    XMem *pool;
    int axis;
    int64_t k;
    XOrder order;
    bool nan_first;
    unsigned key_bits; /* that may differ */
    bool wanted[SORT_RESULTS];
    XTensor *result[SORT_RESULTS];
} Sort;

/* Sets the pool and makes the wanted results, for arguments that have been checked. After a failure the
 * results are NULL. */
XStatus sort_run(Sort *sort, const XTensor *x);

/* Keys, and the place that each had before they were sorted, as i64. */
typedef struct {
    XTensor *keys, *places;
} SortedKeys;

/* Room for `count` keys from 0 to `greatest`, of an unsigned type. */
XTensor *keys_new(XMem *pool, int64_t count, int64_t greatest);

/* Sorts such keys, at least one, stably. The places are followed by `spare` words for the caller's own use.
 * The caller releases the results, after a failure too. */
XStatus keys_sort(const XTensor *keys, int64_t greatest, int64_t spare, SortedKeys *sorted);
void sorted_keys_release(SortedKeys *sorted);

#endif
