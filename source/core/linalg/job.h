/* One operation on a batch of matrices, under way. A job owns the tensors that its steps make. After a step
 * has failed the later ones do nothing and give NULL, so an operation is checked once, at its end. */
#ifndef XMEM_CORE_LINALG_JOB_H
#define XMEM_CORE_LINALG_JOB_H

#include "core/call.h"
#include "core/check.h"
#include "core/linalg/auxiliary.h"
#include "core/temporaries.h"

typedef struct {
    XStatus status;
    XMem *pool;
    XDType dtype;
    XShape batch;
    Temporaries made;
} Job;

/* Dense f32 or f64; also with two axes or more; and also with matrices whose elements LAPACK can count. */
XStatus check_reals(const XTensor *tensor);
XStatus check_matrices(const XTensor *tensor);
XStatus check_factorable(const XTensor *tensor);

/* For an output pointer. */
XStatus check_output(XTensor **output, const char *name);

static inline int64_t rows_of(const XTensor *matrices) {
    return tensor_dims(matrices)[matrices->rank - 2];
}

static inline int64_t columns_of(const XTensor *matrices) {
    return tensor_dims(matrices)[matrices->rank - 1];
}

/* The default tolerance of xmem/linalg.h. */
double rank_tolerance(const XTensor *matrices);

static inline int64_t batch_count(const Job *job) {
    return dims_count(job->batch.rank, job->batch.dim);
}

/* Takes the pool and the dtype from the tensor, and the batch from all but its last `axes` axes. */
void job_begin(Job *job, const XTensor *first, int axes);

/* Releases what the job has made, except for the results if it has succeeded. */
XStatus job_end(Job *job, XTensor *const *results, size_t count);

/* The same for one result, which it returns, or NULL. */
XTensor *job_result(Job *job, XTensor *result);

/* Takes over a tensor that has just been made, or fails if it is NULL. */
XTensor *job_own(Job *job, XTensor *tensor);

/* ---- tensors ---- */

/* tensor_new or tensor_zeros for a result, and tensor_scratch or tensor_scratch_zeros for a temporary. */
typedef XTensor *Maker(XMem *pool, XDType dtype, int rank, const int64_t *dims);

/* The batch, followed by `rank` more axes. */
XTensor *job_make(Job *job, Maker *make, XDType dtype, int rank, const int64_t *dims);
XTensor *job_matrices(Job *job, Maker *make, int64_t rows, int64_t columns);

/* A status in which nothing has failed yet. */
XTensor *job_status(Job *job);

/* Views: any, the transposes, and the top left corners. */
XTensor *job_view(Job *job, const XTensor *tensor, const Layout *layout);
XTensor *job_transposed(Job *job, const XTensor *matrices);
XTensor *job_corner(Job *job, const XTensor *matrices, int64_t rows, int64_t columns);

/* A view of a row-major tensor as the auxiliary routines take vectors: [count, 1, length]. */
XTensor *job_vectors(Job *job, const XTensor *tensor, int64_t length);

/* A row-major copy in the tensor's own shape. */
XTensor *job_packed(Job *job, const XTensor *tensor);

/* Both broadcast the source. A row-major copy of matrices is a stack of their transposes. */
void job_assign(Job *job, XTensor *to, const XTensor *from);
XTensor *job_copy(Job *job, Maker *make, const XTensor *matrices);

/* Whether a BLAS that counts in 32 bits takes the matrices as they lie. */
bool suits_blas(const XTensor *matrices);

/* Whether it takes them as the transposes of row-major ones. */
bool lies_transposed(const XTensor *matrices);

/* c = alpha a b + beta c, for matrices that suit a BLAS and are not empty. Neither factor overlaps c. */
void job_product(Job *job, XTensor *c, double alpha, const XTensor *a, const XTensor *b, double beta);

/* ---- kernels, as kernels.h and auxiliary.h describe them; their tensors are row-major ---- */

/* Runs a call with so many bytes of workspace as its last operand, or with none. */
void job_run(Job *job, Call *call, size_t workspace);

typedef struct {
    XTensor *stack;
    XTensor *scales; /* NULL if Q is the identity */
} Reflectors;

typedef enum { AS_IT_IS, TRANSPOSED } Orientation;

/* These three broadcast what they only read, which may be any view. The last takes no empty operand. */
void job_cholesky(Job *job, XTensor *l, const XTensor *a, XTensor *status);
void job_cholesky_solve(Job *job, XTensor *x, const XTensor *l, const XTensor *b);
void job_least_squares(Job *job, XTensor *x, const XTensor *a, const XTensor *b, XTensor *status);

Reflectors job_householder(Job *job, XTensor *stack);
void job_reflect(Job *job, XTensor *stack, Reflectors q, Orientation orientation);
void job_solve_triangle(Job *job, XTensor *stack, const XTensor *r, Orientation orientation);
void job_svd(Job *job, XTensor *squares, XTensor *values, XTensor *status, bool with_vectors);

/* `numbers` is NULL for a routine without them. */
void job_auxiliary(Job *job, AuxId id, XTensor *matrices, XTensor *numbers, double tolerance);

/* Multiplies each row-major matrix by its safe_scale. Returns their largest magnitudes, as the auxiliary
 * routines take them. */
XTensor *job_rescale(Job *job, XTensor *matrices);

/* The same for each column of a stack. */
XTensor *job_rescale_columns(Job *job, XTensor *stack);

/* Undoes both for a stack of solutions, given the magnitudes of the matrices and of the right-hand sides. */
void job_unscale_solutions(Job *job, XTensor *stack, const XTensor *of_matrices, const XTensor *of_sides);

/* Waits for a status. The index of its first failure, or else the count of the batch. */
int64_t job_first_failure(Job *job, const XTensor *status);

/* Waits for a status, and fails with "matrix 3 of f32[9, 2, 2] on cpu " and the fault if it holds a failure.
 */
void job_require(Job *job, const XTensor *status, const XTensor *subject, const char *fault);

#endif
