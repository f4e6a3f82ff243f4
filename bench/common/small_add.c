#include "common/small_add.h"

#include "common/fail.h"
#include "common/timing.h"

double time_small_add(void *pool) {
    XScope scope = xm_scope_begin();
    XTensor *a = xm_range(pool, XM_F32, 0, SMALL_ADD_ELEMENTS, 1);
    XTensor *b = xm_scale(a, 2);
    float sums[SMALL_ADD_ELEMENTS];
    succeed(xm_read(xm_add(a, b), sums, sizeof sums));
    for (int i = 0; i < SMALL_ADD_ELEMENTS; i++)
        if (sums[i] != (float)(3 * i))
            fail("the sum at %d is %g", i, sums[i]);

    xm_detach(a);
    xm_detach(b);
    xm_scope_end(scope);
    double start = now();
    for (int call = 0; call < SMALL_ADD_CALLS; call++)
        xm_release(made(xm_add(a, b)));
    succeed(xm_sync(xm_dev_id(a)));
    double seconds = now() - start;
    xm_release(a);
    xm_release(b);
    return seconds / SMALL_ADD_CALLS;
}
