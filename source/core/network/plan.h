/* A plan: a network, its path and slices, and the routine that contracts it. */
#ifndef XMEM_CORE_NETWORK_PLAN_H
#define XMEM_CORE_NETWORK_PLAN_H

#include "core/network/routine.h"

struct XEinsumPlan {
    Network network;
    XEinsumStep *steps;
    int64_t *parts; /* of each label */
    XSlicedLabel *sliced;
    XEinsumInfo info;
    size_t budget;

    /* It is for operands with these strides, one for each axis, on this device. That is NULL if there is no
     * routine, since the network is empty or too large. */
    Routine routine;
    int64_t *strides;
    const Device *device;
};

/* For a plan that has its network and is otherwise zero: finds the path and slices that fit the memory, and
 * fills in the rest. */
XStatus plan_fit(XEinsumPlan *plan, XTensor *const *operands, const XEinsumOptions *options);

/* Runs the slices as operations that the tape records. The result belongs to the thread's scope, as does much
 * else.
 */
XTensor *plan_record(const Tree *tree, XTensor *const *operands, const SliceRange *range);

#endif
