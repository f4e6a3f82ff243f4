/* Runs a kernel that surveys each row of a tensor, and then writes the row or one number for it. */
#ifndef XMEM_CORE_REDUCE_ROWS_H
#define XMEM_CORE_REDUCE_ROWS_H

#include "core/call.h"

/* What an operand has an element for. It broadcasts to those. */
typedef enum { PER_ELEMENT, PER_ROW, PER_COLUMN } Extent;

typedef struct {
    const XTensor *tensor;
    Extent extent;
} RowOperand;

typedef struct {
    KernelId id;
    double parameter[2];
    uint64_t seed;
    bool widens;      /* its result, which is PER_ROW */
    const Rule *rule; /* if the kernel checks labels. Its rows then keep their row-major order. */
    int axis;         /* along the rows; the last, unless all operands are PER_ELEMENT */
    RowOperand operand[REDUCE_OPERANDS]; /* the result, which is left NULL here; x; and any others */
} RowJob;

/* The result, of x's dtype, or if the job widens it, of f32 at least. */
XTensor *run_rows(XMem *pool, RowJob job);

#endif
