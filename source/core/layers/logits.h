/* The kernels that work on one part of the logits: some of the rows, by some of the classes. The parts of a
 * row come in the order of their classes.
 *
 * SURVEY_LOGITS    Adds the part to each row's log-sum-exp, and with the last part writes the loss.
 * LOGITS_GRADIENT  Turns the part into its gradient. */
#ifndef XMEM_CORE_LAYERS_LOGITS_H
#define XMEM_CORE_LAYERS_LOGITS_H

#include "core/reduce/loss_parameters.h"

/* The operands. The first is the part, a matrix with adjacent columns. The others are vectors over all rows.
 */
enum {
    LOGITS,
    ROW_LABELS,
    LOG_TOTALS, /* f64, with a second axis for the members of a LogTotal */
    LOSSES,     /* or their gradient; either may be f32 for narrower logits */
    PICKED,     /* f64, for the survey alone: the label's logit, blended with the mean one by the smoothing */
    LOGITS_OPERANDS
};

/* The parameters, after those of any cross-entropy. */
enum { FIRST_ROW = LOSS_PARAMETERS, FIRST_CLASS, CLASS_COUNT };

/* Where a vector has its element for a row of the part. */
PORTABLE int64_t row_place(const KernelCall *call, int operand, int64_t row) {
    return ((int64_t)call->parameter[FIRST_ROW] + row) * call->operand[operand].layout.stride[0];
}

PORTABLE double *row_number(const KernelCall *call, int operand, int64_t row) {
    return (double *)call->operand[operand].data + row_place(call, operand, row);
}

/* A log-sum-exp in two terms, since their sum would lose the second beside a huge first. */
typedef struct {
    double greatest; /* logit */
    double excess;   /* -infinity if all logits are, and NaN where the label is not valid */
} LogTotal;

PORTABLE LogTotal *row_log_total(const KernelCall *call, int64_t row) {
    return (LogTotal *)row_number(call, LOG_TOTALS, row);
}

PORTABLE uint64_t row_label(const KernelCall *call, int64_t row) {
    const Operand *labels = &call->operand[ROW_LABELS];
    return load_u64(labels->dtype, labels->data, row_place(call, ROW_LABELS, row));
}

PORTABLE bool row_is_skipped(const KernelCall *call, int64_t row) {
    return skips_label(call, row_label(call, row));
}

PORTABLE bool label_is_valid(const KernelCall *call, int64_t row) {
    return row_label(call, row) < (uint64_t)call->parameter[CLASS_COUNT] || row_is_skipped(call, row);
}

PORTABLE DeferredError label_error(const KernelCall *call, int64_t row) {
    DeferredError error = {call->rule, (int64_t)call->parameter[FIRST_ROW] + row, row_label(call, row),
                           (int64_t)call->parameter[CLASS_COUNT],
                           scalar_is_signed_integer(call->operand[ROW_LABELS].dtype)};
    return error;
}

/* The label's column within the part, or -1. */
PORTABLE int64_t label_column(const KernelCall *call, int64_t row) {
    uint64_t column = row_label(call, row) - (uint64_t)call->parameter[FIRST_CLASS];
    return column < (uint64_t)call->operand[LOGITS].layout.dim[1] ? (int64_t)column : -1;
}

PORTABLE double loss_gradient(const KernelCall *call, int64_t row) {
    return load_f64(call->operand[LOSSES].dtype, call->operand[LOSSES].data, row_place(call, LOSSES, row));
}

/* log(exp(a) + exp(b)), which NaN reaches. */
PORTABLE double log_of_both(double a, double b) {
    if (a == -INFINITY || b == -INFINITY)
        return a == -INFINITY ? b : a;
    return fmax(a, b) + log1p(exp(-fabs(a - b)));
}

PORTABLE LogTotal join_log_totals(LogTotal a, LogTotal b) {
    if (a.excess == -INFINITY || b.excess == -INFINITY)
        return a.excess == -INFINITY ? b : a;
    double greatest = fmax(a.greatest, b.greatest);
    LogTotal both = {greatest,
                     log_of_both(a.greatest - greatest + a.excess, b.greatest - greatest + b.excess)};
    return both;
}

PORTABLE double loss_of_logit(LogTotal total, double logit) {
    return total.greatest - logit + total.excess;
}

/* Ends the survey of a row, whose logits in this part have that log-sum-exp. With smoothing they add so much
 * to the mean logit, and else that is 0. */
PORTABLE void finish_survey(const KernelCall *call, int64_t row, LogTotal log_total, double share_of_mean) {
    const Operand *logits = &call->operand[LOGITS];
    const Operand *losses = &call->operand[LOSSES];
    double smoothing = call->parameter[LOSS_SMOOTHING];
    LogTotal *so_far = row_log_total(call, row);
    double *picked = row_number(call, PICKED, row);
    if (call->parameter[FIRST_CLASS] == 0) {
        so_far->greatest = log_total.greatest;
        so_far->excess = label_is_valid(call, row) ? log_total.excess : NAN;
        *picked = 0;
    } else {
        *so_far = join_log_totals(*so_far, log_total);
    }
    int64_t column = label_column(call, row);
    *picked += smoothing * share_of_mean;
    if (column >= 0)
        *picked +=
            (1 - smoothing) * load_f64(logits->dtype, logits->data, row * logits->layout.stride[0] + column);
    if (call->parameter[FIRST_CLASS] + (double)logits->layout.dim[1] == call->parameter[CLASS_COUNT])
        store_f64(losses->dtype, losses->data, row_place(call, LOSSES, row),
                  row_is_skipped(call, row) ? 0 : loss_of_logit(*so_far, *picked));
}

#endif
