/* Runs: short stretches of an operand as plain arrays of its wide type. Converting a run at a time keeps the
 * choice of dtype out of the inner loops, and the arithmetic down to one loop for each wide type. A complex
 * number is wide as it is.
 *
 * All of this is inline, since passing a Run through memory takes longer than converting a short one. */
#ifndef XMEM_CORE_CPU_RUN_H
#define XMEM_CORE_CPU_RUN_H

#include "core/cpu/convert.h"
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

static inline char *run_address(Run run) {
    return run.operand->data + run.offset * (int64_t)xm_dtype_size(run.operand->dtype);
}

/* Each copies the run, of any length, to or from an array. */
static inline void run_widen(Run run, void *array) {
    XDType scalar = run.operand->dtype;
    widen_array(run_dtype(scalar), array, scalar, run_address(run), last_stride(run.operand, 1), run.count);
}

static inline void run_narrow(Run run, const void *array) {
    XDType scalar = run.operand->dtype;
    narrow_array(scalar, run_address(run), last_stride(run.operand, 1), run_dtype(scalar), array, run.count);
}

static inline bool run_is_array(Run run) {
    return run.operand->dtype == run_dtype(run.operand->dtype) && last_stride(run.operand, 1) == 1;
}

/* An array for a run of up to RUN elements: the operand's own memory if that is one already, or else the
 * buffer. run_open gives it the run's values, and run_close stores it if the operand is for writing. */
static inline void *run_room(Run run, RunBuffer *buffer) {
    return run_is_array(run) ? (void *)run_address(run) : buffer;
}

static inline void *run_open(Run run, RunBuffer *buffer) {
    if (run_is_array(run))
        return run_address(run);
    run_widen(run, buffer);
    return buffer;
}

static inline void run_close(Run run, const RunBuffer *buffer) {
    if (!run_is_array(run) && run.operand->access & XM_WRITE)
        run_narrow(run, buffer);
}

#endif
