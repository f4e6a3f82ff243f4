/* Where the result of a formula can be other than zero, given which inputs are sparse. */
#ifndef XMEM_CORE_MAP_SUPPORT_H
#define XMEM_CORE_MAP_SUPPORT_H

#include "core/map/formula.h"
#include "tensor/tensor.h"

typedef enum {
    EVERYWHERE,
    UNDER_ANY, /* of the sparse inputs' entries */
    UNDER_ALL  /* likewise, whatever the dense inputs hold */
} Support;

/* For inputs that have been checked. It reads those dense ones of one element that decide it. */
XStatus map_support(const Map *map, Support *support);

/* Whether a sparse input makes it UNDER_ALL. */
bool map_is_product(const Map *map);

static inline bool map_is_sum(const Map *map) {
    return map->formula == FORMULA_ADD || map->formula == FORMULA_SUBTRACT ||
           map->formula == FORMULA_ADD_SCALED;
}

static inline bool is_number(const XTensor *input) {
    return !tensor_is_sparse(input) && tensor_count(input) == 1;
}

#endif
