/* Summing the gradients of a value, with as few copies and passes over memory as their layouts allow.
 *
 * A sum of narrow floats is rounded once. So the total becomes f32 at an addition that another may follow,
 * and stays so until it is read. One use or two, as in a residual branch, need no such total. */
#include <string.h>

#include "core/call.h"
#include "core/check.h"
#include "core/grad/sparse_total.h"
#include "core/grad/total.h"
#include "core/map/map.h"
#include "core/map/rules.h"
#include "core/reduce/sum.h"
#include "flush/flush.h"
#include "tensor/access.h"

static Input *input_of(const Node *node, size_t input) {
    return &((Value *)node)->input[input];
}

bool wants_gradient(const Node *node, size_t input) {
    return input_of(node, input)->value != NULL;
}

XShape input_shape(const Node *node, size_t input) {
    const Layout *layout = &input_of(node, input)->layout;
    XShape shape = {layout->rank};
    memcpy(shape.dim, layout->dim, (size_t)layout->rank * sizeof *shape.dim);
    return shape;
}

XDType input_dtype(const Node *node, size_t input) {
    return input_of(node, input)->dtype;
}

Node *maker_of(const Node *node, size_t input, Backward *rule) {
    Value *maker = input_of(node, input)->value;
    if (maker->backward != rule || maker->refusal || maker->input[0].overwritten)
        return NULL;
    maker->node.pool = node->pool;
    if (maker->input[0].value)
        maker->input[0].value->node.uses_left++;
    return &maker->node;
}

bool is_spare(const XTensor *tensor) {
    return tensor->storage->refs == 1 && tensor->row_major;
}

bool gradient_is_spare(const Node *node) {
    return is_spare(node->gradient);
}

/* Puts a new tensor in the place of another, unless it is NULL. */
static XStatus replace(XTensor **place, XTensor *tensor) {
    if (!tensor)
        return noted_cause()->status;
    xm_release(*place);
    *place = tensor;
    return XM_OK;
}

XStatus bring_to_device(XTensor **tensor, XMem *pool) {
    if (!*tensor || tensor_device(*tensor) == pool_device(pool))
        return XM_OK;
    XTensor *twin = tensor_clone(*tensor);
    return replace(tensor,
                   twin ? tensor_if_ok(twin, flush_tensors(&twin, 1, pool, ON_CURRENT_STREAM)) : NULL);
}

/* ---- layouts ---- */

static int64_t layout_count(const Layout *layout) {
    return dims_count(layout->rank, layout->dim);
}

/* Sorts the axes by their strides, and those of `follower` with them. */
static void sort_axes(Layout *layout, Layout *follower) {
    for (int sorted = 1; sorted < layout->rank; sorted++) {
        for (int axis = sorted; axis > 0 && layout->stride[axis - 1] < layout->stride[axis]; axis--) {
            layout_swap_axes(layout, axis - 1, axis);
            layout_swap_axes(follower, axis - 1, axis);
        }
    }
}

/* Whether the layout, which it sorts in that way, takes each of the value's elements once. */
static bool sorts_into_whole(Layout *layout, const Value *value, Layout *follower) {
    sort_axes(layout, follower);
    return layout_count(layout) == value->count &&
           strides_are_row_major(layout->rank, layout->dim, layout->stride);
}

/* Cuts the axes along which the layout repeats to length 1, and tells whether there were any. */
static bool drop_repeats(Layout *layout) {
    int64_t count = layout_count(layout);
    for (int axis = 0; axis < layout->rank; axis++)
        if (layout->stride[axis] == 0)
            layout->dim[axis] = 1;
    return layout_count(layout) < count;
}

bool covers_value(const Layout *layout, const Value *value) {
    Layout sorted = *layout;
    Layout follower = *layout;
    return sorts_into_whole(&sorted, value, &follower);
}

bool wants_sparse_gradient(const Node *node, size_t input) {
    const Input *own = input_of(node, input);
    return own->value->wants_sparse && !own->value->total.tensor && covers_value(&own->layout, own->value);
}

