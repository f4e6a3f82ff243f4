/* Runs: short stretches of an operand as plain arrays of its wide type. Converting a run at a time keeps the
 * choice of dtype out of the inner loops, and the arithmetic down to one loop for each wide type. A complex
 * number is wide as it is. */
#ifndef XMEM_CORE_CPU_RUN_H
#define XMEM_CORE_CPU_RUN_H

#include "core/kernel.h"

enum { RUN = 256 };

typedef union {
    uint64_t u64[RUN];
    float f32[RUN];
    double f64[RUN];
    float _Complex c64[RUN];
    double _Complex c128[RUN];
} RunBuffer;

/* `count` elements of an operand along its last axis, from the one at `offset`. */
typedef struct {
    const Operand *operand;
    int64_t offset;
    int64_t count;
} Run;

/* How long a run can be that starts at the operand's index-th element and stays before the end-th. */
static inline int64_t run_length(const Operand *operand, int64_t index, int64_t end) {
    int64_t left_in_row = last_dim(operand, 1) - index % last_dim(operand, 1);
    return lesser(lesser(left_in_row, end - index), RUN);
}

/* The dtype of the arrays. */
static inline XDType run_dtype(XDType dtype) {
    return scalar_is_complex(dtype) ? dtype : scalar_wide(dtype);
}

/* Each copies the run, of any length, to or from an array. */
void run_widen(Run run, void *array);
void run_narrow(Run run, const void *array);

/* An array for a run of up to RUN elements: the operand's own memory if that is one already, or else the
 * buffer, filled if the operand is for reading. run_close stores the buffer if the operand is for writing. */
void *run_open(Run run, RunBuffer *buffer);
void run_close(Run run, const RunBuffer *buffer);

#endif
