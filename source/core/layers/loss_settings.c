#include "core/layers/loss_settings.h"

#include "tensor/scope.h"
#include "xmem.h"

static bool can_hold(XDType integer, int64_t value) {
    Number stored = {0};
    store_u64(integer, &stored, 0, (uint64_t)value);
    return load_u64(integer, &stored, 0) == (uint64_t)value &&
           (value >= 0 || scalar_is_signed_integer(integer));
}

XStatus loss_resolve(XLoss *settings, const XTensor *labels) {
    if (!(settings->smoothing >= 0 && settings->smoothing <= 1))
        return fail(XM_ERR_ARGUMENT, "the smoothing is %g, and must be from 0 to 1", settings->smoothing);
    settings->skips &= can_hold(labels->dtype, settings->skipped);
    return XM_OK;
}

/* A double does not hold every label, so the last bits of a vast one come apart. */
XTensor *kept_rows(const XTensor *labels, XLoss settings) {
    int64_t last_bits = settings.skipped % (INT64_C(1) << 32);
    XTensor *skipped = xm_scalar_like(labels, (double)last_bits);
    if (last_bits != settings.skipped)
        skipped = xm_affine(skipped, 1, (double)(settings.skipped - last_bits));
    return xm_not_equal(labels, skipped);
}

static XTensor *mean_loss(const XTensor *losses, const XTensor *labels, XLoss settings) {
    if (!settings.skips)
        return tensor_count(losses) > 0 ? xm_mean(losses, XM_ALL_AXES) : xm_sum(losses, XM_ALL_AXES);
    XTensor *count = xm_clip(xm_sum(kept_rows(labels, settings), XM_ALL_AXES), 1, INFINITY);
    return xm_divide(xm_sum(losses, XM_ALL_AXES), xm_cast(count, losses->dtype));
}

XTensor *loss_finish(XTensor *losses, const XTensor *labels, XLoss settings) {
    if (!losses || !settings.mean)
        return losses;
    XScope scope = scope_begin_private();
    XTensor *mean = xm_detach(mean_loss(losses, labels, settings));
    xm_scope_end(scope);
    xm_release(losses);
    return mean;
}
