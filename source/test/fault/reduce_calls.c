/* The fault sweep's reductions. */
#include "test/fault/sweep.h"
#include "test/support/sample.h"

SWEEP(sum_to, 0, MAKES(xm_sum_to(T(MATRIX), XM_SHAPE(4))))
SWEEP(cross_entropy, 0, MAKES(xm_cross_entropy(T(MATRIX), T(LABELS))))
SWEEP(cross_entropy_backward, 0, MAKES(xm_cross_entropy_backward(T(PER_ROW), T(MATRIX), T(LABELS))))
