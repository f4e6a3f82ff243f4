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

/* Makes a chain of calls in a scope of its own, and keeps the last result. */
#define CHAIN(name, result)                      \
    static XTensor *chain_##name(Scene *scene) { \
        XScope scope = xm_scope_begin();         \
        XTensor *last = xm_keep(result);         \
        xm_scope_end(scope);                     \
        return last;                             \
    }                                            \
    SWEEP(name, 0, MAKES(chain_##name(scene)))

#define SPARSE_TURNED xm_transpose(T(SPARSE), 0, 1)

CHAIN(add_two_sparse, xm_add(T(SPARSE), SPARSE_TURNED))
CHAIN(multiply_by_a_sparse_row, xm_multiply(T(SPARSE), xm_to_sparse(T(PER_ROW))))
CHAIN(repeat_a_sparse_row, xm_multiply(T(MATRIX), xm_to_sparse(T(PER_ROW))))
CHAIN(power_of_sparse, xm_power(T(SPARSE), xm_scalar_like(T(SPARSE), 2)))
CHAIN(drop_zeros, xm_drop_zeros(SPARSE_TURNED))
CHAIN(from_coo, xm_from_coo(T(LABELS), T(PER_ROW), SQUARE))
CHAIN(sparse_matmul, xm_sparse_matmul(T(SPARSE), SPARSE_TURNED))
CHAIN(sum_sparse, xm_sum(T(SPARSE), XM_AXIS(0)))
CHAIN(norm_sparse, xm_norm(T(SPARSE), XM_ALL_AXES, XM_NORM_2))
CHAIN(dot_sparse, xm_dot(T(SPARSE), T(MATRIX), XM_ALL_AXES))
CHAIN(gather_sparse, xm_gather(T(SPARSE), 1, T(LABELS)))
CHAIN(join_sparse, xm_concatenate(LIST(T(SPARSE), T(SPARSE)), 2, 1))
CHAIN(join_mixed, xm_stack(LIST(T(SPARSE), T(MATRIX)), 2, 0))
CHAIN(dropout_sparse, xm_dropout(SPARSE_TURNED, 0.5, 1))
CHAIN(softmax_sparse, xm_softmax(T(SPARSE), 0))
CHAIN(einsum_of_sparse, xm_einsum_many("ij,jk,k", LIST(T(SPARSE), T(MATRIX), T(PER_ROW)), 3))
CHAIN(eval_sparse, xm_eval("a > 0 ? a * b : f32(f16(a)) / 2", LIST(T(SPARSE), T(MATRIX)), 2))
SWEEP(eval_into_sparse, WRITES(SPARSE), xm_eval_into(T(SPARSE), "2 * a * b", LIST(T(SPARSE), T(MATRIX)), 2))
SWEEP(multiply_by_sparse_into, WRITES(CLONE), xm_multiply_into(T(CLONE), T(OTHER), T(SPARSE)))
SWEEP(multiply_into_sparse, WRITES(SPARSE), xm_multiply_into(T(SPARSE), T(SPARSE), T(MATRIX)))

/* A sparse sum for a table that is gathered from twice, and through a product by entries. */
static XTensor *embedding_gradient(Scene *scene) {
    XTensor *sum = xm_clone(T(SPARSE));
    XTape *tape = sum ? xm_tape_begin(&T(MATRIX), 1) : NULL;
    if (!tape)
        return NULL;
    XTensor *rows = xm_add(xm_gather(T(MATRIX), 0, T(LABELS)), xm_gather(T(MATRIX), 1, T(LABELS)));
    rows = xm_eval("a * b + b", LIST(T(SPARSE), rows), 2);
    XTensor *loss =
        xm_sum(xm_matmul(xm_dropout(xm_multiply(T(SPARSE), T(MATRIX)), 0.5, 1), rows), XM_ALL_AXES);
    return xm_backward(tape, loss, &sum) == XM_OK ? sum : NULL;
}

CHAIN(sparse_gradient, embedding_gradient(scene))
