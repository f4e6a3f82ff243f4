/* The kernels of attention. Their operands and parameters are in attention/heads.h.
 *
 * ATTENTION           Writes the result and the log sums.
 * ATTENTION_GRADIENT  Reads those, and writes the gradients of the queries, the keys and the values.
 */
#ifndef XMEM_CORE_KERNELS_ATTENTION_H
#define XMEM_CORE_KERNELS_ATTENTION_H

#define ATTENTION_KERNELS(X) X(ATTENTION, attention) X(ATTENTION_GRADIENT, attention_gradient)

#endif
