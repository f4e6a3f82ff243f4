/* Finding the tensors of a list that share elements, so that a file can say how. */
#ifndef XMEM_IO_TIES_H
#define XMEM_IO_TIES_H

#include "tensor/tensor.h"

/* The views of a group lie over a row-major copy of its leader, if that holds all the others. Else they lie
 * over the memory from the group's first element to its last. */
typedef struct {
    size_t leader; /* its place in the list; a tensor that shares nothing leads itself */
    bool shares;
    Layout view;
} Tie;

/* Sets ties[i] for tensors[i]. */
XStatus ties_find(XTensor *const *tensors, size_t count, Tie *ties);

#endif
