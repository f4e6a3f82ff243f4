/* Adding at indices. Each row belongs to one thread. */
#include "core/scatter.h"
#include "core/cpu/kernels.h"
#include "core/cpu/sort.h"

/* Rows that advance together where each lies in cache lines of its own. */
enum { DISTANT_ROWS = 8 };

static void add_to_rows(const KernelCall *call, int64_t begin, int64_t end) {
    const Operand *dst = &call->operand[0];
    const SortItem *items = (const SortItem *)call->operand[3].data;
    int64_t count = last_dim(&call->operand[1], 1);
    ElementForm form = element_form(dst->dtype);
    int64_t together = last_stride(dst, 2) < last_stride(dst, 1) ? end - begin : DISTANT_ROWS;
    for (int64_t top = begin; top < end; top += together) {
        for (int64_t first = 0; first < count;) {
            TargetRun run = target_run(items, count, first);
            for (int64_t row = top; row < lesser(top + together, end); row++)
                for (int64_t part = 0; part < form.parts; part++)
                    add_run(call, form, run, row, part);
            first = run.end - items;
        }
    }
}

XStatus cpu_scatter_add(const KernelCall *call) {
    const Operand *dst = &call->operand[0];
    SortItem *items = (SortItem *)call->operand[3].data;
    int64_t length = last_dim(dst, 1);
    int64_t count = last_dim(&call->operand[1], 1);
    for (int64_t place = 0; place < count; place++) {
        items[place] = scatter_item(call, place);
        if (items[place].key >= length * count)
            return cpu_mistake(call, index_mistake(call, &call->operand[2], place, length));
    }
    cpu_sort_items(items, count, length * count);
    int64_t cost = lesser(count, 2048); /* parts stay some cache lines wide */
    cpu_for(call, count_over(&dst->layout, dst->layout.rank - 1), cost, add_to_rows);
    return XM_OK;
}
