/* Kernels on sparse entries. */
#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/cpu/sort.h"
#include "core/entries.h"

/* ---- products ---- */

/* sums += factor * terms, where `factor` is the value of an entry. */
typedef void AddScaled(RunBuffer *restrict sums, const Operand *sparse, int64_t entry,
                       const void *restrict terms, int64_t count);

#define DEFINE_ADD_SCALED(wide, Wide, value)                                                      \
    static void add_scaled_##wide(RunBuffer *restrict sums, const Operand *sparse, int64_t entry, \
                                  const void *restrict terms, int64_t count) {                    \
        Wide factor = value;                                                                      \
        for (int64_t i = 0; i < count; i++)                                                       \
            sums->wide[i] += factor * ((const Wide *)terms)[i];                                   \
    }

DEFINE_ADD_SCALED(f32, float, load_f32(sparse->dtype, sparse->data, entry))
DEFINE_ADD_SCALED(f64, double, load_f64(sparse->dtype, sparse->data, entry))
DEFINE_ADD_SCALED(c64, float _Complex, ((const float _Complex *)sparse->data)[entry])
DEFINE_ADD_SCALED(c128, double _Complex, ((const double _Complex *)sparse->data)[entry])

static AddScaled *choose_add_scaled(XDType wide) {
    if (lane_is_complex(wide))
        return wide == XM_C64 ? add_scaled_c64 : add_scaled_c128;
    return wide == XM_F32 ? add_scaled_f32 : add_scaled_f64;
}

/* A row of the result is a sum of rows of the dense factor, one for each entry in that row of the sparse one.
 */
static void multiply_row(const KernelCall *call, int64_t row) {
    const Operand *result = &call->operand[0];
    const Operand *sparse = &call->operand[1];
    const Operand *dense = &call->operand[2];
    int rank = result->layout.rank;
    XDType wide = run_dtype(result->dtype);
    AddScaled *add_scaled = choose_add_scaled(wide);
    int64_t first_key = offset_over(&sparse->layout, rank - 1, row);
    int64_t end_key = first_key + last_dim(sparse, 1);
    int64_t first_entry = first_entry_from(sparse, first_key);
    int64_t dense_matrix = offset_over(&dense->layout, rank - 2, row / last_dim(result, 2));
    int64_t result_row = offset_over(&result->layout, rank - 1, row);

    for (int64_t column = 0; column < last_dim(result, 1); column += RUN) {
        int64_t count = lesser(RUN, last_dim(result, 1) - column);
        RunBuffer sums;
        RunBuffer terms;
        memset(&sums, 0, (size_t)count * xm_dtype_size(wide));
        for (int64_t entry = first_entry; entry < sparse->entries && sparse->keys[entry] < end_key; entry++) {
            int64_t dense_row = dense_matrix + (sparse->keys[entry] - first_key) * last_stride(dense, 2);
            Run run = {dense, dense_row + column * last_stride(dense, 1), count};
            add_scaled(&sums, sparse, entry, run_open(run, &terms), count);
        }
        run_narrow((Run){result, result_row + column * last_stride(result, 1), count}, &sums);
    }
}

static void product_part(const KernelCall *call, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row++)
        multiply_row(call, row);
}

XStatus cpu_sparse_product(const KernelCall *call) {
    const Operand *result = &call->operand[0];
    int64_t rows = count_over(&result->layout, result->layout.rank - 1);
    int64_t entries_in_a_row = lesser(call->operand[1].entries / rows + 1, INT32_MAX);
    cpu_for(call, rows, entries_in_a_row * lesser(last_dim(result, 1), INT32_MAX), product_part);
    return XM_OK;
}

/* ---- sorting ---- */

XStatus cpu_sort_entries(const KernelCall *call) {
    const Operand *view = &call->operand[1];
    SortItem *items = (SortItem *)call->operand[2].data;
    for (int64_t entry = 0; entry < view->entries; entry++)
        items[entry] = sort_item(view, entry);
    cpu_sort_items(items, view->entries, operand_count(view));
    size_t bytes = xm_dtype_size(view->dtype);
    for (int64_t entry = 0; entry < view->entries; entry++)
        set_entry(&call->operand[0], entry, items[entry].key, bytes, view->data, items[entry].entry);
    return XM_OK;
}

/* ---- from dense to sparse ---- */

/* Counts the entries of each tile, or stores them from the place that its count has become. */
static void tiles_part(const KernelCall *call, int64_t begin, int64_t end) {
    int64_t *starts = (int64_t *)call->operand[1].data;
    const Operand *dense = &call->operand[2];
    ElementForm form = element_form(dense->dtype);
    bool collects = call->id == KERNEL_COLLECT_ENTRIES;
    for (int64_t tile = begin; tile < end; tile++) {
        int64_t entry = collects ? starts[tile] : 0;
        int64_t end_key = lesser((tile + 1) * ENTRY_TILE, operand_count(dense));
        for (int64_t key = tile * ENTRY_TILE; key < end_key; key++) {
            int64_t offset = operand_offset(dense, key);
            if (!makes_entry(form, dense->data, offset))
                continue;
            if (collects)
                set_entry(&call->operand[0], entry, key, form.bytes, dense->data, offset);
            entry++;
        }
        if (!collects)
            starts[tile] = entry;
    }
}

XStatus cpu_count_entries(const KernelCall *call) {
    int64_t *starts = (int64_t *)call->operand[1].data;
    int64_t tiles = operand_count(&call->operand[1]);
    cpu_for(call, tiles, ENTRY_TILE, tiles_part);
    int64_t total = 0;
    for (int64_t tile = 0; tile < tiles; tile++) {
        int64_t count = starts[tile];
        starts[tile] = total;
        total += count;
    }
    *(int64_t *)call->operand[0].data = total;
    return XM_OK;
}

XStatus cpu_collect_entries(const KernelCall *call) {
    cpu_for(call, operand_count(&call->operand[1]), ENTRY_TILE, tiles_part);
    return XM_OK;
}
