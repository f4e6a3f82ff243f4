/* The kernels that combine many elements.
 *
 * SUM              The sums; the first term of each, with equal dimensions and rank 1 or more; and the axes
 *                  that lead from there through its terms.
 * CROSS_ENTROPY    The losses [...], the logits [..., classes], and the labels [...].
 * CROSS_ENTROPY_BACKWARD  The logits' gradient, the logits, the labels, and the losses' gradient [...].
 */
#ifndef XMEM_CORE_REDUCE_LIST_H
#define XMEM_CORE_REDUCE_LIST_H

#define REDUCE_KERNELS(X)           \
    X(SUM, sum)                     \
    X(CROSS_ENTROPY, cross_entropy) \
    X(CROSS_ENTROPY_BACKWARD, cross_entropy_backward)

#endif
