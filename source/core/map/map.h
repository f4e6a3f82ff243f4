/* Applying a formula to tensors: the checks, broadcasting and overlap that all element-wise operations share.
 */
#ifndef XMEM_CORE_MAP_MAP_H
#define XMEM_CORE_MAP_MAP_H

#include "core/map/formula.h"
#include "tensor/tensor.h"

/* The result as a new tensor that belongs to no scope, or written into `dst`. */
XTensor *map_new(const Map *map);
XStatus map_into(XTensor *dst, const Map *map);

/* Whether writing an element of `dst` may change another one of an input, which has yet to be read. */
bool is_spoilt_by_writing(const XTensor *input, const XTensor *dst);

#endif
