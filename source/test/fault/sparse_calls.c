/* The fault sweep's operations on sparse tensors. */
#include "test/fault/sweep.h"
#include "test/support/sample.h"

static XStatus sort_transposed(Scene *scene) {
    XTensor *turned = xm_transpose(T(SPARSE), 0, 1);
    XStatus status = MAKES(xm_contiguous(turned));
    xm_release(turned);
    return status;
}

static XStatus through_csr(Scene *scene) {
    XTensor *turned = xm_transpose(T(SPARSE), 0, 1);
    XCsr csr;
    xm_to_csr(turned, &csr);
    XStatus status = MAKES(xm_from_csr(csr, 4));
    xm_release(csr.row_starts);
    xm_release(csr.columns);
    xm_release(csr.values);
    xm_release(turned);
    return status;
}

static XStatus set(XTensor *matrix, int64_t row, int64_t column, float value) {
    return xm_set_element(matrix, 2, (int64_t[]){row, column}, &value, sizeof value);
}

SWEEP(matmul_sparse, 0, MAKES(xm_matmul(T(SPARSE), T(SPARSE))))
SWEEP(matmul_by_sparse, 0, MAKES(xm_matmul(T(MATRIX), T(SPARSE))))
SWEEP(contiguous_sparse, 0, sort_transposed(scene))
SWEEP(csr, 0, through_csr(scene))
SWEEP(assign_sparse_strided, WRITES(OTHER) | WRITES(TURNED), xm_assign(T(TURNED), T(SPARSE)))
SWEEP(get_entry, 0, xm_get_element(T(SPARSE), 2, (int64_t[]){2, 1}, scene->values, sizeof(float)))
SWEEP(set_element, WRITES(CLONE), set(T(CLONE), 1, 2, 7))
SWEEP(change_entry, WRITES(SPARSE), set(T(SPARSE), 2, 1, 7))
SWEEP(insert_entry, 0, set(T(SPARSE), 1, 1, 7))
SWEEP(remove_entry, 0, set(T(SPARSE), 2, 1, 0))
