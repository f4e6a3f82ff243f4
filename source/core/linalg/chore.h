/* KERNEL_CHORE: the small steps between the libraries' calls, written once so that the devices judge alike.
 * Parameter 0 is the ChoreId and parameter 1 its tolerance. Operand 0 is row-major [count, rows, columns],
 * and operand 1 has a number for each of its matrices, unless a chore says otherwise. */
#ifndef XMEM_CORE_LINALG_CHORE_H
#define XMEM_CORE_LINALG_CHORE_H

#include "core/linalg/kernels.h"

typedef enum {
    /* These write the matrices. */
    CHORE_IDENTITY,
    CHORE_KEEP_LOWER,
    CHORE_TRANSPOSE,   /* of squares */
    CHORE_VOID_FAILED, /* fills with NaN where the status is a failure */
    CHORE_CLEAR_RANGE, /* zeroes as many columns as the rank */
    CHORE_RESCALE,     /* by safe_scale; operand 1 has the largest magnitudes, in the same dtype */
    CHORE_UNSCALE,
    CHORE_UNSCALE_UPPER,     /* by a magnitude for each column; and zeroes what lies below the diagonal */
    CHORE_UNSCALE_SOLUTIONS, /* each row, by the magnitude of its right-hand side in operand 2 and of its
                                matrix */
    /* These write the numbers. */
    CHORE_JUDGE_FINITE,
    CHORE_JUDGE_RANK, /* of the reflectors of tall matrices */
    CHORE_COUNT_RANK  /* of singular values [count, 1, p] */
} ChoreId;

static inline bool chore_writes_matrices(ChoreId id) {
    return id < CHORE_JUDGE_FINITE;
}

/* All that a chore needs of its call, which is quicker to launch with. */
typedef struct {
    ChoreId id;
    Reals matrices;
    int64_t count, rows, columns;
    int64_t width; /* the places in each row that have work */
    void *numbers, *row_numbers;
    double tolerance;
} Chore;

/* Scaling is rare, so one place answers for so many, which lie the width apart. */
enum { SCALED_IN_A_PLACE = 32 };

static inline int64_t chore_width(const Chore *chore) {
    switch (chore->id) {
    case CHORE_COUNT_RANK:
        return 1;
    case CHORE_JUDGE_RANK:
        return chore->rows;
    case CHORE_RESCALE:
    case CHORE_UNSCALE:
        return divided_up(chore->columns, SCALED_IN_A_PLACE);
    default:
        return chore->columns;
    }
}

static inline Chore chore_of(const KernelCall *call) {
    const Operand *matrices = &call->operand[0];
    Chore chore = {(ChoreId)(int)call->parameter[0], reals_of(matrices), stack_count(matrices),
                   last_dim(matrices, 2), last_dim(matrices, 1)};
    chore.width = chore_width(&chore);
    chore.numbers = call->operand[call->operand_count > 1].data;
    chore.row_numbers = call->operand[call->operand_count - 1].data;
    chore.tolerance = call->parameter[1];
    return chore;
}

/* On a GPU, several threads may do this to one matrix at once. */
PORTABLE void mark_failed(const Chore *chore, int64_t matrix) {
    ((int32_t *)chore->numbers)[matrix] = XM_ERR_NUMERIC;
}

PORTABLE int64_t count_significant(const Chore *chore, int64_t start) {
    double least = chore->tolerance * real_at(chore->matrices, start);
    int64_t rank = 0;
    while (rank < chore->columns && real_at(chore->matrices, start + rank) > least)
        rank++;
    return rank;
}

PORTABLE void swap_reals(Reals reals, int64_t a, int64_t b) {
    double kept = real_at(reals, a);
    set_real(reals, a, real_at(reals, b));
    set_real(reals, b, kept);
}

PORTABLE double scale_at(const Chore *chore, void *magnitudes, int64_t index) {
    Reals largest = {magnitudes, chore->matrices.dtype};
    return safe_scale(real_at(largest, index));
}

PORTABLE void rescale_at(const Chore *chore, int64_t magnitude, int64_t place, int64_t end) {
    double scale = scale_at(chore, chore->numbers, magnitude);
    for (; scale != 1 && place < end; place += chore->width) {
        double value = real_at(chore->matrices, place);
        set_real(chore->matrices, place, chore->id == CHORE_RESCALE ? value * scale : value / scale);
    }
}

/* The ratio of the two scales may be out of range. */
PORTABLE void unscale_solution(const Chore *chore, int64_t matrix, int64_t row, int64_t place) {
    int exponent = ilogb(scale_at(chore, chore->numbers, matrix)) -
                   ilogb(scale_at(chore, chore->row_numbers, matrix * chore->rows + row));
    set_real(chore->matrices, place, ldexp(real_at(chore->matrices, place), exponent));
}

/* The places may be done in any order. */
PORTABLE void chore_at(const Chore *chore, int64_t matrix, int64_t row, int64_t column) {
    Reals matrices = chore->matrices;
    int64_t start = matrix * chore->rows * chore->columns;
    int64_t place = start + row * chore->columns + column;
    switch (chore->id) {
    case CHORE_IDENTITY:
        set_real(matrices, place, row == column);
        break;
    case CHORE_KEEP_LOWER:
        if (column > row)
            set_real(matrices, place, 0);
        break;
    case CHORE_TRANSPOSE:
        if (column > row)
            swap_reals(matrices, place, start + column * chore->columns + row);
        break;
    case CHORE_VOID_FAILED:
        if (((const int32_t *)chore->numbers)[matrix] != XM_OK)
            set_real(matrices, place, NAN);
        break;
    case CHORE_CLEAR_RANGE:
        if (column < ((const int64_t *)chore->numbers)[matrix])
            set_real(matrices, place, 0);
        break;
    case CHORE_RESCALE:
    case CHORE_UNSCALE:
        rescale_at(chore, matrix, place, place - column + chore->columns);
        break;
    case CHORE_UNSCALE_UPPER:
        if (column < row)
            set_real(matrices, place, 0);
        else
            rescale_at(chore, matrix * chore->columns + column, place, place + 1);
        break;
    case CHORE_UNSCALE_SOLUTIONS:
        unscale_solution(chore, matrix, row, place);
        break;
    case CHORE_JUDGE_FINITE:
        if (!isfinite(real_at(matrices, place)))
            mark_failed(chore, matrix);
        break;
    case CHORE_JUDGE_RANK:
        if (!pivot_stands_out(matrices, start, chore->columns, row, column, chore->tolerance))
            mark_failed(chore, matrix);
        break;
    case CHORE_COUNT_RANK:
        ((int64_t *)chore->numbers)[matrix] = count_significant(chore, start);
        break;
    }
}

#endif
