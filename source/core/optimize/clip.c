/* Clipping a list to a global norm. The factor stays on the device, so nothing waits for it. */
#include "core/check.h"
#include "core/grad/rule.h"
#include "core/optimize/lists.h"
#include "flush/flush.h"
#include "tensor/element.h"
#include "xmem/optimize.h"

static XStatus check_clip(XTensor *const *gradients, size_t count, double most) {
    if (!(most >= 0))
        return fail(XM_ERR_ARGUMENT, "the norm is to be at most %g, which must be at least 0", most);
    for (size_t i = 0; i < count; i++) {
        TRY(check_floats(gradients[i]));
        TRY(tensor_check_writable(gradients[i]));
        if (tensor_device(gradients[i]) != tensor_device(gradients[0]))
            return fail(XM_ERR_ARGUMENT, "the devices differ: gradients[0] is %s and gradients[%zu] is %s",
                        tensor_text(gradients[0]).text, i, tensor_text(gradients[i]).text);
    }
    return XM_OK;
}

static XStatus total_norm(XTensor *norm, XTensor *sums, double most) {
    Call call;
    call_begin(&call, KERNEL_TOTAL_NORM);
    call.kernel.parameter[0] = most;
    call_operand(&call, norm, XM_WRITE);
    call_operand(&call, sums, XM_READ_WRITE);
    return call_run(&call);
}

static XStatus measure(XTensor *norm, XTensor *sums, XTensor *const *gradients, size_t count, double most) {
    TRY(lists_run(&(Lists){KERNEL_SUM_SQUARES, 1, count, {gradients}, .sums = sums}, 0, count));
    return total_norm(norm, sums, most);
}

static XStatus measure_and_scale(XTensor *norm, XTensor *sums, XTensor *const *gradients, size_t count,
                                 double most) {
    if (most == INFINITY)
        return measure(norm, sums, gradients, count, most);
    Lists scaling = {KERNEL_RESCALE, 1, count, {gradients}, .sums = sums};
    Reservation reservation;
    TRY(lists_reserve(&scaling, &reservation));
    XStatus status = measure(norm, sums, gradients, count, most);
    if (status == XM_OK)
        status = lists_run(&scaling, 0, count);
    reservation_end(&reservation);
    return status;
}

static XTensor *clip_norm(XTensor *const *gradients, size_t count, double most) {
    TRY_OR_NULL(check_clip(gradients, count, most));
    XDType dtype = XM_F32;
    int64_t length = FIRST_SUM;
    for (size_t i = 0; i < count; i++) {
        dtype = dtype_scalar(gradients[i]->dtype) == XM_F64 ? XM_F64 : dtype;
        length += tiles_of(gradients[i]);
    }
    XMem *pool = count > 0 ? result_pool(gradients[0]) : pool_default(device_host());
    XTensor *norm = pool ? tensor_new(pool, dtype, 0, NULL) : NULL;
    XTensor *sums = norm ? tensor_scratch(pool, XM_F64, 1, &length) : NULL;
    XStatus status = sums ? measure_and_scale(norm, sums, gradients, count, most) : noted_cause()->status;
    xm_release(sums);
    return tensor_if_ok(norm, status);
}

XTensor *xm_clip_norm(XTensor *const *gradients, size_t count, double most) {
    TRY_OR_NULL(CHECK_LIST(gradients, count));
    XTensor *norm = RECORD(clip_norm(gradients, count, most), NULL, .list = gradients, .count = count);
    for (size_t i = 0; norm && most < INFINITY && i < count; i++)
        (void)RECORD_WRITE(XM_OK, gradients[i], norm);
    return DELIVER(norm);
}
