/* Picking elements by their indices along an axis. */
#include "core/index/gather.h"
#include "core/dense.h"

#include "core/check.h"
#include "core/grad/rule.h"
#include "core/index/selection.h"
#include "core/index/sparse_rows.h"
#include "tensor/excerpt.h"
#include "xmem.h"

static const Rule GATHER_RULE = {"xm_gather", "index at place", "elements of the axis"};

enum { RESULT, TABLE, INDICES, OPERANDS };

/* ---- from a table that stays spilled ---- */

/* Only the elements that are picked cross the bus. */
static XStatus gather_in_place(Call *call, XStream *stream) {
    Use held[] = {call->use[RESULT], call->use[INDICES]};
    TRY(uses_acquire(held, 2, stream));
    Reach table;
    XStatus status = reach_acquire(&table, call->use[TABLE].tensor, tensor_bytes(held->tensor), stream);
    if (status == XM_OK) {
        call->kernel.rule = &GATHER_RULE;
        call->kernel.operand[RESULT].data = held[0].data;
        call->kernel.operand[TABLE].data = table.use.data;
        call->kernel.operand[INDICES].data = held[1].data;
        for (int i = 0; i < OPERANDS; i++)
            call->kernel.operand[i].keys = NULL;
        status = kernel_launch(stream, &call->kernel);
        reach_release(&table, stream);
    }
    uses_release(held, 2, stream);
    return status;
}

static XStatus gather_from_part(const void *whole, XTensor *const *part, int64_t start) {
    Call call = *(const Call *)whole;
    call.use[TABLE].tensor = *part;
    call.kernel.parameter[PART_START] = (double)start;
    call.kernel.parameter[PART_BYTES] = (double)tensor_bytes(*part);
    return call_run_checking(&call, &GATHER_RULE);
}

/* The host cannot see the indices without waiting, so all of the table passes by. */
static XStatus gather_in_parts(const Call *call, XMem *pool, XStream *stream) {
    Stage stage = {0};
    TRY(stage_begin(&stage, pool));
    Use held[] = {call->use[RESULT], {stage.room, XM_READ_WRITE}, call->use[INDICES]};
    XStatus status = uses_acquire(held, 3, stream);
    if (status == XM_OK) {
        status = excerpts_scan(call->use[TABLE].tensor, &stage, gather_from_part, call);
        uses_release(held, 3, stream);
    }
    stage_end(&stage);
    return status;
}

/* To read in place pays for a table that would crowd its pool, and for a few rows of a sizable one. That
 * holds even while it is present, or else a loop would learn to bring it back for each pass. */
static XStatus gather_from_spilling(Call *call, XMem *pool) {
    enum { SIZABLE = 32, FEW = 64 }; /* as fractions of the limit, and of the table */
    const Device *device = pool_device(pool);
    XStream *stream = stream_current(device);
    if (stream)
        TRY(stream_check_ready(stream));
    Demand table = uses_demand(pool, &call->use[TABLE], 1);
    size_t picked = tensor_bytes(call->use[RESULT].tensor);
    bool fits = uses_fit(pool, call->use, OPERANDS, 0);
    bool crowds = table.bytes > max_size(pool->traits.limit / 2, stage_bytes(pool));
    bool is_sparing = table.bytes >= pool->traits.limit / SIZABLE && picked <= table.bytes / FEW;
    if ((!fits || crowds || is_sparing) && tiers_are_in_reach(pool) &&
        (device_is_host(device) || (call->kernel.errors = deferred_error_record(device))))
        return gather_in_place(call, stream);
    return !fits || (crowds && table.any_away) ? gather_in_parts(call, pool, stream)
                                               : call_run_checking(call, &GATHER_RULE);
}

/* ---- the call ---- */

static XStatus gather_into(XTensor *result, const Selection *selection) {
    if (tensor_count(selection->indices) == 0)
        return XM_OK;
    Call call;
    call_begin(&call, KERNEL_GATHER);
    layout_row_major(call_operand(&call, result, XM_WRITE), selection->flat.rank, selection->flat.dim);
    call_operand(&call, selection->tensor, XM_READ);
    selection_arrange(selection, &call);
    selection_add_indices(selection, &call);
    XMem *pool = tensor_place(selection->tensor);
    return pool->spill && tensor_count(selection->tensor) > 0 ? gather_from_spilling(&call, pool)
                                                              : call_run_checking(&call, &GATHER_RULE);
}

static XTensor *gather(const XTensor *x, int axis, const XTensor *indices) {
    Selection selection;
    TRY_OR_NULL(select_along(&selection, x, axis, indices));
    if (tensor_is_sparse(x))
        return gather_sparse(&selection, &GATHER_RULE);
    XTensor *result = tensor_new(result_pool(x), x->dtype, selection.shape.rank, selection.shape.dim);
    return result ? tensor_if_ok(result, gather_into(result, &selection)) : NULL;
}

/* It has saved the indices, and its whole number is the axis. */
static XStatus gather_backward(Node *node) {
    if (wants_sparse_gradient(node, 0)) {
        XShape shape = input_shape(node, 0);
        return gradient_give(node, 0,
                             scatter_to_sparse(&shape, (int)node->whole[0], node->saved[0], node->gradient));
    }
    bool fresh = false;
    XTensor *sum = gradient_accumulator(node, 0, &fresh);
    if (!sum)
        return noted_cause()->status;
    if (fresh)
        TRY(xm_fill(sum, 0));
    const XTensor *terms =
        sum->dtype == node->gradient->dtype ? node->gradient : xm_cast(node->gradient, sum->dtype);
    return xm_scatter_add(sum, (int)node->whole[0], node->saved[0], terms);
}

XTensor *xm_gather(const XTensor *x, int axis, const XTensor *indices) {
    MAKE_DENSE(indices);
    if (!LIVE(x) || !LIVE(indices))
        return MISSING_RESULT();
    return DELIVER(RECORD(gather(x, axis, indices), gather_backward, {x}, {indices}, .whole = {axis}));
}
