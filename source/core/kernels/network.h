/* The kernels of tensor networks, for f32, f64, c64 and c128. The first two have flat operands, and what they
 * do is in a table of bytes, as network/tables.h describes.
 *
 * FOREST        The tensors' memory, and the table: many tiny contractions. If the slots of
 *               network/exponents.h follow, it rescales each result.
 * CHAIN         The result, the table, a large tensor, and the small ones that it is contracted with in turn.
 * STRIP         A tensor to rescale, and those slots.
 * STEP_PRODUCT  A PRODUCT with an alpha of 1 and a beta of 0, for which a GPU has a kernel of its own. */
#ifndef XMEM_CORE_KERNELS_NETWORK_H
#define XMEM_CORE_KERNELS_NETWORK_H

#define NETWORK_KERNELS(X) \
    X(FOREST, forest)      \
    X(CHAIN, chain)        \
    X(STRIP, strip)        \
    X(STEP_PRODUCT, step_product)

#endif
