/* xm_sort and its kin, which pick elements by their order. */
#include <inttypes.h>

#include "core/check.h"
#include "core/dense.h"
#include "core/index/take_along.h"
#include "core/sort/sort.h"
#include "tensor/scalar.h"
#include "xmem/sort.h"

/* Checks the arguments, and plans to sort the whole axis. */
static XStatus begin(Sort *sort, const XTensor *x, int axis, XOrder order) {
    if (x->dtype != XM_BOOL && !scalar_is_integer(x->dtype) && !scalar_is_float(x->dtype))
        return fail(XM_ERR_UNSUPPORTED, "it takes real numbers without lanes, not %s", tensor_text(x).text);
    TRY(axis_resolve(x->rank, &axis));
    if (order != XM_RISING && order != XM_FALLING)
        return fail(XM_ERR_ARGUMENT, "the order is %d, and must be XM_RISING or XM_FALLING", (int)order);
    *sort = (Sort){.axis = axis, .k = tensor_dims(x)[axis], .order = order, .key_bits = 8 * x->element_bytes};
    return XM_OK;
}

/* A tape needs the places of the values, whether they were asked for or not. */
static XStatus run_recorded(const char *call, Sort *sort, const XTensor *x) {
    if (!sort->wanted[SORTED_VALUES] || !is_recorded(x))
        return sort_run(sort, x);
    bool asked = sort->wanted[SORTED_PLACES];
    sort->wanted[SORTED_PLACES] = true;
    TRY(sort_run(sort, x));
    XTensor *places = sort->result[SORTED_PLACES];
    tape_record(sort->result[SORTED_VALUES],
                &(Operation){call, take_along_backward, {x}, {places}, .whole = {sort->axis}});
    if (!asked)
        xm_release(places);
    return XM_OK;
}

static XTensor *sort_whole(const XTensor *x, int axis, XOrder order, int which) {
    Sort sort;
    TRY_OR_NULL(begin(&sort, x, axis, order));
    sort.wanted[which] = true;
    TRY_OR_NULL(run_recorded("xm_sort", &sort, x));
    return sort.result[which];
}

XTensor *xm_sort(const XTensor *x, int axis, XOrder order) {
    MAKE_DENSE(x);
    return LIVE(x) ? DELIVER(sort_whole(x, axis, order, SORTED_VALUES)) : MISSING_RESULT();
}

XTensor *xm_argsort(const XTensor *x, int axis, XOrder order) {
    MAKE_DENSE(x);
    return LIVE(x) ? DELIVER(sort_whole(x, axis, order, SORTED_PLACES)) : MISSING_RESULT();
}

static XStatus check_k(const XTensor *x, int axis, int64_t k) {
    if (k < 0 || k > tensor_dims(x)[axis])
        return fail(XM_ERR_ARGUMENT, "%" PRId64 " elements cannot be taken from axis %d of %s", k, axis,
                    tensor_text(x).text);
    return XM_OK;
}

static XTensor *top_k(const XTensor *x, int axis, int64_t k, XOrder order, XTensor **indices) {
    Sort sort;
    TRY_OR_NULL(begin(&sort, x, axis, order));
    TRY_OR_NULL(check_k(x, sort.axis, k));
    sort.k = k;
    sort.nan_first = order == XM_FALLING;
    sort.wanted[SORTED_VALUES] = true;
    sort.wanted[SORTED_PLACES] = indices != NULL;
    TRY_OR_NULL(run_recorded("xm_top_k", &sort, x));
    if (indices)
        *indices = sort.result[SORTED_PLACES];
    return sort.result[SORTED_VALUES];
}

XTensor *xm_top_k(const XTensor *x, int axis, int64_t k, XOrder order, XTensor **indices) {
    MAKE_DENSE(x);
    clear_output(indices);
    XTensor *values = LIVE(x) ? DELIVER(top_k(x, axis, k, order, indices)) : MISSING_RESULT();
    if (values && indices)
        DELIVER(*indices);
    return values;
}
