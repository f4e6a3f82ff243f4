/* The kernels of tensor networks, for f32, f64, c64 and c128. Their operands are flat, and what they do is in
 * a table of bytes, as network/tables.h describes.
 *
 * FOREST  The tensors' memory, and the table: many tiny contractions.
 * CHAIN   The result, the table, a large tensor, and the small ones that it is contracted with in turn. */
#ifndef XMEM_CORE_KERNELS_NETWORK_H
#define XMEM_CORE_KERNELS_NETWORK_H

#define NETWORK_KERNELS(X) \
    X(FOREST, forest)      \
    X(CHAIN, chain)

#endif
