/* Sparse matrices as compressed rows. */
#include <inttypes.h>

#include "core/call.h"
#include "core/check.h"
#include "core/dense.h"
#include "core/grad/entries.h"
#include "core/sparse/arrange.h"
#include "core/sparse/values.h"
#include "tensor/access.h"
#include "xmem/sparse.h"

/* ---- to CSR ---- */

static XStatus compress(const XTensor *matrix, XMem *pool, XCsr *csr) {
    XTensor *starts = tensor_new(pool, XM_I64, 1, (int64_t[]){tensor_dims(matrix)[0] + 1});
    XTensor *columns = starts ? tensor_new(pool, XM_I64, 1, &matrix->storage->entries) : NULL;
    XTensor *values =
        columns && sparse_find_rows(matrix, starts, columns) == XM_OK ? sparse_values(matrix, pool) : NULL;
    if (!values) {
        xm_release(starts);
        xm_release(columns);
        return noted_cause()->status;
    }
    *csr = (XCsr){starts, columns, values};
    return XM_OK;
}

static XStatus to_csr(const XTensor *matrix, XCsr *csr) {
    if (!csr)
        return fail(XM_ERR_ARGUMENT, "the address for the three tensors is NULL");
    if (!tensor_is_sparse(matrix))
        return fail(XM_ERR_UNSUPPORTED, "it takes a sparse tensor, not %s", tensor_text(matrix).text);
    if (matrix->rank != 2)
        return fail(XM_ERR_SHAPE, "it takes a matrix, not %s", tensor_text(matrix).text);
    if (tensor_dims(matrix)[0] == INT64_MAX)
        return fail(XM_ERR_SHAPE, "the number of row starts of %s overflows 64 bits",
                    tensor_text(matrix).text);
    XMem *pool = result_pool(matrix);
    if (tensor_is_row_major(matrix))
        return compress(matrix, pool, csr);
    XTensor *sorted = sparse_sorted(matrix, pool);
    XStatus status = sorted ? compress(sorted, pool, csr) : noted_cause()->status;
    xm_release(sorted);
    return status;
}

/* It has saved the row starts and the columns. */
static XStatus to_csr_backward(Node *node) {
    XTensor *matrix =
        xm_from_csr((XCsr){node->saved[0], node->saved[1], node->gradient}, input_shape(node, 0).dim[1]);
    return gradient_give(node, 0, matrix);
}

XStatus xm_to_csr(const XTensor *matrix, XCsr *csr) {
    if (csr)
        *csr = (XCsr){NULL};
    if (!LIVE(matrix))
        return MISSING();
    TRY(REPORT(to_csr(matrix, csr)));
    XTensor *values = RECORD(csr->values, to_csr_backward, {matrix}, {csr->row_starts, csr->columns});
    *csr = (XCsr){DELIVER(csr->row_starts), DELIVER(csr->columns), DELIVER(values)};
    return XM_OK;
}

/* ---- from CSR ---- */

static XStatus check_vector(const XTensor *tensor, const char *name) {
    if (tensor->rank != 1)
        return fail(XM_ERR_SHAPE, "the %s must be a vector, not %s", name, tensor_text(tensor).text);
    return XM_OK;
}

static XStatus check_csr(XCsr csr) {
    TRY(check_same_device(csr.row_starts, csr.columns));
    TRY(check_same_device(csr.columns, csr.values));
    TRY(check_vector(csr.row_starts, "row starts"));
    TRY(check_vector(csr.columns, "columns"));
    TRY(check_vector(csr.values, "values"));
    if (!scalar_is_integer(csr.row_starts->dtype) || !scalar_is_integer(csr.columns->dtype))
        return fail_pair(XM_ERR_UNSUPPORTED, "row starts and columns are integers without lanes",
                         csr.row_starts, csr.columns);
    if (tensor_count(csr.row_starts) == 0)
        return fail(XM_ERR_SHAPE, "there is no row start, and even a matrix without rows has one");
    if (tensor_count(csr.columns) != tensor_count(csr.values))
        return fail_pair(XM_ERR_SHAPE, "the numbers of columns and of values differ", csr.columns,
                         csr.values);
    return XM_OK;
}

static XStatus explain_fault(const XTensor *matrix, int64_t step) {
    int64_t starts = tensor_dims(matrix)[0] + 1;
    if (step < starts)
        return fail(XM_ERR_ARGUMENT,
                    "row start %" PRId64 " is out of order: they must run from 0 to the %" PRId64
                    " values and never fall",
                    step, matrix->storage->entries);
    return fail(XM_ERR_ARGUMENT,
                "the column at place %" PRId64 " is outside the %" PRId64
                " columns, or does not rise within its row",
                step - starts, tensor_dims(matrix)[1]);
}

/* Wrong keys would lead later kernels astray, so this waits for the verdict on them. */
static XStatus set_keys(XTensor *matrix, XCsr csr) {
    XTensor *verdict = tensor_zeros(result_pool(matrix), XM_U64, 0, NULL);
    if (!verdict)
        return noted_cause()->status;
    Call call;
    call_begin(&call, KERNEL_CSR_KEYS);
    call_operand(&call, verdict, XM_READ_WRITE);
    call_operand(&call, matrix, XM_WRITE);
    call_operand(&call, csr.row_starts, XM_READ);
    call_operand(&call, csr.columns, XM_READ);
    uint64_t fault = 0;
    XStatus status = call_run(&call);
    if (status == XM_OK)
        status = tensor_read(verdict, &fault);
    xm_release(verdict);
    return status == XM_OK && fault != 0 ? explain_fault(matrix, (int64_t)~fault) : status;
}

static XStatus fill_matrix(XTensor *matrix, XCsr csr) {
    TRY(sparse_set_values(matrix, csr.values));
    return set_keys(matrix, csr);
}

static XTensor *from_csr(XCsr csr, int64_t width) {
    TRY_OR_NULL(check_csr(csr));
    int64_t dims[] = {tensor_count(csr.row_starts) - 1, width};
    XTensor *matrix =
        tensor_new_sparse(result_pool(csr.row_starts), csr.values->dtype, 2, dims, tensor_count(csr.values));
    return matrix ? tensor_if_ok(matrix, fill_matrix(matrix, csr)) : NULL;
}

XTensor *xm_from_csr(XCsr csr, int64_t width) {
    const XTensor *starts = csr.row_starts;
    const XTensor *columns = csr.columns;
    const XTensor *values = csr.values;
    MAKE_DENSE(starts);
    MAKE_DENSE(columns);
    MAKE_DENSE(values);
    if (!LIVE(starts) || !LIVE(columns) || !LIVE(values))
        return MISSING_RESULT();
    XTensor *matrix = from_csr((XCsr){(XTensor *)starts, (XTensor *)columns, (XTensor *)values}, width);
    return DELIVER(RECORD(matrix, entries_backward, {values}, {matrix}));
}
