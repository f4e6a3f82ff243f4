/* Sparse tensors from dense ones, and to and from lists of keys and values. */
#include "core/check.h"
#include "core/dense.h"
#include "core/grad/entries.h"
#include "core/sparse/arrange.h"
#include "core/sparse/choose.h"
#include "core/sparse/values.h"
#include "tensor/access.h"
#include "tensor/sparse.h"
#include "xmem/sparse.h"

/* ---- what is not zero ---- */

static XTensor *drop_zeros(const XTensor *tensor) {
    if (!tensor_is_sparse(tensor))
        return sparse_where(tensor, tensor, result_pool(tensor));
    XTensor *ordered = tensor_contiguous(tensor);
    XTensor *result = ordered ? sparse_where(ordered, ordered, result_pool(tensor)) : NULL;
    xm_release(ordered);
    return result;
}

XTensor *xm_to_sparse(const XTensor *tensor) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    return DELIVER(COPIED(tensor_is_sparse(tensor) ? tensor_clone(tensor) : drop_zeros(tensor), tensor));
}

XTensor *xm_drop_zeros(const XTensor *tensor) {
    return LIVE(tensor) ? DELIVER(COPIED(drop_zeros(tensor), tensor)) : MISSING_RESULT();
}

/* ---- from keys and values ---- */

static XTensor *from_coo(const XTensor *keys, const XTensor *values, const XShape *shape) {
    TRY_OR_NULL(check_same_device(keys, values));
    TRY_OR_NULL(check_integers(keys, "keys"));
    if (keys->rank != 1 || !has_dims(values, 1, tensor_dims(keys))) {
        (void)fail_pair(XM_ERR_SHAPE, "the keys and the values are not vectors of one length", keys, values);
        return NULL;
    }
    return sparse_from_coo(result_pool(keys), shape, keys, values);
}

/* It has saved the keys and the result. */
static XStatus summing_backward(Node *node) {
    XTensor *sparse = sparse_with_values(node->saved[1], node->gradient, node->pool);
    XStatus status =
        gradient_give(node, 0, sparse ? sample_at_keys(sparse, node->saved[0], node->pool) : NULL);
    xm_release(sparse);
    return status;
}

XTensor *xm_from_coo(const XTensor *keys, const XTensor *values, XShape shape) {
    MAKE_DENSE(keys);
    MAKE_DENSE(values);
    if (!LIVE(keys) || !LIVE(values))
        return MISSING_RESULT();
    XTensor *result = from_coo(keys, values, &shape);
    if (result && is_recorded(values))
        result = record_entries(result, &(Operation){__func__, summing_backward, {values}, {keys, result}});
    return DELIVER(result);
}

/* ---- for tensor/, which has no kernels ---- */

static XTensor *vector_of(XMem *pool, XDType dtype, size_t count, const void *elements) {
    XTensor *vector = tensor_scratch(pool, dtype, 1, (int64_t[]){(int64_t)count});
    return vector ? tensor_if_ok(vector, tensor_write(vector, elements)) : NULL;
}

static XTensor *build(XMem *pool, XDType dtype, const XShape *shape, size_t count, const int64_t *keys,
                      const void *values) {
    XTensor *key_vector = vector_of(pool, XM_I64, count, keys);
    XTensor *value_vector = key_vector ? vector_of(pool, dtype, count, values) : NULL;
    XTensor *result = value_vector ? sparse_from_coo(pool, shape, key_vector, value_vector) : NULL;
    xm_release(value_vector);
    xm_release(key_vector);
    return result;
}

/* It runs before the constructors of a program that links the archive. */
__attribute__((constructor(101))) static void hand_down_kernels(void) {
    sparse_sorter = sparse_sorted;
    sparse_builder = build;
}
