/* Adding at indices. The thread at the head of a run adds all of it, so no two threads meet in an element. */
#include "core/cuda/mistake.cuh"
#include "core/cuda/sort.cuh"
#include "core/scatter.h"

struct CheckedPlaces {
    static __device__ SortItem item(const KernelCall &call, int64_t place) {
        int64_t length = last_dim(&call.operand[0], 1);
        SortItem made = scatter_item(&call, place);
        if (made.key >= length * last_dim(&call.operand[1], 1))
            leave_mistake(call, index_mistake(&call, &call.operand[2], place, length));
        return made;
    }
};

/* Threads take a real part each. Neighbours take neighbouring items where the indexed axis is the innermost
 * in memory, and otherwise neighbouring rows. */
static __global__ void add_runs_kernel(CALL_PARAMETER, const SortItem *items, ElementForm form,
                                       int64_t rows) {
    const Operand &dst = call.operand[0];
    int64_t count = last_dim(&call.operand[1], 1);
    bool items_first = last_stride(&dst, 1) < last_stride(&dst, 2);
    for (int64_t i = grid_thread(); i < rows * count * form.parts; i += grid_threads()) {
        int64_t element = i / form.parts;
        int64_t first = items_first ? element % count : element / rows;
        int64_t row = items_first ? element / count : element % rows;
        int64_t target = items[first].key / count;
        bool is_head = first == 0 || items[first - 1].key < target * count;
        if (is_head && target < last_dim(&dst, 1))
            add_run(&call, form, target_run(items, count, first), row, i % form.parts);
    }
}

XStatus cuda_scatter_add(Queue queue, const KernelCall *call) {
    const Operand *dst = &call->operand[0];
    int64_t count = last_dim(&call->operand[1], 1);
    SortItem *items = reinterpret_cast<SortItem *>(call->operand[3].data);
    TRY(sort_items<CheckedPlaces>(queue, call, count, &items));
    int64_t rows = count_over(&dst->layout, dst->layout.rank - 1);
    if (rows == 0)
        return XM_OK;
    ElementForm form = element_form(dst->dtype);
    return launch(queue, add_runs_kernel, rows * count * form.parts, BLOCK, *call, items, form, rows);
}
