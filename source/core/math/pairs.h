/* The sparse product of two sparse matrices. Each pair of entries that meet is listed, and the list is put in
 * order and summed (Bell, Dalton and Olson, 2012). The host mostly needs no list: see sparse/cpu/gustavson.h.
 */
#ifndef XMEM_CORE_MATH_PAIRS_H
#define XMEM_CORE_MATH_PAIRS_H

#include "tensor/tensor.h"

/* For matrices that fit together, of a dtype that can be multiplied. Or else `a` holds booleans, at most one
 * in a row, and picks rows from a `b` of any dtype. */
XTensor *multiply_pairs(const XTensor *a, const XTensor *b, XMem *pool);

#endif
