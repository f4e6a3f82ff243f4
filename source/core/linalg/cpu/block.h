/* One block of a product's result, which one thread sums in its scratch memory and then rounds. */
#ifndef XMEM_CORE_LINALG_CPU_BLOCK_H
#define XMEM_CORE_LINALG_CPU_BLOCK_H

#include "core/kernel.h"
#include "core/linalg/cpu/microkernels.h"

/* Of f32, f16 or bf16. Its steps are in elements, and one of them is 1. */
typedef struct {
    char *data;
    XDType dtype;
    int64_t row_step, column_step;
} StridedMatrix;

static inline StridedMatrix strided_transposed(StridedMatrix matrix) {
    return (StridedMatrix){matrix.data, matrix.dtype, matrix.column_step, matrix.row_step};
}

/* result = alpha left right' + beta addend. Both factors have a column for each term. The addend is the
 * result itself or a bias, and is not read if beta is 0. */
typedef struct {
    int64_t rows, columns, terms;
    StridedMatrix left, right, result, addend;
    float alpha, beta;
} HostProduct;

static inline bool lies_along_terms(const StridedMatrix *factor) {
    return factor->column_step == 1;
}

/* A product with no more rows than this reads its right factor where it lies. */
enum { FEW_ROWS = 3 };

static inline bool has_few_rows(const HostProduct *product) {
    return product->rows <= FEW_ROWS;
}

typedef struct {
    int64_t first, count;
} Span;

/* Up to `most` from `first` on, and none from `end` on. */
static inline Span span_within(int64_t first, int64_t most, int64_t end) {
    return first < end ? (Span){first, lesser(most, end - first)} : (Span){0, 0};
}

static inline int64_t rounded_up(int64_t count, int64_t unit) {
    return divided_up(count, unit) * unit;
}

typedef struct {
    int64_t height, width;
} BlockSize;

/* It is whole strips high, unless there are few rows, and whole vectors wide. */
BlockSize largest_block(const HostProduct *product, const Microkernels *kernels);

/* For a thread that has scratch memory. How the result is cut into blocks changes no bit of it. */
void multiply_block(const HostProduct *product, const Microkernels *kernels, Span rows, Span columns);

#endif
