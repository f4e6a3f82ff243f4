#include "core/network/scaled.h"

#include <float.h>
#include <math.h>

#include "base/error.h"
#include "core/map/map.h"
#include "xmem.h"

/* A double holds a factor with this exponent, and three of those take any number out of its range. */
static const double WIDEST_EXPONENT = 1000;

XStatus scale_by_power(XTensor *tensor, double exponent) {
    for (int i = 0; tensor && exponent != 0 && i < 3; i++) {
        double part = fmax(-WIDEST_EXPONENT, fmin(exponent, WIDEST_EXPONENT));
        TRY(map_into(tensor, &(Map){FORMULA_SCALE, {tensor}, {exp2(part)}}));
        exponent -= part;
    }
    return XM_OK;
}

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

/* The addend may repeat its elements, so it is a copy that takes too great a factor. */
XStatus scaled_add_to(XTensor *sum, Scaled addend) {
    if (addend.tensor && addend.exponent > WIDEST_EXPONENT) {
        XTensor *copy = xm_scale(addend.tensor, exp2(WIDEST_EXPONENT));
        xm_release(addend.tensor);
        addend = (Scaled){copy ? tensor_if_ok(copy, scale_by_power(copy, addend.exponent - WIDEST_EXPONENT))
                               : NULL};
    }
    XStatus status = addend.tensor ? xm_add_scaled_into(sum, sum, addend.tensor, exp2(addend.exponent))
                                   : noted_cause()->status;
    xm_release(addend.tensor);
    return status;
}
