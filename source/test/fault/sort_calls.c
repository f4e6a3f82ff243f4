/* The fault sweep's sorts. */
#include "test/fault/sweep.h"
#include "test/support/sample.h"

static XStatus top_of_a_long_row(Scene *scene) {
    XTensor *row = xm_zeros(POOL(DEVICE), XM_U8, XM_SHAPE(9000));
    XTensor *values = xm_top_k(row, 0, 2, XM_FALLING, &scene->result);
    xm_release(values);
    xm_release(row);
    return values ? XM_OK : xm_last_status();
}

SWEEP(sort, 0, MAKES(xm_sort(T(MATRIX), 0, XM_FALLING)))
SWEEP(argsort, 0, MAKES(xm_argsort(T(TURNED), 1, XM_RISING)))
SWEEP(top_k, 0, top_of_a_long_row(scene))
