#include "core/network/scaled.h"

#include <float.h>
#include <math.h>

#include "base/error.h"
#include "xmem.h"

void scaled_release(Scaled *scaled) {
    xm_release(scaled->tensor);
    *scaled = (Scaled){0};
}

XStatus scaled_normalize(Scaled *scaled) {
    XTensor *norm = xm_norm(scaled->tensor, XM_ALL_AXES, XM_NORM_MAX);
    XTensor *wide = xm_cast(norm, XM_F64);
    double largest = 0;
    XStatus status = wide ? xm_read(wide, &largest, sizeof largest) : noted_cause()->status;
    xm_release(wide);
    xm_release(norm);
    if (status != XM_OK || !isfinite(largest))
        return status;
    double stripped = logb(fmax(largest, DBL_MIN));
    scaled->exponent += largest > 0 ? stripped : -(double)INFINITY;
    return largest > 0 ? xm_scale_into(scaled->tensor, scaled->tensor, exp2(-stripped)) : XM_OK;
}

XStatus scaled_add(Scaled *sum, Scaled addend) {
    if (addend.exponent >= sum->exponent) {
        Scaled smaller = *sum;
        *sum = addend;
        addend = smaller;
    }
    addend.exponent = addend.exponent == sum->exponent ? 0 : addend.exponent - sum->exponent;
    return scaled_add_to(sum->tensor, addend);
}

XStatus scaled_add_to(XTensor *sum, Scaled addend) {
    XStatus status = addend.tensor ? xm_add_scaled_into(sum, sum, addend.tensor, exp2(addend.exponent))
                                   : noted_cause()->status;
    xm_release(addend.tensor);
    return status;
}
