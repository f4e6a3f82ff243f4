/* From dense to sparse, and from a permuted sparse view to row-major keys. */
#include "core/sparse/convert.h"
#include "core/call.h"
#include "core/sort/sort.h"
#include "core/sparse/entries.h"
#include "tensor/access.h"
#include "tensor/sparse.h"
#include "tensor/tape_hook.h"
#include "xmem/sparse.h"

/* Both passes over a dense tensor take a target, the counts before its tiles, and the tensor. */
static XStatus pass_over(KernelId id, XTensor *target, XTensor *starts, const XTensor *dense) {
    Call call;
    call_begin(&call, id);
    call_operand(&call, target, XM_WRITE);
    call_operand(&call, starts, id == KERNEL_COUNT_ENTRIES ? XM_WRITE : XM_READ);
    Layout *layout = call_operand(&call, dense, XM_READ);
    layout_reshape(layout, 1, (int64_t[]){tensor_count(dense)}); /* where it can, this spares the divisions */
    return call_run(&call);
}

static XStatus count_entries(const XTensor *dense, XTensor *starts, int64_t *entries) {
    XTensor *total = tensor_scratch(result_pool(dense), XM_I64, 1, (int64_t[]){1});
    if (!total)
        return noted_cause()->status;
    XStatus status = pass_over(KERNEL_COUNT_ENTRIES, total, starts, dense);
    if (status == XM_OK)
        status = tensor_read(total, entries);
    xm_release(total);
    return status;
}

static XTensor *collect_entries(const XTensor *dense, XTensor *starts) {
    int64_t entries = 0;
    if (tensor_count(dense) > 0)
        TRY_OR_NULL(count_entries(dense, starts, &entries));
    XTensor *sparse =
        tensor_new_sparse(result_pool(dense), dense->dtype, dense->rank, tensor_dims(dense), entries);
    if (!sparse || entries == 0)
        return sparse;
    return tensor_if_ok(sparse, pass_over(KERNEL_COLLECT_ENTRIES, sparse, starts, dense));
}

static XTensor *to_sparse(const XTensor *tensor) {
    if (tensor_is_sparse(tensor))
        return tensor_clone(tensor);
    int64_t tiles = (int64_t)divide_up((size_t)tensor_count(tensor), ENTRY_TILE);
    XTensor *starts = tensor_scratch(result_pool(tensor), XM_I64, 1, &tiles);
    XTensor *sparse = starts ? collect_entries(tensor, starts) : NULL;
    xm_release(starts);
    return sparse;
}

XTensor *xm_to_sparse(const XTensor *tensor) {
    return LIVE(tensor) ? DELIVER(COPIED(to_sparse(tensor), tensor)) : MISSING_RESULT();
}

/* ---- sorting ---- */

static XStatus find_keys(XTensor *keys, const XTensor *view) {
    Call call;
    call_begin(&call, KERNEL_VIEW_KEYS);
    call_operand(&call, keys, XM_WRITE);
    call_operand(&call, view, XM_READ);
    return call_run(&call);
}

static XStatus pick_entries(XTensor *sorted, const XTensor *view, const SortedKeys *order) {
    Call call;
    call_begin(&call, KERNEL_PICK_ENTRIES);
    call_operand(&call, sorted, XM_WRITE);
    call_operand(&call, view, XM_READ);
    call_operand(&call, order->keys, XM_READ);
    call_operand(&call, order->places, XM_READ);
    return call_run(&call);
}

static XStatus sort_into(XTensor *sorted, const XTensor *view) {
    int64_t greatest = tensor_count(view) - 1;
    SortedKeys order = {NULL};
    XTensor *keys = keys_new(result_pool(sorted), view->storage->entries, greatest);
    XStatus status = keys ? find_keys(keys, view) : noted_cause()->status;
    if (status == XM_OK)
        status = keys_sort(keys, greatest, 0, &order);
    if (status == XM_OK)
        status = pick_entries(sorted, view, &order);
    sorted_keys_release(&order);
    xm_release(keys);
    return status;
}

XTensor *sparse_sorted(const XTensor *view, XMem *pool) {
    int64_t entries = view->storage->entries;
    XTensor *sorted = tensor_new_sparse(pool, view->dtype, view->rank, tensor_dims(view), entries);
    if (!sorted || entries == 0)
        return sorted;
    return tensor_if_ok(sorted, sort_into(sorted, view));
}

/* It runs before the constructors of a program that links the archive. */
__attribute__((constructor(101))) static void hand_down_sorter(void) {
    sparse_sorter = sparse_sorted;
}
