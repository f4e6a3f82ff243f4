/* Layers of a network that are faster, or smaller, than the operations that they stand for. The rules of
 * ops.h hold, and the tape records them. They take f16, bf16, f32 or f64, with under 2^31 rows and
 * columns.
 *
 * For mixed precision, the weight and the bias may be f32 where x is f16 or bf16. They are then rounded for
 * each product, no rounded copy is kept, and their gradients are f32. The result has x's dtype. */
#ifndef XMEM_LAYERS_H
#define XMEM_LAYERS_H

#include "loss.h"

#ifdef __cplusplus
extern "C" {
#endif

/* x weight + bias, for x [..., k], weight [k, n] and bias [n] or XM_NONE. Pass a weight that is stored as [n,
 * k] as its transposed view: nothing is copied, and its gradient has the stored layout. A tape keeps x and
 * the weight. */
XTensor *xm_linear(const XTensor *x, const XTensor *weight, const XTensor *bias);

/* xm_cross_entropy(xm_matmul(x, weight), labels), for x [..., k], weight [k, classes] and labels [...].
 * Neither this nor its gradient holds more than some 23 million of the logits at a time (88 MiB in f32), so
 * the backward pass computes them again: four products in place of three. The parts follow from the shapes
 * alone, and the classes need no padding. Sums over the parts are kept in f32 at least. A tape keeps the
 * operands and 16 bytes a row. Labels are checked as loss.h describes. */
XTensor *xm_linear_cross_entropy(const XTensor *x, const XTensor *weight, const XTensor *labels);

/* The same with the settings of loss.h, and an f32 result for a narrower x. A row that is skipped adds
 * nothing to the weight's gradient, even if it is not finite in x; for that the backward pass copies x. */
XTensor *xm_linear_cross_entropy_with(const XTensor *x, const XTensor *weight, const XTensor *labels,
                                      XLoss settings);

/* The numbers of a head that turn together: i and i + width / 2, as in transformers' Llama, or 2 i and
 * 2 i + 1, as in GPT-J and in Meta's own weights. */
typedef enum { XM_HALVES, XM_PAIRS } XPairing;

/* Rotary positions: each pair (a, b) becomes (a cos - b sin, b cos + a sin), rounded once. x is any floats,
 * [..., positions, heads, width], with an even width. The tables are [..., positions, width / 2]; their
 * leading axes broadcast to those of x, and all heads share them. Both have x's dtype, or both are f32 beside
 * a narrower x. A tape keeps the tables, and x only if they are recorded too. */
XTensor *xm_rotary(const XTensor *x, const XTensor *cosines, const XTensor *sines, XPairing pairing);

#ifdef __cplusplus
}
#endif

#endif
