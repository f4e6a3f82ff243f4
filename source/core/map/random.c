/* Seeded random fills. */
#include "core/map/random.h"
#include "core/call.h"
#include "core/check.h"
#include "tensor/element.h"
#include "xmem/random.h"

static XStatus check_fillable(const XTensor *tensor) {
    TRY(check_dense(tensor));
    TRY(check_floats(tensor));
    return tensor_check_writable(tensor);
}

static XStatus fill(Call *call, XTensor *tensor, uint64_t seed) {
    if (tensor_count(tensor) == 0)
        return XM_OK;
    call->kernel.seed = seed;
    call_operand(call, tensor, XM_WRITE);
    TRY(call_flatten(call));
    return call_run(call);
}

/* A value that the scalar type rounds to its greatest one below `high`; `low` if there is none between them.
 */
static double most_below(XDType scalar, double low, double high) {
    double gap = high - nextafter(high, -INFINITY);
    while (high - gap > low && !(scalar_round(scalar, high - gap) < high))
        gap *= 2;
    return fmax(high - gap, low);
}

static XStatus fill_uniform(XTensor *tensor, double low, double high, uint64_t seed) {
    TRY(check_fillable(tensor));
    if (!isfinite(high - low) || low > high)
        return fail(XM_ERR_ARGUMENT, "[%g, %g) is not a finite range", low, high);
    Call call;
    call_begin(&call, KERNEL_UNIFORM);
    call.kernel.parameter[RANDOM_ORIGIN] = low;
    call.kernel.parameter[RANDOM_SCALE] = high - low;
    call.kernel.parameter[RANDOM_MOST] = most_below(dtype_scalar(tensor->dtype), low, high);
    return fill(&call, tensor, seed);
}

static XStatus fill_normal(XTensor *tensor, double mean, double deviation, uint64_t seed) {
    TRY(check_fillable(tensor));
    if (!isfinite(mean) || !isfinite(deviation) || deviation < 0)
        return fail(XM_ERR_ARGUMENT, "no normal distribution has mean %g and deviation %g", mean, deviation);
    Call call;
    call_begin(&call, KERNEL_NORMAL);
    call.kernel.parameter[RANDOM_ORIGIN] = mean;
    call.kernel.parameter[RANDOM_SCALE] = deviation;
    return fill(&call, tensor, seed);
}

XStatus xm_fill_uniform(XTensor *tensor, double low, double high, uint64_t seed) {
    return LIVE(tensor) ? REPORT(fill_uniform(tensor, low, high, seed)) : MISSING();
}

XStatus xm_fill_normal(XTensor *tensor, double mean, double deviation, uint64_t seed) {
    return LIVE(tensor) ? REPORT(fill_normal(tensor, mean, deviation, seed)) : MISSING();
}
