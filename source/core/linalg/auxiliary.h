/* KERNEL_AUXILIARY: the small steps between the libraries' calls, written once so that the devices judge
 * alike. Parameter 0 is the AuxId and parameter 1 its tolerance. Operand 0 is row-major [count, rows,
 * columns], and operand 1 has a number for each of its matrices, unless a routine says otherwise. */
#ifndef XMEM_CORE_LINALG_AUXILIARY_H
#define XMEM_CORE_LINALG_AUXILIARY_H

#include "core/linalg/kernels.h"

typedef enum {
    /* These write the matrices. */
    AUX_IDENTITY,
    AUX_KEEP_LOWER,
    AUX_TRANSPOSE,   /* of squares */
    AUX_VOID_FAILED, /* fills with NaN where the status is a failure */
    AUX_CLEAR_RANGE, /* zeroes as many columns as the rank */
    AUX_RESCALE,     /* by safe_scale; operand 1 has the largest magnitudes, in the same dtype */
    AUX_UNSCALE,
    AUX_UNSCALE_UPPER,     /* by a magnitude for each column; and zeroes what lies below the diagonal */
    AUX_UNSCALE_SOLUTIONS, /* each row, by the magnitude of its right-hand side in operand 2 and of its
                                matrix */
    /* These write the numbers. */
    AUX_JUDGE_FINITE,
    AUX_JUDGE_RANK, /* of the reflectors of tall matrices */
    AUX_COUNT_RANK  /* of singular values [count, 1, p] */
} AuxId;

static inline bool aux_writes_matrices(AuxId id) {
    return id < AUX_JUDGE_FINITE;
}

/* All that a routine needs of its call, which is quicker to launch with. */
typedef struct {
    AuxId id;
    Reals matrices;
    int64_t count, rows, columns;
    int64_t width; /* the places in each row that have work */
    void *numbers, *row_numbers;
    double tolerance;
} AuxArgs;

/* Scaling is rare, so one place answers for so many, which lie the width apart. */
enum { SCALED_IN_A_PLACE = 32 };

static inline int64_t aux_width(const AuxArgs *args) {
    switch (args->id) {
    case AUX_COUNT_RANK:
        return 1;
    case AUX_JUDGE_RANK:
        return args->rows;
    case AUX_RESCALE:
    case AUX_UNSCALE:
        return divided_up(args->columns, SCALED_IN_A_PLACE);
    default:
        return args->columns;
    }
}

static inline AuxArgs aux_args_of(const KernelCall *call) {
    const Operand *matrices = &call->operand[0];
    AuxArgs args = {(AuxId)(int)call->parameter[0], reals_of(matrices), stack_count(matrices),
                    last_dim(matrices, 2), last_dim(matrices, 1)};
    args.width = aux_width(&args);
    args.numbers = call->operand[call->operand_count > 1].data;
    args.row_numbers = call->operand[call->operand_count - 1].data;
    args.tolerance = call->parameter[1];
    return args;
}

/* On a GPU, several threads may do this to one matrix at once. */
PORTABLE void mark_failed(const AuxArgs *args, int64_t matrix) {
    ((int32_t *)args->numbers)[matrix] = XM_ERR_NUMERIC;
}

PORTABLE int64_t count_significant(const AuxArgs *args, int64_t start) {
    double least = args->tolerance * real_at(args->matrices, start);
    int64_t rank = 0;
    while (rank < args->columns && real_at(args->matrices, start + rank) > least)
        rank++;
    return rank;
}

PORTABLE void swap_reals(Reals reals, int64_t a, int64_t b) {
    double kept = real_at(reals, a);
    set_real(reals, a, real_at(reals, b));
    set_real(reals, b, kept);
}

PORTABLE double scale_at(const AuxArgs *args, void *magnitudes, int64_t index) {
    Reals largest = {magnitudes, args->matrices.dtype};
    return safe_scale(real_at(largest, index));
}

PORTABLE void rescale_at(const AuxArgs *args, int64_t magnitude, int64_t place, int64_t end) {
    double scale = scale_at(args, args->numbers, magnitude);
    for (; scale != 1 && place < end; place += args->width) {
        double value = real_at(args->matrices, place);
        set_real(args->matrices, place, args->id == AUX_RESCALE ? value * scale : value / scale);
    }
}

/* The ratio of the two scales may be out of range. */
PORTABLE void unscale_solution(const AuxArgs *args, int64_t matrix, int64_t row, int64_t place) {
    int exponent = ilogb(scale_at(args, args->numbers, matrix)) -
                   ilogb(scale_at(args, args->row_numbers, matrix * args->rows + row));
    set_real(args->matrices, place, ldexp(real_at(args->matrices, place), exponent));
}

/* The places may be done in any order. */
PORTABLE void aux_at(const AuxArgs *args, int64_t matrix, int64_t row, int64_t column) {
    Reals matrices = args->matrices;
    int64_t start = matrix * args->rows * args->columns;
    int64_t place = start + row * args->columns + column;
    switch (args->id) {
    case AUX_IDENTITY:
        set_real(matrices, place, row == column);
        break;
    case AUX_KEEP_LOWER:
        if (column > row)
            set_real(matrices, place, 0);
        break;
    case AUX_TRANSPOSE:
        if (column > row)
            swap_reals(matrices, place, start + column * args->columns + row);
        break;
    case AUX_VOID_FAILED:
        if (((const int32_t *)args->numbers)[matrix] != XM_OK)
            set_real(matrices, place, NAN);
        break;
    case AUX_CLEAR_RANGE:
        if (column < ((const int64_t *)args->numbers)[matrix])
            set_real(matrices, place, 0);
        break;
    case AUX_RESCALE:
    case AUX_UNSCALE:
        rescale_at(args, matrix, place, place - column + args->columns);
        break;
    case AUX_UNSCALE_UPPER:
        if (column < row)
            set_real(matrices, place, 0);
        else
            rescale_at(args, matrix * args->columns + column, place, place + 1);
        break;
    case AUX_UNSCALE_SOLUTIONS:
        unscale_solution(args, matrix, row, place);
        break;
    case AUX_JUDGE_FINITE:
        if (!isfinite(real_at(matrices, place)))
            mark_failed(args, matrix);
        break;
    case AUX_JUDGE_RANK:
        if (!pivot_stands_out(matrices, start, args->columns, row, column, args->tolerance))
            mark_failed(args, matrix);
        break;
    case AUX_COUNT_RANK:
        ((int64_t *)args->numbers)[matrix] = count_significant(args, start);
        break;
    }
}

#endif
