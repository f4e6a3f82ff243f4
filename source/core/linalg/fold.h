/* KERNEL_FOLD_VECTORS: folds each stretch of FOLD_STRETCH elements of a vector into one number. Parameter 0
 * is the Fold. The operands are the results, row-major [..., stretches]; the vectors [..., length]; and for
 * FOLD_PRODUCTS their partners. */
#ifndef XMEM_CORE_LINALG_FOLD_H
#define XMEM_CORE_LINALG_FOLD_H

#include "core/linalg/kernels.h"

enum { FOLD_STRETCH = 2048 };

typedef enum { FOLD_PRODUCTS, FOLD_TERMS, FOLD_MAGNITUDES, FOLD_SQUARES, FOLD_LARGEST } Fold;

PORTABLE double fold_join(Fold fold, double a, double b) {
    return fold == FOLD_LARGEST ? larger_or_nan(a, b) : a + b;
}

/* The square of any f32 is within the range of f64. */
PORTABLE bool fold_needs_scale(const KernelCall *call, Fold fold) {
    return fold == FOLD_SQUARES && call->operand[1].dtype == XM_F64;
}

/* What to multiply elements by before they are squared, given the largest: a power of two. */
PORTABLE double fold_scale(double largest) {
    if (largest > 0x1p400)
        return 0x1p-600;
    return largest < 0x1p-400 ? 0x1p600 : 1;
}

/* One of `shares` interleaved shares of the fold of the item-th stretch. */
PORTABLE double fold_share(const KernelCall *call, Fold fold, double scale, int64_t item, int share,
                           int shares) {
    const Operand *a = &call->operand[1];
    const Operand *b = &call->operand[call->operand_count - 1];
    int64_t stretches = last_dim(&call->operand[0], 1);
    int64_t a_start = offset_over(&a->layout, a->layout.rank - 1, item / stretches);
    int64_t b_start = offset_over(&b->layout, b->layout.rank - 1, item / stretches);
    int64_t begin = item % stretches * FOLD_STRETCH;
    int64_t end = lesser(begin + FOLD_STRETCH, last_dim(a, 1));
    double folded = 0;
    for (int64_t i = begin + share; i < end; i += shares) {
        double term = real_at(a, a_start + i * last_stride(a, 1)) * scale;
        if (fold == FOLD_PRODUCTS)
            term *= real_at(b, b_start + i * last_stride(b, 1));
        else if (fold != FOLD_TERMS)
            term = fold == FOLD_SQUARES ? term * term : fabs(term);
        folded = fold_join(fold, folded, term);
    }
    return folded;
}

PORTABLE void fold_finish(const KernelCall *call, Fold fold, double scale, int64_t item, double folded) {
    set_real(&call->operand[0], item, fold == FOLD_SQUARES ? sqrt(folded) / scale : folded);
}

#endif
