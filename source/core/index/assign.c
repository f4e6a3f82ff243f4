/* Assignment in place: to a whole view, or at indices, where it may also add. */
#include "xmem/assign.h"

#include "core/call.h"
#include "core/check.h"
#include "core/dense.h"
#include "core/grad/rule.h"
#include "core/index.h"
#include "core/index/scatter.h"
#include "core/index/selection.h"
#include "core/map/entries.h"
#include "core/map/map.h"
#include "core/sort/sort.h"
#include "core/temporaries.h"
#include "tensor/access.h"

static const Rule ASSIGN_RULE = {"xm_assign_at", "index at place", "elements of the axis"};
static const Rule SCATTER_RULE = {"xm_scatter_add", "index at place", "elements of the axis"};

static XStatus check_operands(const XTensor *dst, const XTensor *src) {
    TRY(check_alike(dst, src));
    TRY(check_dense(dst));
    return tensor_check_writable(dst);
}

/* Makes an input one that is dense and stays as it is while dst is written. */
static XStatus set_apart(const XTensor **input, const XTensor *dst, Temporaries *made) {
    if (tensor_is_sparse(*input) || may_overlap(dst, *input))
        *input = temporaries_keep(made, scratch_dense_copy(result_pool(dst), *input));
    return *input ? XM_OK : noted_cause()->status;
}

static XStatus assign(XTensor *dst, const XTensor *src) {
    if (tensor_is_sparse(dst)) {
        TRY(check_alike(dst, src));
        return map_into(dst, &(Map){FORMULA_COPY, {src}, .dtype = dst->dtype});
    }
    TRY(check_operands(dst, src));
    if (!broadcasts_to(src, dst->rank, tensor_dims(dst)))
        return fail_pair(XM_ERR_SHAPE, "the source does not broadcast to the destination", src, dst);
    if (tensor_count(dst) == 0)
        return XM_OK;
    if (tensor_is_sparse(src) && has_dims(src, dst->rank, tensor_dims(dst)))
        return sparse_assign(dst, src);
    Temporaries made;
    made.count = 0;
    XStatus status = set_apart(&src, dst, &made);
    if (status == XM_OK)
        status = tensor_copy_within(dst, src);
    temporaries_release(&made);
    return status;
}

XStatus xm_assign(XTensor *dst, const XTensor *src) {
    return LIVE(dst) && LIVE(src) ? REPORT(RECORD_WRITE(assign(dst, src), dst, src)) : MISSING();
}

/* ---- at indices ---- */

/* Gives the call its destination and its values. */
static void begin_update(Call *call, KernelId id, const Selection *selection, const XTensor *src) {
    call_begin(call, id);
    call_operand(call, selection->tensor, id == KERNEL_ASSIGN_AT ? XM_WRITE : XM_READ_WRITE);
    Layout *from = call_operand(call, src, XM_READ);
    layout_broadcast(from, selection->shape.rank, selection->shape.dim);
    layout_reshape(from, selection->flat.rank, selection->flat.dim);
    selection_arrange(selection, call);
}

static XStatus check_table_size(const XTensor *indices) {
    if (tensor_count(indices) > INT64_MAX / 32)
        return fail(XM_ERR_NO_MEMORY, "no workspace is enough for %s", tensor_text(indices).text);
    return XM_OK;
}

static XStatus assign_selection(const Selection *selection, const XTensor *src, Temporaries *made) {
    Call call;
    begin_update(&call, KERNEL_ASSIGN_AT, selection, src);
    selection_add_indices(selection, &call);
    int64_t count = tensor_count(selection->indices);
    if (count > SHORT_INDEX_LIST && !device_is_host(tensor_device(src))) {
        TRY(check_table_size(selection->indices));
        int64_t slots = index_table_slots(count);
        XTensor *table =
            temporaries_keep(made, tensor_scratch(result_pool(selection->tensor), XM_U64, 1, &slots));
        if (!table)
            return noted_cause()->status;
        call_operand(&call, table, XM_WRITE);
    }
    return call_run_checking(&call, &ASSIGN_RULE);
}

