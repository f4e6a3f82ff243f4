#include "core/sparse/choose.h"

#include <inttypes.h>

#include "core/call.h"
#include "core/sparse/marks.h"
#include "tensor/access.h"

/* ---- marks ---- */

typedef struct {
    int64_t items;
    XTensor *marks;
    Call call; /* the next one, which has them as its first operand */
} Choice;

static void next_call(Choice *choice, KernelId id, XAccess access) {
    call_begin(&choice->call, id);
    choice->call.kernel.seed = (uint64_t)choice->items;
    call_operand(&choice->call, choice->marks, access);
}

/* For at least one item. Once it has succeeded, choice_end follows. */
static XStatus choice_begin(Choice *choice, XMem *pool, KernelId marker, int64_t items) {
    choice->items = items;
    choice->marks =
        tensor_scratch(pool, XM_I64, 1, (int64_t[]){marks_length(items, marker == KERNEL_MARK_MERGED)});
    if (!choice->marks)
        return noted_cause()->status;
    next_call(choice, marker, XM_WRITE);
    return XM_OK;
}

/* Runs the marker, and begins the collector's call with a result that has room for what is marked. */
static XTensor *choice_count(Choice *choice, KernelId collector, XMem *pool, XDType dtype,
                             const XShape *shape) {
    TRY_OR_NULL(call_run(&choice->call));
    next_call(choice, KERNEL_COUNT_MARKS, XM_READ_WRITE);
    TRY_OR_NULL(call_run(&choice->call));
    int64_t entries = 0;
    TRY_OR_NULL(tensor_exchange(choice->marks, XM_READ, 0, &entries, sizeof entries));
    XTensor *result = tensor_new_sparse(pool, dtype, shape->rank, shape->dim, entries);
    next_call(choice, collector, XM_READ);
    if (result)
        call_operand(&choice->call, result, XM_WRITE);
    return result;
}

/* Runs the collector, unless the result is NULL. */
static XTensor *choice_end(Choice *choice, XTensor *result) {
    if (result && result->storage->entries > 0)
        result = tensor_if_ok(result, call_run(&choice->call));
    xm_release(choice->marks);
    return result;
}

/* ---- what is not zero ---- */

/* As a vector where it can be, which spares the divisions. */
static void add_items(Call *call, const XTensor *tensor) {
    layout_reshape(call_operand(call, tensor, XM_READ), 1, (int64_t[]){tensor_count(tensor)});
}

XTensor *sparse_where(const XTensor *test, const XTensor *tensor, XMem *pool) {
    XShape shape = xm_shape(tensor);
    int64_t items = tensor_is_sparse(tensor) ? tensor->storage->entries : tensor_count(tensor);
    if (items == 0)
        return tensor_new_sparse(pool, tensor->dtype, shape.rank, shape.dim, 0);
    Choice choice;
    TRY_OR_NULL(choice_begin(&choice, pool, KERNEL_MARK_NONZERO, items));
    add_items(&choice.call, test);
    XTensor *result = choice_count(&choice, KERNEL_COLLECT_ENTRIES, pool, tensor->dtype, &shape);
    add_items(&choice.call, tensor);
    return choice_end(&choice, result);
}

/* ---- from keys in any order ---- */

XTensor *sparse_from_sorted(XMem *pool, XDType dtype, const XShape *shape, const SortedKeys *sorted,
                            const XTensor *values) {
    Choice choice;
    TRY_OR_NULL(choice_begin(&choice, pool, KERNEL_MARK_RUNS, tensor_count(values)));
    call_operand(&choice.call, sorted->keys, XM_READ);
    XTensor *result = choice_count(&choice, KERNEL_COLLECT_RUNS, pool, dtype, shape);
    call_operand(&choice.call, values, XM_READ);
    call_operand(&choice.call, sorted->keys, XM_READ);
    if (sorted->places)
        call_operand(&choice.call, sorted->places, XM_READ);
    return choice_end(&choice, result);
}

static int64_t greatest_key(const XShape *shape) {
    int64_t elements = dims_count(shape->rank, shape->dim);
    return elements > 0 ? elements - 1 : 0;
}

XTensor *sparse_from_keys(XMem *pool, XDType dtype, const XShape *shape, const XTensor *keys,
                          const XTensor *values) {
    SortedKeys sorted = {NULL};
    XTensor *result = keys_sort(keys, greatest_key(shape), 0, &sorted) == XM_OK
                          ? sparse_from_sorted(pool, dtype, shape, &sorted, values)
                          : NULL;
    sorted_keys_release(&sorted);
    return result;
}

static XStatus check_keys(XTensor *checked, const XTensor *keys, const XShape *shape, XTensor *verdict) {
    int64_t elements = dims_count(shape->rank, shape->dim);
    Call call;
    call_begin(&call, KERNEL_CHECK_KEYS);
    call.kernel.seed = (uint64_t)elements;
    call_operand(&call, checked, XM_WRITE);
    call_operand(&call, keys, XM_READ);
    call_operand(&call, verdict, XM_READ_WRITE);
    TRY(call_run(&call));
    uint64_t fault = 0;
    TRY(tensor_read(verdict, &fault));
    if (fault != 0)
        return fail(XM_ERR_ARGUMENT, "keys[%" PRIu64 "] is outside the %" PRId64 " elements of shape %s",
                    ~fault, elements, dims_text(shape->rank, shape->dim).text);
    return XM_OK;
}

XTensor *sparse_from_coo(XMem *pool, const XShape *shape, const XTensor *keys, const XTensor *values) {
    TRY_OR_NULL(dims_check(shape->rank, shape->dim, 1));
    if (tensor_count(keys) == 0)
        return tensor_new_sparse(pool, values->dtype, shape->rank, shape->dim, 0);
    XTensor *verdict = tensor_scratch_zeros(pool, XM_U64, 0, NULL);
    XTensor *checked = verdict ? keys_new(pool, tensor_count(keys), greatest_key(shape)) : NULL;
    XTensor *result = checked && check_keys(checked, keys, shape, verdict) == XM_OK
                          ? sparse_from_keys(pool, values->dtype, shape, checked, values)
                          : NULL;
    xm_release(checked);
    xm_release(verdict);
    return result;
}

/* ---- from two tensors ---- */

static XStatus add_vectors(Call *call, XTensor **values, const XTensor *result, XDType dtype) {
    for (int i = 0; values && i < 2; i++) {
        if (!(values[i] = tensor_scratch(result_pool(result), dtype, 1, &result->storage->entries)))
            return noted_cause()->status;
        call_operand(call, values[i], XM_WRITE);
    }
    return XM_OK;
}

XTensor *sparse_merge(XMem *pool, XDType dtype, Merge merge, const XTensor *a, const XTensor *b,
                      XTensor **values) {
    XShape shape = xm_shape(a);
    Choice choice;
    TRY_OR_NULL(choice_begin(&choice, pool, KERNEL_MARK_MERGED, a->storage->entries + b->storage->entries));
    choice.call.kernel.parameter[MERGE_INTERSECTS] = merge == INTERSECTION;
    call_operand(&choice.call, a, XM_READ);
    call_operand(&choice.call, b, XM_READ);
    XTensor *result = choice_count(&choice, KERNEL_COLLECT_MERGED, pool, dtype, &shape);
    call_operand(&choice.call, a, XM_READ);
    call_operand(&choice.call, b, XM_READ);
    return choice_end(
        &choice, result ? tensor_if_ok(result, add_vectors(&choice.call, values, result, a->dtype)) : NULL);
}
