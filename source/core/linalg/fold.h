/* KERNEL_FOLD_VECTORS: folds each stretch of FOLD_STRETCH elements of a vector into one number. Parameter 0
 * is the Fold. The operands are the results, row-major [..., stretches]; the vectors [..., length]; and for
 * FOLD_PRODUCTS their partners. */
#ifndef XMEM_CORE_LINALG_FOLD_H
#define XMEM_CORE_LINALG_FOLD_H

#include "core/linalg/kernels.h"

enum { FOLD_STRETCH = 1 << 14 };

typedef enum { FOLD_PRODUCTS, FOLD_TERMS, FOLD_MAGNITUDES, FOLD_SQUARES, FOLD_LARGEST } Fold;

/* The offsets of its first elements in the vectors and their partners. */
typedef struct {
    int64_t a, b;
    int length;
} Stretch;

PORTABLE const Operand *fold_partners(const KernelCall *call) {
    return &call->operand[call->operand_count - 1];
}

PORTABLE Stretch stretch_at(const KernelCall *call, int64_t item) {
    const Operand *a = &call->operand[1];
    const Operand *b = fold_partners(call);
    int64_t stretches = last_dim(&call->operand[0], 1);
    int64_t begin = item % stretches * FOLD_STRETCH;
    Stretch stretch = {
        offset_over(&a->layout, a->layout.rank - 1, item / stretches) + begin * last_stride(a, 1),
        offset_over(&b->layout, b->layout.rank - 1, item / stretches) + begin * last_stride(b, 1),
        (int)lesser(FOLD_STRETCH, last_dim(a, 1) - begin)};
    return stretch;
}

PORTABLE double fold_join(Fold fold, double a, double b) {
    return fold == FOLD_LARGEST ? larger_or_nan(a, b) : a + b;
}

/* Takes in an element with its partner. Zeros change nothing. */
PORTABLE double fold_step(Fold fold, double folded, double a, double b, double scale) {
    if (fold == FOLD_PRODUCTS)
        return folded + a * b;
    if (fold == FOLD_SQUARES)
        return folded + (a * scale) * (a * scale);
    return fold_join(fold, folded, fold == FOLD_TERMS ? a : fabs(a));
}

/* A stretch is folded with a scale of 1. If its squares may have overflowed or vanished, which those of an
 * f32 cannot, this is the power of two with which to fold it again. */
PORTABLE double fold_scale(Fold fold, XDType dtype, double folded) {
    if (fold != FOLD_SQUARES || dtype == XM_F32)
        return 1;
    if (isinf(folded))
        return 0x1p-600;
    return folded < 0x1p-800 ? 0x1p600 : 1;
}

PORTABLE void fold_finish(const KernelCall *call, Fold fold, double scale, int64_t item, double folded) {
    set_real(reals_of(&call->operand[0]), item, fold == FOLD_SQUARES ? sqrt(folded) / scale : folded);
}

#endif
