/* Dropout, whose gradient drops the same elements again. */
#include "core/call.h"
#include "core/check.h"
#include "core/grad/rule.h"
#include "core/map/random.h"
#include "tensor/access.h"
#include "xmem/random.h"

static XStatus drop_into(XTensor *result, const XTensor *x, double rate, uint64_t seed) {
    if (tensor_count(x) == 0)
        return XM_OK;
    if (!x->row_major) {
        TRY(tensor_copy_within(result, x));
        x = result;
    }
    Call call;
    call_begin(&call, KERNEL_DROPOUT);
    call.kernel.seed = seed;
    call.kernel.parameter[DROPOUT_THRESHOLD] = fmin(rint(rate * 0x1p32), UINT32_MAX);
    call.kernel.parameter[DROPOUT_SCALE] = 1 / (1 - rate);
    call_vector(&call, result, XM_WRITE, tensor_count(x));
    call_vector(&call, x, XM_READ, tensor_count(x));
    return call_run(&call);
}

static XStatus check_dropout(const XTensor *x, double rate) {
    TRY(check_dense(x));
    TRY(check_floats(x));
    return rate >= 0 && rate <= 1 ? XM_OK
                                  : fail(XM_ERR_ARGUMENT, "the rate is %g; it must lie in [0, 1]", rate);
}

static XTensor *dropout(const XTensor *x, double rate, uint64_t seed) {
    TRY_OR_NULL(check_dropout(x, rate));
    if (rate == 1)
        return tensor_zeros(result_pool(x), x->dtype, x->rank, tensor_dims(x));
    XTensor *result = tensor_new(result_pool(x), x->dtype, x->rank, tensor_dims(x));
    return result ? tensor_if_ok(result, drop_into(result, x, rate, seed)) : NULL;
}

/* Its number is the rate, and its whole number the seed. */
static XStatus dropout_backward(Node *node) {
    return gradient_give(node, 0, dropout(node->gradient, node->number[0], (uint64_t)node->whole[0]));
}

XTensor *xm_dropout(const XTensor *x, double rate, uint64_t seed) {
    if (!LIVE(x))
        return MISSING_RESULT();
    return DELIVER(
        RECORD(dropout(x, rate, seed), dropout_backward, {x}, .number = {rate}, .whole = {(int64_t)seed}));
}
