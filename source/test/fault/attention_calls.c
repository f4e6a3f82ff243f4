/* The fault sweep's attention. */
#include "test/fault/sweep.h"

/* The keys are turned, so they are copied. */
static XTensor *attend(Scene *scene) {
    XTensor *q = xm_reshape(T(MATRIX), XM_SHAPE(4, 1, 4));
    XTensor *k = xm_reshape(T(TURNED), XM_SHAPE(4, 1, 4));
    XTensor *result = xm_attention(q, k, q, XM_CAUSAL);
    xm_release(q);
    xm_release(k);
    return result;
}

/* One query, under a bias that is converted. */
static XTensor *decode(Scene *scene) {
    XTensor *k = xm_reshape(T(MATRIX), XM_SHAPE(4, 1, 4));
    XTensor *q = xm_slice(k, 0, 0, 1, 1);
    XTensor *row = xm_select(T(MATRIX), 0, 1);
    XTensor *bias = xm_cast(row, XM_BF16);
    XTensor *length = xm_select(T(LABELS), 0, 0);
    XTensor *result = xm_attention_with(q, k, k, bias, length, XM_CAUSAL, 0.5);
    XTensor *made[] = {k, q, row, bias, length};
    for (size_t i = 0; i < COUNT_OF(made); i++)
        xm_release(made[i]);
    return result;
}

static XStatus differentiate(Scene *scene, XTensor *(*forward)(Scene *)) {
    XTape *tape = xm_tape_begin(&T(MATRIX), 1);
    if (!tape)
        return xm_last_status();
    XTensor *result = forward(scene);
    XTensor *loss = xm_sum(result, XM_ALL_AXES);
    XStatus status = xm_backward(tape, loss, &scene->result);
    xm_release(loss);
    xm_release(result);
    return status;
}

SWEEP(attention, 0, MAKES(attend(scene)))
SWEEP(attention_gradient, 0, differentiate(scene, attend))
SWEEP(attention_with, 0, MAKES(decode(scene)))
SWEEP(attention_with_gradient, 0, differentiate(scene, decode))
