/* Sorting and top-k. The kernel takes contiguous rows, so any other axis is first copied into that form. */
#include "core/sort/sort.h"
#include "core/grad/rules.h"

#include <inttypes.h>

#include "core/call.h"
#include "core/check.h"
#include "core/sort/sorting.h"
#include "tensor/access.h"
#include "xmem/sort.h"

enum { VALUES, PLACES, RESULTS };

typedef struct {
    XMem *pool;
    int axis;
    int64_t k;
    XOrder order;
    bool nan_first;
    unsigned key_bits; /* that may differ */
    bool wanted[RESULTS];
    XTensor *result[RESULTS];
} Sort;

/* For row-major tensors, whose last axis is sorted. */
static XStatus sort_rows(const Sort *sort, XTensor *const *results, const XTensor *rows) {
    int64_t length = tensor_dims(rows)[rows->rank - 1];
    SortPlan plan = sort_plan(rows->dtype, tensor_count(rows) / length, length, sort->k);
    Call call;
    call_begin(&call, KERNEL_SORT);
    double *parameter = call.kernel.parameter;
    parameter[SORT_FALLS] = sort->order == XM_FALLING;
    parameter[SORT_NAN_FIRST] = sort->nan_first;
    parameter[SORT_KEY_BITS] = sort->key_bits;
    parameter[SORT_WANTS_VALUES] = sort->wanted[VALUES];
    parameter[SORT_WANTS_PLACES] = sort->wanted[PLACES];
    for (int i = 0; i < RESULTS; i++)
        if (sort->wanted[i])
            layout_row_major(call_operand(&call, results[i], XM_WRITE), 2, (int64_t[]){plan.rows, plan.k});
    layout_row_major(call_operand(&call, rows, XM_READ), 2, (int64_t[]){plan.rows, length});

    int64_t units = sort_workspace(&plan);
    if (units == 0)
        return call_run(&call);
    XTensor *workspace = tensor_scratch(sort->pool, XM_VEC(XM_U64, 2), 1, &units);
    if (!workspace)
        return noted_cause()->status;
    call_operand(&call, workspace, XM_WRITE);
    XStatus status = call_run(&call);
    xm_release(workspace);
    return status;
}

/* A tensor with the sorted axis last: a view of it, and row-major workspace if that view is not row-major. */
typedef struct {
    XTensor *view, *packed;
} Turned;

static XStatus turn(const Sort *sort, const XTensor *tensor, Turned *turned) {
    Layout layout;
    tensor_layout(tensor, &layout);
    layout_move_last(&layout, sort->axis);
    turned->view = tensor_view(tensor, &layout);
    if (turned->view && !tensor_is_row_major(turned->view))
        turned->packed = tensor_scratch(sort->pool, tensor->dtype, layout.rank, layout.dim);
    return turned->packed || (turned->view && tensor_is_row_major(turned->view)) ? XM_OK
                                                                                 : noted_cause()->status;
}

static XTensor *rows_of(const Turned *turned) {
    return turned->packed ? turned->packed : turned->view;
}

static XStatus sort_turned(const Sort *sort, const XTensor *x, Turned *source, Turned *results) {
    TRY(turn(sort, x, source));
    if (source->packed)
        TRY(tensor_copy_within(source->packed, source->view));
    for (int i = 0; i < RESULTS; i++)
        if (sort->wanted[i])
            TRY(turn(sort, sort->result[i], &results[i]));
    TRY(sort_rows(sort, (XTensor *[]){rows_of(&results[VALUES]), rows_of(&results[PLACES])},
                  rows_of(source)));
    for (int i = 0; i < RESULTS; i++)
        if (results[i].packed)
            TRY(tensor_copy_within(results[i].view, results[i].packed));
    return XM_OK;
}

static XStatus fill_results(Sort *sort, const XTensor *x) {
    XShape shape = xm_shape(x);
    shape.dim[sort->axis] = sort->k;
    for (int i = 0; i < RESULTS; i++) {
        if (!sort->wanted[i])
            continue;
        sort->result[i] = tensor_new(sort->pool, i == VALUES ? x->dtype : XM_I64, shape.rank, shape.dim);
        if (!sort->result[i])
            return noted_cause()->status;
    }
    if (dims_count(shape.rank, shape.dim) == 0)
        return XM_OK;
    if (tensor_is_row_major(x) && sort->axis == x->rank - 1)
        return sort_rows(sort, sort->result, x);
    Turned turned[RESULTS + 1] = {{NULL}};
    XStatus status = sort_turned(sort, x, &turned[RESULTS], turned);
    for (size_t i = 0; i < COUNT_OF(turned); i++) {
        xm_release(turned[i].view);
        xm_release(turned[i].packed);
    }
    return status;
}

/* After a failure the results are NULL. */
static XStatus run(Sort *sort, const XTensor *x) {
    sort->pool = result_pool(x);
    XStatus status = fill_results(sort, x);
    for (int i = 0; i < RESULTS; i++)
        sort->result[i] = tensor_if_ok(sort->result[i], status);
    return status;
}

/* ---- for other operations ---- */

XTensor *keys_new(XMem *pool, int64_t count, int64_t greatest) {
    return tensor_scratch(pool, greatest > UINT32_MAX ? XM_U64 : XM_U32, 1, &count);
}

XStatus keys_sort(const XTensor *keys, int64_t greatest, int64_t spare, SortedKeys *sorted) {
    Sort sort = {.pool = result_pool(keys),
                 .k = tensor_count(keys),
                 .key_bits = floor_log2((size_t)greatest | 1) + 1,
                 .wanted = {true, true}};
    sorted->keys = keys_new(sort.pool, sort.k, greatest);
    sorted->places = sorted->keys ? tensor_scratch(sort.pool, XM_I64, 1, (int64_t[]){sort.k + spare}) : NULL;
    return sorted->places ? sort_rows(&sort, (XTensor *[]){sorted->keys, sorted->places}, keys)
                          : noted_cause()->status;
}

void sorted_keys_release(SortedKeys *sorted) {
    xm_release(sorted->keys);
    xm_release(sorted->places);
}

/* ---- the calls ---- */

/* Checks the arguments, and plans to sort the whole axis. */
static XStatus begin(Sort *sort, const XTensor *x, int axis, XOrder order) {
    TRY(check_dense(x));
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
    if (!sort->wanted[VALUES] || !is_recorded(x))
        return run(sort, x);
    bool asked = sort->wanted[PLACES];
    sort->wanted[PLACES] = true;
    TRY(run(sort, x));
    XTensor *places = sort->result[PLACES];
    tape_record(sort->result[VALUES],
                &(Operation){call, sort_backward, {x}, {places}, .whole = {sort->axis}});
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
    return LIVE(x) ? DELIVER(sort_whole(x, axis, order, VALUES)) : MISSING_RESULT();
}

XTensor *xm_argsort(const XTensor *x, int axis, XOrder order) {
    return LIVE(x) ? DELIVER(sort_whole(x, axis, order, PLACES)) : MISSING_RESULT();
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
    sort.wanted[VALUES] = true;
    sort.wanted[PLACES] = indices != NULL;
    TRY_OR_NULL(run_recorded("xm_top_k", &sort, x));
    if (indices)
        *indices = sort.result[PLACES];
    return sort.result[VALUES];
}

XTensor *xm_top_k(const XTensor *x, int axis, int64_t k, XOrder order, XTensor **indices) {
    clear_output(indices);
    XTensor *values = LIVE(x) ? DELIVER(top_k(x, axis, k, order, indices)) : MISSING_RESULT();
    if (values && indices)
        DELIVER(*indices);
    return values;
}
