/* What both back ends share of KERNEL_SCATTER_ADD. The places of the indices are sorted by their targets, so
 * that each target has one run of them. One thread adds a whole run to an element, in the order of the
 * places, which gives the same bits on every device. */
#ifndef XMEM_CORE_SCATTER_H
#define XMEM_CORE_SCATTER_H

#include "core/entries.h"
#include "core/index.h"

/* The key orders places by their targets, with all that are out of range last. The entry is the offset of the
 * place in a row of the values. */
PORTABLE SortItem scatter_item(const KernelCall *call, int64_t place) {
    const Operand *values = &call->operand[1];
    int64_t length = last_dim(&call->operand[0], 1);
    uint64_t target = index_target(&call->operand[2], place, length);
    int64_t run = target < (uint64_t)length ? (int64_t)target : length;
    SortItem item = {run * last_dim(values, 1) + place, place * last_stride(values, 1)};
    return item;
}

typedef struct {
    int64_t target;
    const SortItem *begin, *end;
} TargetRun;

/* The run that begins at `first` among `count` sorted items. */
PORTABLE TargetRun target_run(const SortItem *items, int64_t count, int64_t first) {
    TargetRun run = {items[first].key / count, items + first, items + first + 1};
    while (run.end < items + count && run.end->key < (run.target + 1) * count)
        run.end++;
    return run;
}

/* Adds the run's values in one row to one real part of their target. */
PORTABLE void add_run(const KernelCall *call, ElementForm form, TargetRun run, int64_t row, int64_t part) {
    const Operand *dst = &call->operand[0];
    const Operand *src = &call->operand[1];
    int row_axes = dst->layout.rank - 1;
    int64_t to =
        (offset_over(&dst->layout, row_axes, row) + run.target * last_stride(dst, 1)) * form.parts + part;
    int64_t from = offset_over(&src->layout, row_axes, row) * form.parts + part;
    if (lane_is_float(form.part)) {
        double total = load_f64(form.part, dst->data, to);
        for (const SortItem *item = run.begin; item < run.end; item++)
            total += load_f64(form.part, src->data, from + item->entry * form.parts);
        store_f64(form.part, dst->data, to, total);
    } else {
        uint64_t total = load_u64(form.part, dst->data, to);
        for (const SortItem *item = run.begin; item < run.end; item++)
            total += load_u64(form.part, src->data, from + item->entry * form.parts);
        store_u64(form.part, dst->data, to, total);
    }
}

#endif