static XStatus sort_targets(const Selection *selection, int64_t spare, SortedKeys *sorted) {
    int64_t length = tensor_dims(selection->tensor)[selection->axis];
    XMem *pool = result_pool(selection->tensor);
    XTensor *targets = keys_new(pool, tensor_count(selection->indices), length);
    if (!targets)
        return noted_cause()->status;
    Call call;
    call_begin(&call, KERNEL_FIND_TARGETS);
    call.kernel.seed = (uint64_t)length;
    call_operand(&call, targets, XM_WRITE);
    selection_add_indices(selection, &call);
    XStatus status = call_run_checking(&call, &SCATTER_RULE);
    if (status == XM_OK)
        status = keys_sort(targets, length, spare, sorted);
    xm_release(targets);
    return status;
}

static XStatus add_runs(const Selection *selection, const XTensor *src, SortedKeys *sorted) {
    Call call;
    begin_update(&call, KERNEL_SCATTER_ADD, selection, src);
    int64_t count = tensor_count(selection->indices);
    TRY(check_table_size(selection->indices));
    TRY(sort_targets(selection, chunk_count(count) * numbers_in_target(call.kernel.operand), sorted));
    if (tensor_count(selection->tensor) == 0)
        return XM_OK;
    call_operand(&call, sorted->keys, XM_READ);
    call_operand(&call, sorted->places, XM_READ_WRITE);
    return call_run(&call);
}

/* Makes src one that can be viewed in the selection's flat shape. */
static XStatus make_flat(const XTensor **src, const Selection *selection, Temporaries *made) {
    const XShape *shape = &selection->shape;
    Layout layout;
    tensor_layout(*src, &layout);
    layout_broadcast(&layout, shape->rank, shape->dim);
    if (layout_reshape(&layout, selection->flat.rank, selection->flat.dim))
        return XM_OK;
    const XTensor *dst = selection->tensor;
    XTensor *flat =
        temporaries_keep(made, tensor_scratch(result_pool(dst), dst->dtype, shape->rank, shape->dim));
    if (!flat)
        return noted_cause()->status;
    TRY(tensor_copy_within(flat, *src));
    *src = flat;
    return XM_OK;
}

static XStatus add_to_selection(const Selection *selection, const XTensor *src, Temporaries *made) {
    TRY(make_flat(&src, selection, made));
    SortedKeys sorted = {NULL};
    XStatus status = add_runs(selection, src, &sorted);
    sorted_keys_release(&sorted);
    return status;
}

static XStatus update(Selection *selection, const XTensor *src,
                      XStatus (*apply)(const Selection *, const XTensor *, Temporaries *)) {
    const XTensor *dst = selection->tensor;
    if (!broadcasts_to(src, selection->shape.rank, selection->shape.dim))
        return fail(XM_ERR_SHAPE,
                    "the source, %s, does not broadcast to the %s that the indices pick from %s",
                    tensor_text(src).text, dims_text(selection->shape.rank, selection->shape.dim).text,
                    tensor_text(dst).text);
    if (tensor_count(selection->indices) == 0)
        return XM_OK;
    Temporaries made;
    made.count = 0;
    XStatus status = set_apart(&selection->indices, dst, &made);
    if (status == XM_OK)
        status = set_apart(&src, dst, &made);
    if (status == XM_OK)
        status = apply(selection, src, &made);
    temporaries_release(&made);
    return status;
}

static XStatus assign_at(XTensor *dst, int axis, const XTensor *indices, const XTensor *src) {
    Selection selection;
    TRY(check_operands(dst, src));
    TRY(select_along(&selection, dst, axis, indices));
    if (indices->rank != 1)
        return fail(XM_ERR_SHAPE, "it takes a vector of indices, not %s", tensor_text(indices).text);
    return update(&selection, src, assign_selection);
}

XStatus xm_assign_at(XTensor *dst, int axis, const XTensor *indices, const XTensor *src) {
    MAKE_DENSE(indices);
    return LIVE(dst) && LIVE(indices) && LIVE(src)
               ? REPORT(RECORD_WRITE(assign_at(dst, axis, indices, src), dst, src))
               : MISSING();
}

static XStatus scatter_add(XTensor *dst, int axis, const XTensor *indices, const XTensor *src) {
    Selection selection;
    TRY(check_operands(dst, src));
    TRY(select_along(&selection, dst, axis, indices));
    return update(&selection, src, add_to_selection);
}

XStatus xm_scatter_add(XTensor *dst, int axis, const XTensor *indices, const XTensor *src) {
    MAKE_DENSE(indices);
    return LIVE(dst) && LIVE(indices) && LIVE(src)
               ? REPORT(RECORD_WRITE(scatter_add(dst, axis, indices, src), dst, src))
               : MISSING();
}
