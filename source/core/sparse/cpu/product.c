/* Products with sparse factors. Each row of the result belongs to one thread. */
#include "core/sparse/product.h"

#include "core/cpu/kernels.h"
#include "core/cpu/run.h"

/* ---- sparse by dense ---- */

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
    if (scalar_is_complex(wide))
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
    EntryRow left = left_row(call, row);
    int64_t dense_matrix = offset_over(&dense->layout, rank - 2, row / last_dim(result, 2));
    int64_t result_row = offset_over(&result->layout, rank - 1, row);

    for (int64_t column = 0; column < last_dim(result, 1); column += RUN) {
        int64_t count = lesser(RUN, last_dim(result, 1) - column);
        RunBuffer sums;
        RunBuffer terms;
        memset(&sums, 0, (size_t)count * xm_dtype_size(wide));
        for (int64_t entry = left.begin; entry < left.end; entry++) {
            int64_t dense_row = dense_matrix + (sparse->keys[entry] - left.first_key) * last_stride(dense, 2);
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

/* ---- sparse by sparse ---- */

static void entry_product_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Operand *result = &call->operand[0];
    const Operand *sums = product_sums(call);
    int64_t width = last_dim(result, 1);
    size_t row_bytes = (size_t)width * xm_dtype_size(sums->dtype);
    for (int64_t row = begin; row < end; row++) {
        char *row_sums = memset(sums->data + (size_t)row * row_bytes, 0, row_bytes);
        EntryRow left = left_row(call, row);
        for (int64_t a = left.begin; a < left.end; a++) {
            EntryRow right = right_row(call, row, call->operand[1].keys[a] - left.first_key);
            for (int64_t b = right.begin; b < right.end; b++)
                add_entry_product(call, a, b, row * width + call->operand[2].keys[b] - right.first_key);
        }
        if (sums != result)
            run_narrow((Run){result, row * width, width}, row_sums);
    }
}

XStatus cpu_entry_product(const KernelCall *call) {
    enum { ADDITIONS_TO_FIND_A_ROW = 256 };
    const Operand *result = &call->operand[0];
    int64_t rows = count_over(&result->layout, result->layout.rank - 1);
    int64_t searches = lesser(call->operand[1].entries / rows + 1, INT32_MAX);
    cpu_for(call, rows, searches * ADDITIONS_TO_FIND_A_ROW + last_dim(result, 1), entry_product_part);
    return XM_OK;
}
