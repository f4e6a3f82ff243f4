#include "test/fault/sweep.h"

/* The result is the gradient of the second source. */
static XTensor *gradient_of(XTape *tape, const XTensor *result) {
    XTensor *gradients[3] = {NULL};
    XTensor *loss = xm_sum(result, XM_ALL_AXES);
    XStatus status = xm_backward(tape, loss, gradients);
    xm_release(loss);
    xm_release(gradients[0]);
    xm_release(gradients[2]);
    return status == XM_OK ? gradients[1] : NULL;
}

static XTensor *differentiate(Scene *scene,
                              XTensor *(*layer)(const XTensor *, const XTensor *, const XTensor *),
                              XTensor *second, const XTensor *third) {
    XTape *tape = xm_tape_begin(LIST(T(MATRIX), second, T(PER_ROW)), 3);
    if (!tape)
        return NULL;
    XTensor *result = layer(T(MATRIX), second, third);
    XTensor *gradient = gradient_of(tape, result);
    xm_release(result);
    return gradient;
}

static XTensor *rotary(const XTensor *x, const XTensor *cosines, const XTensor *sines) {
    return xm_rotary(x, cosines, sines, XM_HALVES);
}

static XTensor *rotary_gradient(Scene *scene) {
    XTensor *table = xm_slice(T(MEANS), 1, 0, 2, 1);
    XTensor *first = xm_select(table, 0, 0);
    XTensor *gradient = first ? differentiate(scene, rotary, first, first) : NULL;
    xm_release(first);
    xm_release(table);
    return gradient;
}

static XTensor *padded_loss(const XTensor *x, const XTensor *weight, const XTensor *labels) {
    return xm_linear_cross_entropy_with(x, weight, labels, (XLoss){.skips = true, .skipped = 1});
}

SWEEP(linear, 0, MAKES(xm_linear(T(MATRIX), T(TURNED), T(PER_ROW))))
SWEEP(linear_gradient, 0, MAKES(differentiate(scene, xm_linear, T(OTHER), T(PER_ROW))))
SWEEP(rotary_gradient, 0, MAKES(rotary_gradient(scene)))
SWEEP(padded_loss_gradient, 0, MAKES(differentiate(scene, padded_loss, T(OTHER), T(LABELS))))
SWEEP(linear_cross_entropy, 0, MAKES(xm_linear_cross_entropy(T(MATRIX), T(TURNED), T(LABELS))))
SWEEP(linear_cross_entropy_gradient, 0,
      MAKES(differentiate(scene, xm_linear_cross_entropy, T(OTHER), T(LABELS))))

SWEEP(adamw, WRITES(CLONE),
      xm_adamw(&T(CLONE), &T(OTHER), &T(MEANS), &T(SQUARES), 1, 1, (XAdamW){1e-3, 0.9, 0.999, 1e-8, 0}))
SWEEP(sgd, WRITES(CLONE), xm_sgd(LIST(T(CLONE), T(MATRIX)), LIST(T(OTHER), T(MEANS)), NULL, 2, (XSgd){0.5}))
SWEEP(sgd_sparse, WRITES(CLONE), xm_sgd(&T(CLONE), &T(SPARSE), NULL, 1, (XSgd){0.5}))
SWEEP(sgd_with_momentum, WRITES(CLONE), xm_sgd(&T(CLONE), &T(TURNED), &T(MEANS), 1, (XSgd){0.5, 0.5}))
SWEEP(clip_norm, 0, MAKES(xm_clip_norm(LIST(T(MEANS), T(SPARSE)), 2, 1)))
