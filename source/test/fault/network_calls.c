/* The fault sweep's tensor networks. */
#include "test/fault/sweep.h"

SWEEP(einsum_many, 0,
      MAKES(xm_einsum_many("ij,jk,kl,m->li", LIST(T(MATRIX), T(TURNED), T(CLONE), T(PER_ROW)), 4)))

static bool goes_on(void *payload, size_t done, size_t total) {
    (void)payload;
    return done <= total;
}

static XTensor *run_sliced(Scene *scene) {
    XTensor *operands[] = {T(MATRIX), T(TURNED), T(CLONE)};
    XEinsumPlan *plan =
        xm_einsum_plan_labeled((int32_t[]){1, 2, 2, 3, 3, 4}, (int32_t[]){4, 1}, 2, operands, 3,
                               XM_EINSUM_OPTIONS(.sliced = (XSlicedLabel[]){{2, 2}, {1, 2}},
                                                 .sliced_count = 2, .least_slices = 8, .rescale = true));
    operands[1] = T(OTHER);
    XTensor *result = xm_einsum_run_scaled(plan, operands, 3, 3, 5, goes_on, NULL, &(int64_t){0});
    xm_einsum_plan_free(plan);
    return result;
}

SWEEP(einsum_plan, 0, MAKES(run_sliced(scene)))
