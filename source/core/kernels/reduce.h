/* The kernels that combine the elements of rows. All operands of one have the same 1 to ROW_AXES leading
 * axes, which count the rows, and then one axis along the row.
 *
 * REDUCE          The results [..., stretches] and the terms [..., length], as reduce/reduction.h describes.
 * CUMSUM, STRETCH_SUMS  As reduce/scan.h describes.
 * SOFTMAX         The result and x. Parameter 0 is 1 for the logarithm.
 * LAYER_NORM      The result, x, any weight, and then any bias; those two may be f32 for a narrower x.
 *                 Parameter 0 is epsilon, and parameter 1 is 0 for RMS norm, which takes every mean for 0.
 * CROSS_ENTROPY   The losses, the logits and the labels. The first and the last stand still along the row.
 *                 The losses may be f32 for narrower logits. reduce/loss_parameters.h has the rest.
 * CROSS_ENTROPY_BACKWARD  The logits' gradient, the logits, the labels, and the losses' gradient.
 * SOFTMAX_BACKWARD     The gradient of x, the softmax and its gradient, with SOFTMAX's parameter.
 * LAYER_NORM_BACKWARD  The gradient of x, x, the result's gradient and any weight, with its parameters.
 *
 * LAYER_NORM_GRADIENTS has those four as matrices with adjacent columns, of 16 or 32 bits. Then comes
 * workspace, f32 [parts, 1 or 2, length], in which each part of the rows leaves its shares of what follows:
 * the gradients of the weight and of any bias, as vectors of any stride.
 */
#ifndef XMEM_CORE_KERNELS_REDUCE_H
#define XMEM_CORE_KERNELS_REDUCE_H

enum { REDUCE_OPERANDS = 4 };

#define REDUCE_KERNELS(X)                             \
    X(REDUCE, reduce)                                 \
    X(CUMSUM, cumsum)                                 \
    X(STRETCH_SUMS, stretch_sums)                     \
    X(SOFTMAX, softmax)                               \
    X(LAYER_NORM, layer_norm)                         \
    X(CROSS_ENTROPY, cross_entropy)                   \
    X(CROSS_ENTROPY_BACKWARD, cross_entropy_backward) \
    X(SOFTMAX_BACKWARD, softmax_backward)             \
    X(LAYER_NORM_BACKWARD, layer_norm_backward)       \
    X(LAYER_NORM_GRADIENTS, layer_norm_gradients)

enum { ROW_AXES = 4 };

/* The rows that LAYER_NORM_GRADIENTS takes. */
enum { SHORTEST_FUSED_ROW = 64, LONGEST_FUSED_ROW = 8192 };

#endif
