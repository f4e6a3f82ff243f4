/* Finding the tensors of a list that share elements, so that a file holds those once. */
#ifndef XMEM_IO_TIES_H
#define XMEM_IO_TIES_H

#include "tensor/tensor.h"

/* Of each group, one tensor leads, and the others are views of what is stored for it. That is the leader
 * itself, in row-major order, unless no member holds all the others. Then it is `span`, and the leader too is
 * a view of that. */
typedef struct {
    size_t leader; /* its place in the list; a tensor that shares nothing leads itself */
    XTensor *span; /* the memory from the group's first element to its last, or NULL */
    Layout view;
} Tie;

/* Sets ties[i] for tensors[i]. They begin zeroed, and the caller releases the spans, after a failure too. */
XStatus ties_find(XTensor *const *tensors, size_t count, Tie *ties);

#endif
