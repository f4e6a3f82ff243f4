/* Applying a formula to tensors: the checks, broadcasting and overlap that all element-wise operations share.
 */
#ifndef XMEM_CORE_MAP_MAP_H
#define XMEM_CORE_MAP_MAP_H

#include "core/map/formula.h"
#include "tensor/tensor.h"

typedef struct {
    FormulaId formula;
    const XTensor *input[MAX_INPUTS]; /* NULL after the last */
    double number[MAX_NUMBERS];
    XDType dtype; /* of the result, for FORMULA_COPY and FORMULA_CONSTANT; the others follow their inputs */
} Map;

/* The result as a new tensor that belongs to no scope, or written into `dst`. */
XTensor *map_new(const Map *map);
XStatus map_into(XTensor *dst, const Map *map);

#endif
