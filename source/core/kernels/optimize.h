/* The optimizers' kernels. All but the last work on a table, as optimize/table.h describes.
 *
 * SGD, MOMENTUM, ADAMW  The first two, three or four roles of optimize/steps.h, with its parameters.
 * SUM_SQUARES  One role, and the sums: it leaves that of each tile.
 * RESCALE      One role, and the sums: it multiplies by their factor.
 * TOTAL_NORM   The norm, and the sums: it works out the factor for a norm of at most parameter 0.
 *
 * The sums are an f64 vector: the factor, and then a number for each tile of the list. */
#ifndef XMEM_CORE_KERNELS_OPTIMIZE_H
#define XMEM_CORE_KERNELS_OPTIMIZE_H

#define OPTIMIZE_KERNELS(X)     \
    X(SGD, sgd)                 \
    X(MOMENTUM, momentum)       \
    X(ADAMW, adamw)             \
    X(SUM_SQUARES, sum_squares) \
    X(RESCALE, rescale)         \
    X(TOTAL_NORM, total_norm)

typedef struct Table Table;

#endif
