/* The kernels of linear algebra. None is launched with an empty operand.
 *
 * A stack is a row-major [count, columns, rows], and so holds column-major matrices, as LAPACK wants them.
 * Reflectors are a stack as geqrf leaves it, with R in its upper triangles. A status is i32 [count], in which
 * all but 0 is a failure. The first seven kernels call a library, and end with a workspace if they need one.
 *
 * CHOLESKY        Row-major factors as from xm_cholesky_nowait; matrices of any strides; and a status.
 * CHOLESKY_SOLVE  Row-major solutions [count, n, k]; lower factors that a BLAS takes as they lie; and
 *                 right-hand sides of any strides.
 * LEAST_SQUARES   A stack [count, n + k, m], for the reflectors and then the solutions in the top n
 *                 rows; and, of any strides, tall a [count, m, n] and b [count, m, k].
 * HOUSEHOLDER     A stack, which becomes reflectors; and their scales [count, min(rows, columns)].
 * REFLECT         A stack to multiply by Q, or by Q' if parameter 0 says so; reflectors; and their scales.
 * SOLVE_TRIANGLE  A stack whose top rows to divide by R, or by R' if parameter 0 says so; and a stack with R.
 * SVD             Three stacks of squares in one: the input, which is lost, U and V'. Then the singular
 *                 values and a status. U and V' are computed if parameter 0 says so.
 *
 * SOLUTIONS       Row-major results as from xm_lstsq_nowait; the stack of LEAST_SQUARES; and a status.
 *                 Parameter 0 is the tolerance.
 * AUXILIARY       See auxiliary.h.
 * FIRST_FAILURE   One i64, for the index of the first failure or else the count; and a status.
 * FOLD_VECTORS    See fold.h.
 */
#ifndef XMEM_CORE_LINALG_KERNELS_H
#define XMEM_CORE_LINALG_KERNELS_H

#include <float.h>
#include <math.h>

#include "core/kernel.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The bytes of workspace that a call needs, given its other operands. */
XStatus cpu_linalg_workspace(const KernelCall *call, size_t *bytes);
XStatus cuda_linalg_workspace(const Device *device, const KernelCall *call, size_t *bytes);

#ifdef __cplusplus
}
#endif

/* A workspace has this many bytes more than it needs, since a pool's step may be finer. */
enum { WORKSPACE_ALIGNMENT = 256 };

static inline char *workspace_start(const KernelCall *call) {
    char *data = call->operand[call->operand_count - 1].data;
    return data + -(uintptr_t)data % WORKSPACE_ALIGNMENT;
}

static inline size_t workspace_bytes(const KernelCall *call) {
    return (size_t)operand_count(&call->operand[call->operand_count - 1]) - WORKSPACE_ALIGNMENT;
}

PORTABLE int64_t stack_count(const Operand *stack) {
    return stack->layout.dim[0];
}

PORTABLE int stack_rows(const Operand *stack) {
    return (int)last_dim(stack, 1);
}

PORTABLE int stack_columns(const Operand *stack) {
    return (int)last_dim(stack, 2);
}

/* The length of the diagonal. */
PORTABLE int stack_order(const Operand *stack) {
    return (int)lesser(stack_rows(stack), stack_columns(stack));
}

/* The address of an index along an operand's first axis. */
static inline void *stack_at(const Operand *stack, int64_t index) {
    return stack->data + (size_t)(index * stack->layout.stride[0]) * xm_dtype_size(stack->dtype);
}

/* An array of f32 or f64. */
typedef struct {
    void *data;
    XDType dtype;
} Reals;

PORTABLE Reals reals_of(const Operand *operand) {
    Reals reals = {operand->data, operand->dtype};
    return reals;
}

PORTABLE double real_at(Reals reals, int64_t offset) {
    return reals.dtype == XM_F32 ? ((const float *)reals.data)[offset] : ((const double *)reals.data)[offset];
}

PORTABLE void set_real(Reals reals, int64_t offset, double value) {
    if (reals.dtype == XM_F32)
        ((float *)reals.data)[offset] = (float)value;
    else
        ((double *)reals.data)[offset] = value;
}

static inline int64_t first_failure(const int32_t *status, int64_t count) {
    int64_t first = 0;
    while (first < count && status[first] == XM_OK)
        first++;
    return first;
}

/* The larger of two numbers, or NaN if either is. */
PORTABLE double larger_or_nan(double a, double b) {
    return a > b || isnan(a) ? a : b;
}

/* Some routines square numbers as they are. This is the power of two that brings a matrix with such a largest
 * magnitude into a range where that is safe. */
PORTABLE double safe_scale(double largest) {
    if (!isfinite(largest) || largest == 0 || (largest > 0x1p-12 && largest < 0x1p12))
        return 1;
    return ldexp(1.0, (int)lesser(-ilogb(largest), 1000));
}

/* Whether the pivot of a column of R stands out beside the i-th pivot, and beside the i-th element above it.
 * A subnormal one does not: it lacks digits, and its inverse may overflow. */
PORTABLE bool pivot_stands_out(Reals r, int64_t start, int64_t lead, int64_t column, int64_t i,
                               double tolerance) {
    double pivot = fabs(real_at(r, start + column * lead + column));
    double other = fabs(real_at(r, start + i * lead + i));
    double above = fabs(real_at(r, start + column * lead + lesser(i, column)));
    return pivot >= (r.dtype == XM_F32 ? FLT_MIN : DBL_MIN) &&
           pivot > tolerance * larger_or_nan(other, above);
}

/* Whether so many matrices of so many rows go to a GPU's batched routines for reflections. */
static inline bool is_worth_batching(int64_t count, int64_t rows) {
    return count > 1 && count >= rows / 16;
}

/* Calls the form of a library's routine for the dtype. */
#define BY_DTYPE(dtype, for_f32, for_f64, ...) \
    ((dtype) == XM_F32 ? for_f32(__VA_ARGS__) : for_f64(__VA_ARGS__))

#endif
