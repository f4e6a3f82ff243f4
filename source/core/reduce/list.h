/* The kernels that combine the elements of rows. All operands of one have the same 1 to ROW_AXES leading
 * axes, which count the rows, and then one axis along the row.
 *
 * REDUCE          The results [..., stretches] and the terms [..., length], as reduction.h describes.
 * SOFTMAX         The result and x. Parameter 0 is 1 for the logarithm.
 * LAYER_NORM      The result, x, and either both the weight and the bias or neither. Parameter 0 is epsilon.
 * CROSS_ENTROPY   The losses, the logits and the labels. The first and the last stand still along the row.
 * CROSS_ENTROPY_BACKWARD  The logits' gradient, the logits, the labels, and the losses' gradient.
 */
#ifndef XMEM_CORE_REDUCE_LIST_H
#define XMEM_CORE_REDUCE_LIST_H

enum { REDUCE_OPERANDS = 4 };

#define REDUCE_KERNELS(X)           \
    X(REDUCE, reduce)               \
    X(SOFTMAX, softmax)             \
    X(LAYER_NORM, layer_norm)       \
    X(CROSS_ENTROPY, cross_entropy) \
    X(CROSS_ENTROPY_BACKWARD, cross_entropy_backward)

enum { ROW_AXES = 4 };

#endif
