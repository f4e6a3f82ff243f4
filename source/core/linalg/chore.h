/* KERNEL_CHORE: the small steps between the libraries' calls, written once so that the devices judge alike.
 * Parameter 0 is the Chore and parameter 1 its number. Operand 0 is row-major [count, rows, columns], and
 * operand 1 has an integer for each of its matrices. */
#ifndef XMEM_CORE_LINALG_CHORE_H
#define XMEM_CORE_LINALG_CHORE_H

#include "core/linalg/kernels.h"

typedef enum {
    /* These write the matrices. */
    CHORE_IDENTITY,
    CHORE_KEEP_LOWER,
    CHORE_KEEP_UPPER,
    CHORE_TRANSPOSE,    /* of squares */
    CHORE_VOID_FAILED,  /* fills with NaN where the status is a failure */
    CHORE_CLEAN_FACTOR, /* keeps the lower triangle, and then does the same */
    CHORE_CLEAR_RANGE,  /* zeroes as many columns as the rank */
    /* These write the integers. The number is a tolerance. */
    CHORE_JUDGE_FINITE,
    CHORE_JUDGE_CHOLESKY, /* also makes XM_ERR_NUMERIC of a library's failure */
    CHORE_JUDGE_RANK,     /* of reflectors */
    CHORE_COUNT_RANK      /* of singular values [count, 1, p] */
} Chore;

PORTABLE Chore chore_of(const KernelCall *call) {
    return (Chore)(int)call->parameter[0];
}

PORTABLE bool chore_writes_matrices(Chore chore) {
    return chore < CHORE_JUDGE_FINITE;
}

/* How many places in each row have work: all of them, or one for the whole row. */
PORTABLE int64_t chore_width(const KernelCall *call) {
    return chore_of(call) > CHORE_JUDGE_FINITE ? 1 : last_dim(&call->operand[0], 1);
}

PORTABLE bool has_failed(const KernelCall *call, int64_t matrix) {
    return ((const int32_t *)call->operand[1].data)[matrix] != XM_OK;
}

/* On a GPU, several threads may do this to one matrix at once. */
PORTABLE void mark_failed(const KernelCall *call, int64_t matrix) {
    ((int32_t *)call->operand[1].data)[matrix] = XM_ERR_NUMERIC;
}

/* Whether a column of R adds to the rank of those before it. */
PORTABLE bool column_is_independent(const Operand *reflectors, int64_t start, int64_t column,
                                    double tolerance) {
    int64_t lead = stack_rows(reflectors);
    double scale = 0;
    for (int64_t i = 0; i < stack_order(reflectors); i++) {
        scale = larger_or_nan(scale, fabs(real_at(reflectors, start + i * lead + i)));
        if (i < column)
            scale = larger_or_nan(scale, fabs(real_at(reflectors, start + column * lead + i)));
    }
    return fabs(real_at(reflectors, start + column * lead + column)) > tolerance * scale;
}

PORTABLE int64_t count_significant(const Operand *values, int64_t start, double tolerance) {
    double least = tolerance * real_at(values, start);
    int64_t rank = 0;
    while (rank < last_dim(values, 1) && real_at(values, start + rank) > least)
        rank++;
    return rank;
}

PORTABLE void swap_reals(const Operand *reals, int64_t a, int64_t b) {
    double kept = real_at(reals, a);
    set_real(reals, a, real_at(reals, b));
    set_real(reals, b, kept);
}

PORTABLE bool is_sound(const KernelCall *call, Chore judgement, int64_t matrix, int64_t row, int64_t place) {
    const Operand *matrices = &call->operand[0];
    if (judgement == CHORE_JUDGE_FINITE)
        return isfinite(real_at(matrices, place));
    if (judgement == CHORE_JUDGE_RANK)
        return column_is_independent(matrices, matrix * last_stride(matrices, 3), row, call->parameter[1]);
    double pivot = real_at(matrices, place + row);
    return isfinite(pivot) && pivot > 0 && !has_failed(call, matrix);
}

/* The places may be done in any order. */
PORTABLE void chore_at(const KernelCall *call, Chore chore, int64_t matrix, int64_t row, int64_t column) {
    const Operand *matrices = &call->operand[0];
    int64_t columns = last_dim(matrices, 1);
    int64_t place = matrix * last_stride(matrices, 3) + row * columns + column;
    switch (chore) {
    case CHORE_IDENTITY:
        set_real(matrices, place, row == column);
        break;
    case CHORE_KEEP_LOWER:
    case CHORE_KEEP_UPPER:
        if (chore == CHORE_KEEP_LOWER ? column > row : column < row)
            set_real(matrices, place, 0);
        break;
    case CHORE_TRANSPOSE:
        if (column > row)
            swap_reals(matrices, place, place + (column - row) * (columns - 1));
        break;
    case CHORE_VOID_FAILED:
    case CHORE_CLEAN_FACTOR:
        if (has_failed(call, matrix))
            set_real(matrices, place, NAN);
        else if (chore == CHORE_CLEAN_FACTOR && column > row)
            set_real(matrices, place, 0);
        break;
    case CHORE_CLEAR_RANGE:
        if (column < ((const int64_t *)call->operand[1].data)[matrix])
            set_real(matrices, place, 0);
        break;
    case CHORE_COUNT_RANK:
        ((int64_t *)call->operand[1].data)[matrix] = count_significant(matrices, place, call->parameter[1]);
        break;
    default:
        if (!is_sound(call, chore, matrix, row, place))
            mark_failed(call, matrix);
    }
}

#endif
