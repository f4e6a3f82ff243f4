/* Softmax, layer norm and cross-entropy. Their sums are kept in f64. */
#include "core/cpu/vector.h"
#include "core/reduce/cpu/band.h"

enum { EXP_COST = 16, NORM_COST = 4 };

#define EACH_STEP(band, step, lanes) \
    for (int64_t step = 0, lanes; (lanes) = step_lanes(band, step), (step) < (band)->steps; (step)++)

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

/* -1 if it is no class. */
static int64_t label_of(const Band *band, int64_t row) {
    uint64_t label =
        load_u64(band->line[LABELS].dtype, band->line[LABELS].data, band_offset(band, LABELS, row, 0));
    return label < (uint64_t)band->length ? (int64_t)label : -1;
}

#define Real float
#define NAMED(name) name##_f32
#define EXP expf
#include "core/reduce/cpu/rows.inc"

#define Real double
#define NAMED(name) name##_f64
#define EXP exp
#include "core/reduce/cpu/rows.inc"

static XStatus run_program(const KernelCall *call, int64_t cost, BandWork *in_f32, BandWork *in_f64) {
    const Operand *source = &call->operand[SOURCE];
    /* More lanes along a row make fewer steps, but take longer to merge. */
    int64_t lanes_along = last_dim(source, 1) < 2048 ? RUN / 4 : RUN;
    for_each_band(call, last_dim(source, 1), RUN, lanes_along, cost,
                  source->dtype == XM_F64 ? in_f64 : in_f32);
    return XM_OK;
}

static XStatus check_labels(const KernelCall *call) {
    const Operand *labels = &call->operand[LABELS];
    int64_t classes = last_dim(labels, 1);
    for (int64_t row = 0, rows = row_count(labels); row < rows; row++) {
        uint64_t label =
            load_u64(labels->dtype, labels->data, offset_over(&labels->layout, labels->layout.rank - 1, row));
        if (label >= (uint64_t)classes)
            return cpu_mistake(
                call, (Mistake){call->rule, row, label, classes, lane_is_signed_integer(labels->dtype)});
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
