/* The gate, through which all work on tensors' data passes: "these tensors, to read or to write, on this
 * stream". It orders streams, splits lazy clones and drops outdated mirrors, and what it holds stays put. */
#ifndef XMEM_TENSOR_GATE_H
#define XMEM_TENSOR_GATE_H

#include "tensor/tensor.h"

typedef struct {
    const XTensor *tensor;
    XAccess access;
    char *data; /* set by the gate: the address of the first element, or of a sparse tensor's keys */
    Hold hold;  /* the gate's own */
} Use;

/* Takes all operands at once. On success, work queued on `stream` may use their data until gate_leave; with a
 * NULL stream, the calling thread may. A tensor may appear more than once. */
XStatus gate_enter(Use *uses, size_t count, XStream *stream);

/* Follows every successful gate_enter, once the work is queued or has failed. */
void gate_leave(Use *uses, size_t count, XStream *stream);

#endif
