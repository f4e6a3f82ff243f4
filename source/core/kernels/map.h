/* The element-wise kernels.
 *
 * MAP      The result and the inputs of `formula`, with equal dimensions, rank 1 or more, and the formula's
 *          numbers as parameters. An input may be the result itself.
 * EVAL     The results and then the inputs of `program`, likewise. An input may be the result if there is
 *          only one.
 * UNIFORM, NORMAL, RANGE  The tensor to fill, with the seed and the parameters that map/random.h describes.
 * DROPOUT  The result and the input, as row-major vectors of floats, with the same.
 * DROP_ENTRIES  The same two as sparse tensors with equal keys, which are row-major.
 * ONE_HOT  The result [n, classes], which is zeroed, and n labels of any shape.
 */
#ifndef XMEM_CORE_KERNELS_MAP_H
#define XMEM_CORE_KERNELS_MAP_H

// clang-format off
#define MAP_KERNELS(X)            \
    X(MAP, map)                   \
    X(EVAL, eval)                 \
    X(UNIFORM, uniform)           \
    X(NORMAL, normal)             \
    X(RANGE, range)               \
    X(DROPOUT, dropout)           \
    X(DROP_ENTRIES, drop_entries) \
    X(ONE_HOT, one_hot)
// clang-format on

typedef struct Program Program;

#endif
