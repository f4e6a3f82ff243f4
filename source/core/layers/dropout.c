/* Dropout, whose gradient drops the same elements again. */
#include "core/call.h"
#include "core/check.h"
#include "core/grad/entries.h"
#include "core/map/random.h"
#include "core/sparse/values.h"
#include "tensor/access.h"
#include "xmem/random.h"

static void begin_dropout(Call *call, KernelId id, double rate, uint64_t seed) {
    call_begin(call, id);
    call->kernel.seed = seed;
    call->kernel.parameter[DROPOUT_THRESHOLD] = fmin(rint(rate * 0x1p32), UINT32_MAX);
    call->kernel.parameter[DROPOUT_SCALE] = 1 / (1 - rate);
}

static XTensor *drop_entries(const XTensor *x, double rate, uint64_t seed) {
    if (rate == 1 || x->storage->entries == 0)
        return tensor_new_sparse(result_pool(x), x->dtype, x->rank, tensor_dims(x), 0);
    XTensor *ordered = tensor_contiguous(x);
    XTensor *result = ordered ? sparse_like(ordered, x->dtype, result_pool(x)) : NULL;
    if (result) {
        Call call;
        begin_dropout(&call, KERNEL_DROP_ENTRIES, rate, seed);
        call_operand(&call, result, XM_READ_WRITE);
        call_operand(&call, ordered, XM_READ);
        result = tensor_if_ok(result, call_run(&call));
    }
    xm_release(ordered);
    return result;
}

static XStatus drop_into(XTensor *result, const XTensor *x, double rate, uint64_t seed) {
    if (tensor_count(x) == 0)
        return XM_OK;
    if (!x->row_major) {
        TRY(tensor_copy_within(result, x));
        x = result;
    }
    Call call;
    begin_dropout(&call, KERNEL_DROPOUT, rate, seed);
    call_vector(&call, result, XM_WRITE, tensor_count(x));
    call_vector(&call, x, XM_READ, tensor_count(x));
    return call_run(&call);
}

static XStatus check_dropout(const XTensor *x, double rate) {
    TRY(check_floats(x));
    return rate >= 0 && rate <= 1 ? XM_OK
                                  : fail(XM_ERR_ARGUMENT, "the rate is %g; it must lie in [0, 1]", rate);
}

static XTensor *dropout(const XTensor *x, double rate, uint64_t seed) {
    TRY_OR_NULL(check_dropout(x, rate));
    if (tensor_is_sparse(x))
        return drop_entries(x, rate, seed);
    if (rate == 1)
        return tensor_zeros(result_pool(x), x->dtype, x->rank, tensor_dims(x));
    XTensor *result = tensor_new(result_pool(x), x->dtype, x->rank, tensor_dims(x));
    return result ? tensor_if_ok(result, drop_into(result, x, rate, seed)) : NULL;
}

/* Its number is the rate, and its whole number the seed. If it has saved the result, the gradient is that of
 * the entries. */
static XStatus dropout_backward(Node *node) {
    XTensor *sparse = NULL;
    if (node->saved[0] && !(sparse = sparse_with_values(node->saved[0], node->gradient, node->pool)))
        return noted_cause()->status;
    XTensor *gradient = dropout(sparse ? sparse : node->gradient, node->number[0], (uint64_t)node->whole[0]);
    xm_release(sparse);
    return gradient_give(node, 0, gradient);
}

static XTensor *record_dropout(XTensor *result, const XTensor *x, double rate, uint64_t seed) {
    Operation operation = {"xm_dropout", dropout_backward, {x}, .number = {rate}, .whole = {(int64_t)seed}};
    if (!result || !is_made_by(x, entries_backward))
        return tape_record(result, &operation);
    operation.saved[0] = result;
    return record_entries(result, &operation);
}

XTensor *xm_dropout(const XTensor *x, double rate, uint64_t seed) {
    if (!LIVE(x))
        return MISSING_RESULT();
    XTensor *result = dropout(x, rate, seed);
    return DELIVER(tape_is_open() ? record_dropout(result, x, rate, seed) : result);
}
