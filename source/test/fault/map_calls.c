/* The fault sweep's element-wise operations. */
#include "test/fault/sweep.h"
#include "test/support/sample.h"

SWEEP(add, 0, MAKES(xm_add(T(TURNED), T(SPARSE))))
SWEEP(relu, 0, MAKES(xm_relu(T(MATRIX))))
SWEEP(tanh, 0, MAKES(xm_tanh(T(MATRIX))))
SWEEP(relu_backward, 0, MAKES(xm_relu_backward(T(OTHER), T(MATRIX))))
SWEEP(tanh_backward, 0, MAKES(xm_tanh_backward(T(OTHER), T(MATRIX))))
SWEEP(fill_uniform, WRITES(CLONE), xm_fill_uniform(T(CLONE), 0, 1, 1))
SWEEP(fill_normal, WRITES(MATRIX), xm_fill_normal(T(MATRIX), 0, 1, 1))
SWEEP(adamw, WRITES(CLONE),
      xm_adamw(&T(CLONE), &T(OTHER), &T(MEANS), &T(SQUARES), 1, 1, (XAdamW){1e-3, 0.9, 0.999, 1e-8, 0}))