/* ---- the total ---- */

/* A source's gradient is made where it is to end up. */
static XMem *pool_for(const Value *value, XMem *pool) {
    XMem *own = value->sources ? result_pool(value->sources->tensor) : pool;
    return pool_device(own) == pool_device(pool) ? own : pool;
}

/* For a total that is row-major. */
static XTensor *view_within(const Total *total, Layout layout) {
    layout.offset += total->tensor->offset;
    return tensor_view(total->tensor, &layout);
}

static XStatus convert_total(Total *total, XDType scalar, XMem *pool) {
    const XTensor *old = total->tensor;
    if (dtype_scalar(old->dtype) == scalar)
        return XM_OK;
    XTensor *copy = tensor_new(pool, with_scalar(old->dtype, scalar), old->rank, tensor_dims(old));
    if (copy)
        copy = tensor_if_ok(copy, map_into(copy, &(Map){FORMULA_COPY, {old}, .dtype = copy->dtype}));
    return replace(&total->tensor, copy);
}

/* Adds the sparse part to the dense one, in the wider of their dtypes. */
static XStatus add_sparse_part(Total *total, XMem *pool) {
    if (total->sparse->element_bytes > total->tensor->element_bytes)
        TRY(convert_total(total, dtype_scalar(total->sparse->dtype), pool));
    if (total->sparse->element_bytes < total->tensor->element_bytes)
        TRY(replace(&total->sparse,
                    map_new(&(Map){FORMULA_COPY, {total->sparse}, .dtype = total->tensor->dtype})));
    if (!total->is_owned && !is_spare(total->tensor))
        TRY(replace(&total->tensor, tensor_copy(total->tensor, pool, tensor_new)));
    Layout layout;
    layout_row_major(&layout, total->tensor->rank, tensor_dims(total->tensor));
    TRY(replace(&total->sparse, tensor_view(total->sparse, &layout)));
    return map_into(total->tensor, &(Map){FORMULA_ADD, {total->tensor, total->sparse}});
}

static XStatus make_dense(Total *total, XMem *pool) {
    TRY(bring_to_device(&total->sparse, pool));
    TRY(total->tensor ? add_sparse_part(total, pool)
                      : replace(&total->tensor, tensor_to_dense(total->sparse)));
    xm_release(total->sparse);
    total->sparse = NULL;
    return XM_OK;
}

XTensor *total_view(Value *value, const Layout *layout, XMem *pool) {
    Total *total = &value->total;
    TRY_OR_NULL(bring_to_device(&total->tensor, pool));
    if (total->sparse)
        TRY_OR_NULL(make_dense(total, pool));
    TRY_OR_NULL(convert_total(total, dtype_scalar(value->dtype), pool));
    if (!total->tensor->row_major) {
        Layout own;
        tensor_layout(total->tensor, &own);
        if (strides_are_row_major(layout->rank, layout->dim, layout->stride) &&
            layout_reshape(&own, layout->rank, layout->dim))
            return tensor_view(total->tensor, &own);
        TRY_OR_NULL(replace(&total->tensor, tensor_copy(total->tensor, pool, tensor_new)));
    }
    return view_within(total, *layout);
}

/* Whether the node's inputs take each of the value's elements once, as q, k and v do of one projection. */
static bool inputs_tile(const Node *node, const Value *value) {
    int64_t count = 0;
    for (size_t i = 0; i < node->input_count && node->input_count <= MOST_PARTS; i++) {
        const Input *input = input_of(node, i);
        Layout distinct = input->layout;
        if (input->value != value)
            continue;
        if (drop_repeats(&distinct))
            return false;
        for (size_t earlier = 0; earlier < i; earlier++)
            if (input_of(node, earlier)->value == value &&
                layouts_meet(&input_of(node, earlier)->layout, &distinct))
                return false;
        count += layout_count(&distinct);
    }
    return count == value->count;
}

