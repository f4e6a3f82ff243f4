/* The fault sweep's assignments, joins and operations by index. */
#include "test/fault/sweep.h"
#include "test/support/sample.h"

static XStatus stack_many_long_columns(Scene *scene) {
    XTensor *column = xm_zeros(POOL(DEVICE), XM_U8, XM_SHAPE(100));
    XTensor *columns[] = {column, column, column, column, column, column, column, column};
    XStatus status = MAKES(xm_stack(columns, COUNT_OF(columns), 1));
    xm_release(column);
    return status;
}

SWEEP(assign, WRITES(CLONE), xm_assign(T(CLONE), T(SPARSE)))
SWEEP(assign_overlapping, 0, xm_assign(T(OTHER), T(TURNED)))
SWEEP(assign_at, WRITES(CLONE), xm_assign_at(T(CLONE), 1, T(LABELS), T(TURNED)))
SWEEP(scatter_add, WRITES(CLONE), xm_scatter_add(T(CLONE), 1, T(LABELS), T(TURNED)))
SWEEP(gather, 0, MAKES(xm_gather(T(TURNED), 0, T(LABELS))))
SWEEP(take_along_axis, 0, MAKES(xm_take_along_axis(T(PER_ROW), 0, T(LABELS))))
SWEEP(concatenate, 0, MAKES(xm_concatenate(LIST(T(MATRIX), T(TURNED), T(CLONE)), 3, 1)))
SWEEP(stack, 0, MAKES(xm_stack(LIST(T(MATRIX), T(TURNED), T(CLONE)), 3, 0)))
SWEEP(stack_packing, 0, stack_many_long_columns(scene))
