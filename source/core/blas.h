/* The operands of KERNEL_PRODUCT, c = alpha a b + beta c. Their leading axes are equal, and they are matrices
 * that a BLAS takes as they lie, c without a transposition. It may be f32 for factors of 16 bits. */
#ifndef XMEM_CORE_BLAS_H
#define XMEM_CORE_BLAS_H

#include <stdalign.h>

#include "core/kernel.h"

/* Its parameters. */
enum { PRODUCT_ALPHA, PRODUCT_BETA, PRODUCT_TF32 };

/* A real number to be passed by its address, for any dtype. */
typedef union {
    alignas(16) float f32[2];
    double f64[2];
} BlasScalar;

static inline BlasScalar blas_scalar(XDType dtype, double value) {
    return scalar_wide(dtype) == XM_F64 ? (BlasScalar){.f64 = {value}} : (BlasScalar){.f32 = {(float)value}};
}

/* A matrix in the terms of a row-major BLAS. */
typedef struct {
    bool transposed;
    int64_t lead; /* 0 if there are no such terms for it */
} BlasMatrix;

/* Of the last two axes, neither of which is empty. */
static inline BlasMatrix blas_matrix(const Layout *layout) {
    const int64_t *dim = layout->dim + layout->rank - 2;
    const int64_t *stride = layout->stride + layout->rank - 2;
    for (int outer = 0; outer < 2; outer++) {
        int inner = 1 - outer;
        int64_t lead = dim[outer] == 1 ? dim[inner] : stride[outer];
        if ((dim[inner] == 1 || stride[inner] == 1) && lead >= dim[inner])
            return (BlasMatrix){.transposed = outer == 1, .lead = lead};
    }
    return (BlasMatrix){.lead = 0};
}

/* The address of the index-th matrix over an operand's first `rank` axes. */
static inline char *matrix_at(const Operand *operand, int rank, int64_t index) {
    return operand->data + (size_t)offset_over(&operand->layout, rank, index) * xm_dtype_size(operand->dtype);
}

/* A GPU multiplies two real matrices this small with a kernel of our own, whose tiles all run at once. */
enum { TINY_TILE = 16, TINY_MOST_TILES = 256, TINY_MOST_TERMS = 128 };

static inline int64_t count_tiny_tiles(const Operand *c) {
    return ((last_dim(c, 2) - 1) / TINY_TILE + 1) * ((last_dim(c, 1) - 1) / TINY_TILE + 1);
}

static inline bool product_is_tiny(const KernelCall *call) {
    const Operand *c = &call->operand[0];
    return c->layout.rank == 2 && !scalar_is_complex(c->dtype) &&
           last_dim(&call->operand[1], 1) <= TINY_MOST_TERMS && count_tiny_tiles(c) <= TINY_MOST_TILES;
}

/* A GPU gives these to cuBLASLt. Very long sides have ways of their own in cuBLAS. */
static inline bool product_is_usual(const KernelCall *call) {
    const Operand *c = &call->operand[0];
    const int64_t longest = 1 << 20;
    return call->id == KERNEL_BIASED_PRODUCT ||
           (c->layout.rank == 2 && !scalar_is_complex(c->dtype) && last_dim(c, 2) <= longest &&
            last_dim(c, 1) <= longest && last_dim(&call->operand[1], 1) <= longest);
}

/* A workspace lies between these sizes. A GPU always gets one, and the host if it says that it needs one. */
#define LEAST_WORKSPACE (256 * KIB)
#define MOST_WORKSPACE (32 * MIB)
bool cpu_product_needs_workspace(const KernelCall *call);

#endif