/* Makes the total one that can be written in place. */
static XStatus own_total(const Node *node, Value *value) {
    Total *total = &value->total;
    XMem *pool = pool_for(value, node->pool);
    TRY(bring_to_device(&total->tensor, pool));
    if (!total->tensor) {
        XTensor *(*make)(XMem *, XDType, int, const int64_t *) =
            inputs_tile(node, value) ? tensor_new : tensor_zeros;
        TRY(replace(&total->tensor, make(pool, value->dtype, 1, &value->count)));
        total->knows_parts = true;
    } else if (!total->is_owned && !is_spare(total->tensor)) {
        TRY(replace(&total->tensor, tensor_copy(total->tensor, pool, tensor_new)));
    }
    total->is_owned = true;
    return XM_OK;
}

/* Notes a part that is about to be written, and tells whether it is surely the first write there. */
static bool claim_part(Total *total, const Layout *part) {
    for (int i = 0; i < total->part_count && total->knows_parts; i++)
        total->knows_parts = !layouts_meet(total->part[i], part);
    total->knows_parts &= total->part_count < MOST_PARTS;
    if (total->knows_parts)
        total->part[total->part_count++] = part;
    return total->knows_parts;
}

static bool is_unwritten(const Total *total, const Layout *part) {
    Total trial = *total;
    return !total->tensor || claim_part(&trial, part);
}

/* Counts off a use that is about to give its gradient, and widens the total if that is due. */
static XStatus begin_use(const Node *node, const Input *input) {
    Value *value = input->value;
    XDType scalar = dtype_scalar(value->dtype);
    TRY(bring_to_device(&value->total.tensor, node->pool));
    if (--value->node.uses_left <= 0 || scalar == scalar_wide(scalar) ||
        is_unwritten(&value->total, &input->layout))
        return XM_OK;
    return convert_total(&value->total, scalar_wide(scalar), pool_for(value, node->pool));
}

/* The input's part of the total, without its repeats, for writing. */
static XTensor *open_part(const Node *node, const Input *input, bool *fresh) {
    TRY_OR_NULL(own_total(node, input->value));
    *fresh = claim_part(&input->value->total, &input->layout);
    Layout distinct = input->layout;
    drop_repeats(&distinct);
    XTensor *part = view_within(&input->value->total, distinct);
    return part ? tensor_if_ok(part, tensor_check_writable(part)) : NULL;
}

/* ---- adding a finished gradient ---- */

/* The gradient becomes the total, or if that is shared, their sum does. `order` is the gradient's layout with
 * its axes in the order of the value's elements. */
static XStatus add_whole(Total *total, const XTensor *gradient, const Layout *order) {
    XTensor *ordered = tensor_view(gradient, order);
    if (!total->tensor || !ordered)
        return replace(&total->tensor, ordered);
    Layout layout;
    layout_row_major(&layout, order->rank, order->dim);
    XTensor *earlier = view_within(total, layout);
    XStatus status =
        replace(&total->tensor, earlier ? map_new(&(Map){FORMULA_ADD, {earlier, ordered}}) : NULL);
    xm_release(earlier);
    xm_release(ordered);
    return status;
}

/* The kernel widens each operand by itself, so a narrow gradient needs no copy. */
static XStatus add_part(XTensor *part, const XTensor *gradient) {
    if (part->dtype == gradient->dtype)
        return map_into(part, &(Map){FORMULA_ADD, {part, gradient}});
    Call call;
    call_begin(&call, KERNEL_MAP);
    call.kernel.formula = FORMULA_ADD;
    call_operand(&call, part, XM_WRITE);
    call_operand(&call, part, XM_READ);
    call_operand(&call, gradient, XM_READ);
    call_follow_first(&call);
    TRY(call_flatten_components(&call));
    return call_run(&call);
}

