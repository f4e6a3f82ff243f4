/* The elements of a tensor that indices pick along one axis: what assigning at indices, gathering and
 * scattering share. */
#ifndef XMEM_CORE_INDEX_SELECTION_H
#define XMEM_CORE_INDEX_SELECTION_H

#include "core/call.h"

typedef struct {
    const XTensor *tensor;
    int axis;
    const XTensor *indices;
    XShape shape; /* of the picked elements: the axes of the indices stand in the place of `axis` */
    XShape flat;  /* the same, with one axis for all the indices */
} Selection;

/* Checks all but the values of the indices. */
XStatus select_along(Selection *selection, const XTensor *tensor, int axis, const XTensor *indices);

/* For a call whose two operands are the tensor and the picked elements in their flat shape, in either order:
 * lays both out as [rows..., axis], with rank 2 or more. */
void selection_arrange(const Selection *selection, Call *call);

/* Adds the indices to a call, as a vector if their strides allow. */
void selection_add_indices(const Selection *selection, Call *call);

#endif
