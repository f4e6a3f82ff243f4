/* The sparse product of two sparse matrices. Each pair of entries that meet is listed, and the list is put in
 * order and summed (Bell, Dalton and Olson, 2012). The host mostly needs no list: see sparse/cpu/gustavson.h.
 */
#ifndef XMEM_CORE_MATH_PAIRS_H
#define XMEM_CORE_MATH_PAIRS_H

#include "tensor/tensor.h"

/* For matrices that fit together, of a dtype that can be multiplied. */
XTensor *multiply_pairs(const XTensor *a, const XTensor *b, XMem *pool);

/* Rows of a row-major matrix of any dtype, by a vector that keys_new has made. A number that is the matrix's
 * height picks an empty row. */
XTensor *pick_rows(const XTensor *numbers, const XTensor *matrix, XMem *pool);

#endif
