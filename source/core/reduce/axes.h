/* Lists of axes that several operands walk together, from which this family's calls are made. Their strides
 * count real numbers: the components of a vector and the parts of a complex number are one more axis. */
#ifndef XMEM_CORE_REDUCE_AXES_H
#define XMEM_CORE_REDUCE_AXES_H

#include "core/call.h"
#include "core/reduce/operands.h"

typedef struct {
    int64_t length;
    int64_t stride[REDUCE_OPERANDS];
} Axis;

typedef struct {
    int count;
    Axis at[XM_MAX_RANK + 1];
} AxisList;

/* The real numbers in one element, and their dtype. */
int64_t parts_of(const XTensor *tensor);
XDType part_dtype(const XTensor *tensor);

/* Leaves out an axis of length 1, and joins one that continues the last. */
void axes_append(AxisList *list, Axis axis);

/* Puts them in the order of the source's memory, outermost first, and joins those that then can be. */
void axes_sort(AxisList *list);

int64_t axes_volume(const AxisList *list);

/* Adds the call's next operand, with its own strides among those of the rows and of the axis along them. */
void call_rows(Call *call, const XTensor *tensor, XDType dtype, const AxisList *rows, Axis along);

/* A row-major copy, in workspace, of the tensor's data as the layout sees it. */
XTensor *copy_as_laid_out(XMem *pool, const XTensor *tensor, const Layout *layout);

#endif
