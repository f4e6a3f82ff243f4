/* A plan: a network, its path and slices, and the routine that contracts it. */
#ifndef XMEM_CORE_NETWORK_FIT_H
#define XMEM_CORE_NETWORK_FIT_H

#include "core/network/routine.h"

struct XEinsumPlan {
    bool runs_once;
    Network network;
    XEinsumStep *steps;
    int64_t *parts; /* of each label */
    XSlicedLabel *sliced;
    XEinsumInfo info;
    Scheme scheme; /* of the above */

    /* It is for operands with these strides, one for each axis, on this device. That is NULL if there is no
     * routine, since the network is empty or too large. */
    Routine routine;
    int64_t *strides;
    const Device *device;
};

/* For a plan that has its first two fields and is otherwise zero: finds the path and slices that fit the
 * memory, and fills in the rest. */
XStatus plan_fit(XEinsumPlan *plan, XTensor *const *operands, const XEinsumOptions *options);

#endif
