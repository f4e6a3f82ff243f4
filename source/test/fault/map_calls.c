/* The fault sweep's element-wise operations. */
#include "test/fault/sweep.h"
#include "test/support/sample.h"

SWEEP(add, 0, MAKES(xm_add(T(TURNED), T(SPARSE))))
SWEEP(relu, 0, MAKES(xm_relu(T(MATRIX))))
SWEEP(tanh, 0, MAKES(xm_tanh(T(MATRIX))))
SWEEP(gated_silu, 0, MAKES(xm_gated_silu(T(MATRIX), T(TURNED))))
SWEEP(fill_uniform, WRITES(CLONE), xm_fill_uniform(T(CLONE), 0, 1, 1))
SWEEP(fill_normal, WRITES(MATRIX), xm_fill_normal(T(MATRIX), 0, 1, 1))
SWEEP(subtract_small, 0, MAKES(xm_subtract(T(MATRIX), T(OTHER))))
SWEEP(multiply_into, WRITES(CLONE), xm_multiply_into(T(CLONE), T(CLONE), T(TURNED)))
SWEEP(negate_overlapping, WRITES(OTHER) | WRITES(TURNED), xm_negate_into(T(OTHER), T(TURNED)))
SWEEP(scale_sparse, 0, MAKES(xm_scale(T(SPARSE), 2)))
SWEEP(cast, 0, MAKES(xm_cast(T(TURNED), XM_BF16)))
SWEEP(fill, WRITES(CLONE), xm_fill(T(CLONE), 3))
SWEEP(full, 0, MAKES(xm_full(POOL(SPARE), XM_I16, SQUARE, 3)))
SWEEP(range, 0, MAKES(xm_range(POOL(SPARE), XM_F32, 0, 9, 1)))
SWEEP(one_hot, 0, MAKES(xm_one_hot(T(LABELS), 4, XM_F32)))
SWEEP(dropout, 0, MAKES(xm_dropout(T(TURNED), 0.5, 1)))
SWEEP(eval, 0, MAKES(xm_eval("a * b + c", LIST(T(MATRIX), T(TURNED), T(PER_ROW)), 3)))
SWEEP(eval_sparse, 0, MAKES(xm_eval("2 * a * (b > 0)", LIST(T(SPARSE), T(TURNED)), 2)))
SWEEP(eval_overlapping, WRITES(OTHER) | WRITES(TURNED),
      xm_eval_into(T(OTHER), "a - b", LIST(T(OTHER), T(TURNED)), 2))
