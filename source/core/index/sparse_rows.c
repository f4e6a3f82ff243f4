#include "core/index/sparse_rows.h"

#include "core/math/pairs.h"
#include "core/sort/sort.h"
#include "core/sparse/arrange.h"
#include "core/sparse/values.h"
#include "core/temporaries.h"
#include "tensor/access.h"
#include "xmem.h"

/* ---- gathering, with the axis as the rows of a matrix ---- */

static XTensor *find_targets(const Selection *selection, const Rule *rule, Temporaries *made) {
    int64_t length = tensor_dims(selection->tensor)[selection->axis];
    XTensor *targets = temporaries_keep(
        made, keys_new(result_pool(selection->tensor), tensor_count(selection->indices), length));
    if (!targets)
        return NULL;
    Call call;
    call_begin(&call, KERNEL_FIND_TARGETS);
    call.kernel.seed = (uint64_t)length;
    call_operand(&call, targets, XM_WRITE);
    selection_add_indices(selection, &call);
    return call_run_checking(&call, rule) == XM_OK ? targets : NULL;
}

static XTensor *gather_rows(const Selection *selection, const Rule *rule, Temporaries *made) {
    const XTensor *x = selection->tensor;
    int axis = selection->axis;
    XMem *pool = result_pool(x);
    const XTensor *targets = find_targets(selection, rule, made);
    Layout layout;
    tensor_layout(x, &layout);
    for (int place = axis; place > 0; place--)
        layout_swap_axes(&layout, place - 1, place);
    const XTensor *ordered = targets ? temporaries_keep(made, sparse_laid_out(x, &layout, pool)) : NULL;
    int64_t before = dims_count(axis, tensor_dims(x));
    int64_t after = dims_count(x->rank - axis - 1, tensor_dims(x) + axis + 1);
    layout_row_major(&layout, 2, (int64_t[]){layout.dim[0], before * after});
    const XTensor *rows = ordered ? temporaries_keep(made, tensor_view(ordered, &layout)) : NULL;
    const XTensor *picked = rows ? temporaries_keep(made, pick_rows(targets, rows, pool)) : NULL;
    if (!picked || deferred_error_collect(tensor_device(x)) != XM_OK) /* that has waited for a GPU's word */
        return NULL;
    layout_row_major(&layout, 3, (int64_t[]){tensor_count(selection->indices), before, after});
    layout_swap_axes(&layout, 0, 1);
    const XTensor *turned = temporaries_keep(made, sparse_laid_out(picked, &layout, pool));
    layout_row_major(&layout, selection->shape.rank, selection->shape.dim);
    return turned ? tensor_view(turned, &layout) : NULL;
}

XTensor *gather_sparse(const Selection *selection, const Rule *rule) {
    const XTensor *x = selection->tensor;
    if (tensor_count(selection->indices) == 0)
        return tensor_new_sparse(result_pool(x), x->dtype, selection->shape.rank, selection->shape.dim, 0);
    Temporaries made = {0};
    XTensor *result = gather_rows(selection, rule, &made);
    temporaries_release(&made);
    return result;
}

/* ---- scattering: the terms are summed in a small table, with a slice for each distinct index ---- */

/* Passes on NULL. */
static XTensor *in_scope(XTensor *tensor) {
    return DELIVER(tensor);
}

/* The distinct targets in their order. *places gets each index's target's place among them, or NULL. */
static XTensor *find_distinct(XTensor *indices, int64_t length, XTensor **places) {
    XMem *pool = result_pool(indices);
    XTensor *flat = xm_reshape(xm_cast(indices, XM_I64), XM_SHAPE(tensor_count(indices)));
    XTensor *targets = xm_remainder(flat, xm_scalar_like(flat, (double)length));
    XTensor *used = xm_from_coo(targets, xm_cast(targets, XM_BOOL), XM_SHAPE(length));
    XTensor *numbers = used ? xm_range(pool, XM_I64, 0, (double)used->storage->entries, 1) : NULL;
    XTensor *numbered = numbers ? in_scope(sparse_with_values(used, numbers, pool)) : NULL;
    if (!numbered)
        return NULL;
    *places = xm_reshape(in_scope(sample_at_keys(numbered, targets, pool)), xm_shape(indices));
    return in_scope(sparse_keys(used, pool));
}

static XStatus set_keys(XTensor *sparse, int axis, XTensor *distinct) {
    XMem *pool = result_pool(distinct);
    double after = (double)dims_count(sparse->rank - axis - 1, tensor_dims(sparse) + axis + 1);
    XTensor *outer =
        xm_range(pool, XM_I64, 0, (double)tensor_count(sparse), (double)tensor_dims(sparse)[axis] * after);
    XTensor *firsts = xm_add_scaled(xm_unsqueeze(outer, 1), distinct, after);
    XTensor *keys = xm_add(xm_unsqueeze(firsts, 2), xm_range(pool, XM_I64, 0, after, 1));
    return keys ? tensor_copy_ranges(sparse, keys, &(ByteRange){0, 0, tensor_bytes(keys)}, 1)
                : noted_cause()->status;
}

XTensor *scatter_to_sparse(const XShape *shape, int axis, XTensor *indices, XTensor *terms) {
    XTensor *places = NULL;
    TRY_OR_NULL(axis_resolve(shape->rank, &axis));
    XTensor *distinct = find_distinct(indices, shape->dim[axis], &places);
    if (!distinct)
        return NULL;
    XShape small = *shape;
    small.dim[axis] = tensor_count(distinct);
    XMem *pool = result_pool(terms);
    XTensor *sums = xm_zeros(pool, terms->dtype, small);
    TRY_OR_NULL(xm_scatter_add(sums, axis, places, terms));
    XTensor *sparse =
        in_scope(tensor_new_sparse(pool, terms->dtype, shape->rank, shape->dim, tensor_count(sums)));
    TRY_OR_NULL(sparse ? sparse_set_values(sparse, sums) : noted_cause()->status);
    xm_release(sums);
    return set_keys(sparse, axis, distinct) == XM_OK ? sparse : NULL;
}
