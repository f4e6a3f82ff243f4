/* Softmax, the norms and cross-entropy. Their sums are kept in f64. */
#include "core/cpu/vector.h"
#include "core/reduce/cpu/band.h"
#include "core/reduce/loss_parameters.h"
#include "core/reduce/moments.h"

enum { EXP_COST = 16, NORM_COST = 4, NORM_GRADIENT_COST = 8 };

/* Turns the sums of the lanes into those of the rows. */
INLINED void add_lanes(const Band *band, double *sums) {
    if (!band->is_along)
        return;
    double fewer[SUMS] = {0};
    int64_t done = 0;
    for (; done + SUMS <= band->lanes; done += SUMS)
#pragma GCC unroll 1
        for (int i = 0; i < SUMS; i++)
            fewer[i] += sums[done + i];
    double rest = 0;
    for (; done < band->lanes; done++)
        rest += sums[done];
    sums[0] = add_up(fewer) + rest;
}

static double get(const Band *band, int operand, int64_t row, int64_t column) {
    return load_f64(band->line[operand].dtype, band->line[operand].data,
                    band_offset(band, operand, row, column));
}

static void put(const Band *band, int64_t row, int64_t column, double value) {
    store_f64(band->line[RESULT].dtype, band->line[RESULT].data, band_offset(band, RESULT, row, column),
              value);
}

enum { NO_CLASS = -1, SKIPPED = -2 };

/* A class, or one of those. */
static int64_t label_of(const Band *band, int64_t row) {
    uint64_t label =
        load_u64(band->line[LABELS].dtype, band->line[LABELS].data, band_offset(band, LABELS, row, 0));
    if (skips_label(band->call, label))
        return SKIPPED;
    return label < (uint64_t)band->length ? (int64_t)label : NO_CLASS;
}

static bool is_centred(const Band *band) {
    return band->call->parameter[NORM_CENTRES] != 0;
}

/* Those of the bias, if it has any, follow those of the weight. */
static int64_t shares_in_a_part(const KernelCall *call) {
    return call->operand[SHARES_OF_SUMS].layout.stride[0];
}

static float *shares_of_part(const KernelCall *call, int64_t part) {
    return (float *)call->operand[SHARES_OF_SUMS].data + part * shares_in_a_part(call);
}

#define Real float
#define NAMED(name) name##_f32
#define EXP expf
#include "core/reduce/cpu/rows.inc"

#define Real double
#define NAMED(name) name##_f64
#define EXP exp
#include "core/reduce/cpu/rows.inc"

/* More lanes along a row make fewer steps, but take longer to merge. */
static int64_t lanes_along(const Operand *source) {
    return last_dim(source, 1) < 2048 ? RUN / 4 : RUN;
}

static XStatus run_program(const KernelCall *call, int64_t cost, BandWork *in_f32, BandWork *in_f64) {
    const Operand *source = &call->operand[SOURCE];
    for_each_band(call, last_dim(source, 1), RUN, lanes_along(source), cost,
                  source->dtype == XM_F64 ? in_f64 : in_f32);
    return XM_OK;
}

static XStatus check_labels(const KernelCall *call) {
    const Operand *labels = &call->operand[LABELS];
    int64_t classes = last_dim(labels, 1);
    for (int64_t row = 0, rows = row_count(labels); row < rows; row++) {
        uint64_t label =
            load_u64(labels->dtype, labels->data, offset_over(&labels->layout, labels->layout.rank - 1, row));
        if (label >= (uint64_t)classes && !skips_label(call, label))
            return cpu_defer_error(call, (DeferredError){call->rule, row, label, classes,
                                                         scalar_is_signed_integer(labels->dtype)});
    }
    return XM_OK;
}

XStatus cpu_softmax(const KernelCall *call) {
    if (call->parameter[0] != 0)
        return run_program(call, EXP_COST, log_softmax_f32, log_softmax_f64);
    return run_program(call, EXP_COST, softmax_f32, softmax_f64);
}

XStatus cpu_layer_norm(const KernelCall *call) {
    return run_program(call, NORM_COST, layer_norm_f32, layer_norm_f64);
}

XStatus cpu_cross_entropy(const KernelCall *call) {
    TRY(run_program(call, EXP_COST, loss_f32, loss_f64));
    return check_labels(call);
}

XStatus cpu_cross_entropy_backward(const KernelCall *call) {
    TRY(run_program(call, EXP_COST, loss_gradient_f32, loss_gradient_f64));
    return check_labels(call);
}

XStatus cpu_softmax_backward(const KernelCall *call) {
    return run_program(call, EXP_COST, softmax_backward_f32, softmax_backward_f64);
}

XStatus cpu_layer_norm_backward(const KernelCall *call) {
    return run_program(call, NORM_GRADIENT_COST, layer_norm_backward_f32, layer_norm_backward_f64);
}

static void differentiate_parts(const KernelCall *call, int64_t begin, int64_t end) {
    const Operand *source = &call->operand[SOURCE];
    int64_t parts = last_dim(&call->operand[SHARES_OF_SUMS], 3);
    for (int64_t part = begin; part < end; part++) {
        memset(shares_of_part(call, part), 0, (size_t)shares_in_a_part(call) * sizeof(float));
        for_rows_of_part(call, part, parts, lanes_along(source), layer_norm_backward_f32);
    }
}

VECTORIZED static void add_shares(const KernelCall *call, int64_t begin, int64_t end) {
    int64_t length = last_dim(&call->operand[SOURCE], 1);
    for (int64_t first = begin; first < end; first += RUN) {
        int64_t count = lesser(RUN, end - first);
        double sums[RUN] = {0};
        for (int64_t part = 0; part < last_dim(&call->operand[SHARES_OF_SUMS], 3); part++)
            for (int64_t i = 0; i < count; i++)
                sums[i] += shares_of_part(call, part)[first + i];
        for (int64_t i = 0; i < count; i++) {
            const Operand *to = &call->operand[WEIGHT_SUMS + (first + i) / length];
            store_f64(to->dtype, to->data, (first + i) % length * last_stride(to, 1), sums[i]);
        }
    }
}

XStatus cpu_layer_norm_gradients(const KernelCall *call) {
    const Operand *source = &call->operand[SOURCE];
    int64_t parts = last_dim(&call->operand[SHARES_OF_SUMS], 3);
    cpu_for(call, parts, operand_count(source) / parts * NORM_GRADIENT_COST, differentiate_parts);
    cpu_for(call, shares_in_a_part(call), parts, add_shares);
    return XM_OK;
}