/* For a gradient in the shape of `distinct`, which is the input's layout without its repeats. */
static XStatus add_distinct(const Node *node, const Input *input, Layout *distinct, const XTensor *gradient) {
    Total *total = &input->value->total;
    TRY(begin_use(node, input));
    bool is_shared =
        total->tensor && total->tensor->row_major && !total->is_owned && !is_spare(total->tensor);
    Layout order;
    tensor_layout(gradient, &order);
    if ((!total->tensor || is_shared) && sorts_into_whole(distinct, input->value, &order))
        return add_whole(total, gradient, &order);
    bool fresh = false;
    XTensor *part = open_part(node, input, &fresh);
    if (!part)
        return noted_cause()->status;
    XStatus status = fresh ? tensor_copy_within(part, gradient) : add_part(part, gradient);
    xm_release(part);
    return status;
}

/* The use is not counted off, so that a narrow dense part expects another term. */
static XStatus add_sparse(const Node *node, const Input *input, Layout *distinct, const XTensor *gradient) {
    Layout sorted = *distinct;
    Layout order;
    tensor_layout(gradient, &order);
    if (sorts_into_whole(&sorted, input->value, &order)) {
        TRY(bring_to_device(&input->value->total.sparse, node->pool));
        return sparse_total_add(&input->value->total, gradient, &order, node->pool);
    }
    XTensor *dense = tensor_to_dense(gradient);
    XStatus status = dense ? add_distinct(node, input, distinct, dense) : noted_cause()->status;
    xm_release(dense);
    return status;
}

XStatus gradient_add(Node *node, size_t input, const XTensor *gradient) {
    if (!gradient)
        return noted_cause()->status;
    if (!wants_gradient(node, input))
        return XM_OK;
    Layout distinct = input_of(node, input)->layout;
    drop_repeats(&distinct);
    const Input *own = input_of(node, input);
    if (gradient->dtype == own->dtype && has_dims(gradient, distinct.rank, distinct.dim))
        return (tensor_is_sparse(gradient) ? add_sparse : add_distinct)(node, own, &distinct, gradient);
    XTensor *sum = tensor_new(result_pool(gradient), own->dtype, distinct.rank, distinct.dim);
    if (!sum)
        return noted_cause()->status;
    XStatus status = sum_into(sum, gradient);
    if (status == XM_OK)
        status = add_distinct(node, own, &distinct, sum);
    xm_release(sum);
    return status;
}

XStatus gradient_give(Node *node, size_t input, XTensor *gradient) {
    XStatus status = gradient_add(node, input, gradient);
    xm_release(gradient);
    return status;
}

/* ---- places for a rule to write ---- */

/* Whether two of the indices that the rule writes would lead to one element of the total. */
static bool is_aliased(const Node *node, const Input *input) {
    Layout distinct = input->layout;
    bool aliased = drop_repeats(&distinct);
    for (size_t i = 0; i < node->input_count && !aliased; i++) {
        const Input *other = input_of(node, i);
        aliased = other != input && other->value == input->value && layouts_meet(&other->layout, &distinct);
    }
    return aliased;
}

static XTensor *open_detour(const Node *node, Input *input) {
    input->is_detour = true;
    return input->place = tensor_new(node->pool, input->dtype, input->layout.rank, input->layout.dim);
}

XTensor *gradient_accumulator(Node *node, size_t input, bool *fresh) {
    Input *own = input_of(node, input);
    *fresh = true;
    if (is_aliased(node, own))
        return open_detour(node, own);
    TRY_OR_NULL(begin_use(node, own));
    return own->place = open_part(node, own, fresh);
}

XTensor *gradient_target(Node *node, size_t input) {
    Input *own = input_of(node, input);
    bool fresh = is_unwritten(&own->value->total, &own->layout);
    return fresh ? gradient_accumulator(node, input, &fresh) : open_detour(node, own);
}

XStatus total_take_detour(Value *value, size_t input) {
    return value->input[input].is_detour ? gradient_add(&value->node, input, value->input[input].place)
                                         : XM_OK;
}
