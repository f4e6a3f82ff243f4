/* The fault sweep's reductions. */
#include "test/fault/sweep.h"
#include "test/support/sample.h"

/* The operation on a view of MATRIX whose axes cannot be merged, which takes workspace. */
static XTensor *tangled(Scene *scene, XTensor *(*operation)(const XTensor *x)) {
    XScope scope = xm_scope_begin();
    XTensor *cube = xm_reshape(T(MATRIX), XM_SHAPE(2, 1, 2, 1, 2, 2));
    XTensor *view = xm_permute(xm_expand(cube, XM_SHAPE(2, 2, 2, 2, 2, 2)), 6, (int[]){4, 3, 2, 1, 0, 5});
    XTensor *result = operation(view);
    if (result)
        xm_keep(result);
    xm_scope_end(scope);
    return result;
}

static XTensor *softmax_of_rows(const XTensor *x) {
    return xm_softmax(x, -1);
}

static XTensor *cumsum_of_rows(const XTensor *x) {
    return xm_cumsum(x, -1);
}

static XStatus sum_long_columns(Scene *scene) {
    XTensor *columns = xm_expand(T(PER_ROW), XM_SHAPE(300, 2, 4));
    XStatus status = MAKES(xm_cumsum(columns, 0));
    xm_release(columns);
    return status;
}

static XTensor *sum_of_all(const XTensor *x) {
    return xm_sum(x, XM_ALL_AXES);
}

SWEEP(sum, 0, MAKES(xm_sum(T(MATRIX), XM_AXIS(0))))
SWEEP(sum_of_a_tangle, 0, MAKES(tangled(scene, sum_of_all)))
SWEEP(sum_to, 0, MAKES(xm_sum_to(T(MATRIX), XM_SHAPE(4))))
SWEEP(cumsum, 0, MAKES(xm_cumsum(T(TURNED), 1)))
SWEEP(cumsum_of_a_tangle, 0, MAKES(tangled(scene, cumsum_of_rows)))
SWEEP(cumsum_in_stretches, 0, sum_long_columns(scene))
SWEEP(mean, 0, MAKES(xm_mean(T(LABELS), XM_ALL_AXES)))
SWEEP(variance, 0, MAKES(xm_variance(T(TURNED), XM_AXIS(-1), 1)))
SWEEP(max, 0, MAKES(xm_max(T(MATRIX), XM_AXIS(1) | XM_KEEP_AXES)))
SWEEP(min, 0, MAKES(xm_min(T(CLONE), XM_ALL_AXES)))
SWEEP(argmax, 0, MAKES(xm_argmax(T(TURNED), XM_ALL_AXES)))
SWEEP(argmin, 0, MAKES(xm_argmin(T(MATRIX), XM_AXIS(0))))
SWEEP(softmax, 0, MAKES(xm_softmax(T(MATRIX), 0)))
SWEEP(softmax_of_a_tangle, 0, MAKES(tangled(scene, softmax_of_rows)))
SWEEP(log_softmax, 0, MAKES(xm_log_softmax(T(TURNED), -1)))
SWEEP(standardize, 0, MAKES(xm_standardize(T(MATRIX), 1e-5)))
SWEEP(layer_norm, 0, MAKES(xm_layer_norm(T(MATRIX), T(PER_ROW), T(PER_ROW), 1e-5)))
SWEEP(rms_norm, 0, MAKES(xm_rms_norm(T(TURNED), T(PER_ROW), 1e-5)))
SWEEP(cross_entropy_with, 0, MAKES(xm_cross_entropy_with(T(MATRIX), T(LABELS), (XLoss){true, 1, 0.1, true})))
SWEEP(cross_entropy, 0, MAKES(xm_cross_entropy(T(MATRIX), T(LABELS))))
