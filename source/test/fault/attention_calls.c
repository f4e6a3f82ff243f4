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

static XStatus differentiate(Scene *scene) {
    XTape *tape = xm_tape_begin(&T(MATRIX), 1);
    if (!tape)
        return xm_last_status();
    XTensor *result = attend(scene);
    XTensor *loss = xm_sum(result, XM_ALL_AXES);
    XStatus status = xm_backward(tape, loss, &scene->result);
    xm_release(loss);
    xm_release(result);
    return status;
}

SWEEP(attention, 0, MAKES(attend(scene)))
SWEEP(attention_gradient, 0, differentiate(scene))
