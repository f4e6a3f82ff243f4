/* Sorting along one axis, under the rules of ops.h.
 *
 * These calls take any view of booleans, integers or real floats without lanes. They are stable: equal
 * elements, such as -0.0 and 0.0 or two NaNs, keep their order and their bits. So every device gives the same
 * result. Indices are XM_I64.
 *
 * An axis of up to 4,096 takes no workspace. A longer one takes 32 KiB and 17 bytes an element, for as many
 * rows as hold 2^24 elements; but for a k of up to 1,024, at most 16 MiB. For dtypes of 8 bytes, halve those
 * lengths and double the bytes an element. All but a row-major view along its last axis is copied into that
 * form first. */
#ifndef XMEM_SORT_H
#define XMEM_SORT_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { XM_RISING = 0, XM_FALLING } XOrder;

/* The sorted elements, or the index along the axis that each came from. NaN comes last in both orders. */
XTensor *xm_sort(const XTensor *x, int axis, XOrder order);
XTensor *xm_argsort(const XTensor *x, int axis, XOrder order);

/* The first k elements in that order, so the greatest for XM_FALLING and the least for XM_RISING, except that
 * NaN counts as greater than any number. XM_ERR_ARGUMENT unless k is from 0 to the axis's length.
 * `indices` is optional, and receives where they came from. */
XTensor *xm_top_k(const XTensor *x, int axis, int64_t k, XOrder order, XTensor **indices);

#ifdef __cplusplus
}
#endif

#endif
