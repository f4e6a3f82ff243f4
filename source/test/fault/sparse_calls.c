/* The fault sweep's operations on sparse tensors. */
#include "test/fault/sweep.h"
#include "test/support/sample.h"

SWEEP(matmul_sparse, 0, MAKES(xm_matmul(T(SPARSE), T(SPARSE))))
