/* Kernels that sum many terms: sums and cross-entropy. They accumulate in f64 whatever the dtype, as one
 * running sum in f32 would lose a long row's small terms. */
#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/index.h"

/* ---- sums ---- */

/* A run of sums advances together, so that summing columns reads whole rows. */
static void sum_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Operand *sums = &call->operand[0];
    const Operand *terms = &call->operand[1];
    const Operand *across = &call->operand[2];
    int64_t term_count = operand_count(across);
    int64_t stride = last_stride(terms, 1);
    for (int64_t index = begin; index < end;) {
        int64_t count = run_length(sums, index, end);
        int64_t first = operand_offset(terms, index);
        double total[RUN] = {0};
        for (int64_t term = 0; term < term_count; term++) {
            int64_t offset = first + operand_offset(across, term);
            for (int64_t i = 0; i < count; i++)
                total[i] += load_f64(terms->dtype, terms->data, offset + i * stride);
        }
        for (int64_t i = 0; i < count; i++)
            store_f64(sums->dtype, sums->data, operand_offset(sums, index + i), total[i]);
        index += count;
    }
}

XStatus cpu_sum(const KernelCall *call) {
    int64_t cost = lesser(operand_count(&call->operand[2]), 2048); /* parts stay some cache lines wide */
    cpu_for(call, operand_count(&call->operand[0]), cost, sum_part);
    return XM_OK;
}

/* ---- cross-entropy ---- */

enum { EXP_COST = 16 };

typedef struct {
    const Operand *logits;
    int64_t offset, classes;
    uint64_t label; /* a negative one is very large */
    double most;    /* the greatest logit */
    double total;   /* of exp(logit - most) */
} Row;

static double logit_at(const Row *row, int64_t column) {
    return load_f64(row->logits->dtype, row->logits->data,
                    row->offset + column * last_stride(row->logits, 1));
}

static bool is_labelled(const Row *row) {
    return row->label < (uint64_t)row->classes;
}

static Row survey_row(const KernelCall *call, int64_t index) {
    const Operand *logits = &call->operand[1];
    Row row = {.logits = logits,
               .offset = offset_over(&logits->layout, logits->layout.rank - 1, index),
               .classes = last_dim(logits, 1),
               .label = index_at(&call->operand[2], index),
               .most = -INFINITY};
    for (int64_t column = 0; column < row.classes; column++)
        row.most = logit_at(&row, column) > row.most ? logit_at(&row, column) : row.most;
    for (int64_t column = 0; column < row.classes; column++)
        row.total += exp(logit_at(&row, column) - row.most);
    return row;
}

static void loss_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Operand *losses = &call->operand[0];
    for (int64_t index = begin; index < end; index++) {
        Row row = survey_row(call, index);
        double loss =
            is_labelled(&row) ? row.most - logit_at(&row, (int64_t)row.label) + log(row.total) : NAN;
        store_f64(losses->dtype, losses->data, index, loss);
    }
}

static void gradient_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Operand *result = &call->operand[0];
    const Operand *gradient = &call->operand[3];
    for (int64_t index = begin; index < end; index++) {
        Row row = survey_row(call, index);
        double scale = load_f64(gradient->dtype, gradient->data, operand_offset(gradient, index));
        if (!is_labelled(&row))
            scale = NAN;
        for (int64_t column = 0; column < row.classes; column++) {
            double excess =
                exp(logit_at(&row, column) - row.most) / row.total - ((uint64_t)column == row.label);
            store_f64(result->dtype, result->data, index * row.classes + column, scale * excess);
        }
    }
}

static XStatus check_labels(const KernelCall *call, int64_t classes) {
    const Operand *labels = &call->operand[2];
    int64_t rows = operand_count(labels);
    for (int64_t row = 0; row < rows; row++)
        if (index_at(labels, row) >= (uint64_t)classes)
            return cpu_mistake(call, index_mistake(call, labels, row, classes));
    return XM_OK;
}

static XStatus over_rows(const KernelCall *call, KernelPart *part) {
    int64_t classes = last_dim(&call->operand[1], 1);
    cpu_for(call, operand_count(&call->operand[2]), lesser(classes, INT32_MAX) * EXP_COST, part);
    return check_labels(call, classes);
}

XStatus cpu_cross_entropy(const KernelCall *call) {
    return over_rows(call, loss_part);
}

XStatus cpu_cross_entropy_backward(const KernelCall *call) {
    return over_rows(call, gradient_part);
}
