/* The kernels of attention. The operands and parameters of all but the last are in attention/heads.h.
 *
 * ATTENTION           Writes the result and the log sums.
 * ATTENTION_GRADIENT  Reads those, and writes the gradients of the queries, the keys, the values and a bias.
 * ATTENTION_BY_SPANS  Writes the result alone, for a few queries, as attention/spans.h describes.
 * ATTENTION_LENGTHS   (row-major i32, integers of that shape) Copies lengths, and checks that they lie
 * between 0 and parameter 0. Others become 0.
 */
#ifndef XMEM_CORE_KERNELS_ATTENTION_H
#define XMEM_CORE_KERNELS_ATTENTION_H

#define ATTENTION_KERNELS(X)                  \
    X(ATTENTION, attention)                   \
    X(ATTENTION_GRADIENT, attention_gradient) \
    X(ATTENTION_BY_SPANS, attention_by_spans) \
    X(ATTENTION_LENGTHS, attention_lengths)

#endif
