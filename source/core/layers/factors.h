/* What the layers share: x [..., k] and weight [k, n] as matrices for a BLAS, within a job without a batch.
 */
#ifndef XMEM_CORE_LAYERS_FACTORS_H
#define XMEM_CORE_LAYERS_FACTORS_H

#include "core/linalg/job.h"

XStatus check_factors(const XTensor *x, const XTensor *weight);

/* The number of x's rows. */
static inline int64_t leading_count(const XTensor *x) {
    return dims_count(x->rank - 1, tensor_dims(x));
}

/* The tensor's elements in another shape: a view if there is one, or else a copy. */
XTensor *job_reshaped(Job *job, const XTensor *tensor, int rank, const int64_t *dims);

/* A tensor that is not empty, as a matrix of its rows that suits a BLAS. */
XTensor *job_rows(Job *job, const XTensor *tensor);

typedef struct {
    int64_t first, count;
} Range;

/* A view of some rows and columns of a matrix. */
XTensor *job_block(Job *job, const XTensor *matrix, Range rows, Range columns);

/* A temporary matrix whose rows, or if it is to lie transposed whose columns, are aligned. */
XTensor *job_padded(Job *job, XDType dtype, int64_t rows, int64_t columns, bool transposed);

/* As job_assign, between any floats. */
void job_convert(Job *job, XTensor *to, const XTensor *from);

/* A matrix or vector that is not empty, in the job's dtype: itself, or a copy of master weights. */
const XTensor *job_rounded(Job *job, const XTensor *weight);

/* The matrix itself if a BLAS takes it at full speed, or else a padded copy. */
const XTensor *job_aligned(Job *job, const XTensor *matrix);

/* For the left factor of a product with so many columns, whose right factor is row-major: the factor itself,
 * or a row-major copy where that saves more time than it takes. */
const XTensor *job_terms_adjacent(Job *job, const XTensor *left, int64_t columns);

/* c += a b, or c = a b if it is fresh, for a matrix c with any strides. It may be f32 for 16-bit factors. */
void job_add_product(Job *job, XTensor *c, bool fresh, const XTensor *a, const XTensor *b);

#endif
