/* The work on one row, in the wide type Real. logits.c includes it once for each, and NAMED tells the copies
 * apart. */

/* Each position in a run keeps its own greatest number and total, so that the loops are plain ones. */
VECTORIZED static LogTotal NAMED(log_total)(const KernelCall *call, int64_t row) {
    int64_t length = last_dim(&call->operand[LOGITS], 1);
    int64_t used = lesser(RUN, length);
    RunBuffer buffer;
    Real greatest[RUN];
    double totals[RUN];
    for (int64_t i = 0; i < used; i++) {
        greatest[i] = -INFINITY;
        totals[i] = 0;
    }
    for (int64_t column = 0; column < length; column += RUN) {
        const Real *x = run_open(run_at(call, row, column), &buffer);
        for (int64_t i = 0, count = lesser(used, length - column); i < count; i++)
            greatest[i] = x[i] > greatest[i] ? x[i] : greatest[i];
    }
    Real most = -INFINITY;
    for (int64_t i = 0; i < used; i++)
        most = greatest[i] > most ? greatest[i] : most;
    most = most == -INFINITY ? 0 : most;
    for (int64_t column = 0; column < length; column += RUN) {
        const Real *x = run_open(run_at(call, row, column), &buffer);
        for (int64_t i = 0, count = lesser(used, length - column); i < count; i++)
            totals[i] += EXP(x[i] - most);
    }
    double total = 0;
    for (int64_t i = 0; i < used; i++)
        total += totals[i];
    return (LogTotal){most, log(total)};
}

VECTORIZED static double NAMED(share_of_mean)(const KernelCall *call, int64_t row) {
    double share = 1 / call->parameter[CLASS_COUNT];
    RunBuffer buffer;
    double sums[RUN] = {0};
    for (int64_t column = 0; column < last_dim(&call->operand[LOGITS], 1); column += RUN) {
        Run run = run_at(call, row, column);
        const Real *x = run_open(run, &buffer);
        for (int64_t i = 0; i < run.count; i++)
            sums[i] += x[i] * share;
    }
    for (int64_t i = 1; i < RUN; i++)
        sums[0] += sums[i];
    return sums[0];
}

VECTORIZED static void NAMED(gradient)(const KernelCall *call, int64_t row) {
    LogTotal log_total = *row_log_total(call, row);
    Real greatest = (Real)log_total.greatest;
    Real excess = (Real)log_total.excess;
    Real given = (Real)loss_gradient(call, row);
    double smoothing = call->parameter[LOSS_SMOOTHING];
    Real even = (Real)(smoothing / call->parameter[CLASS_COUNT]); /* the target of any other class */
    int64_t label = label_column(call, row);
    RunBuffer buffer;
    for (int64_t column = 0; column < last_dim(&call->operand[LOGITS], 1); column += RUN) {
        Run run = run_at(call, row, column);
        Real *x = run_open(run, &buffer);
        bool has_label = label >= column && label < column + run.count;
        double picked = has_label ? x[label - column] : 0;
        for (int64_t i = 0; i < run.count; i++)
            x[i] = given * (EXP(x[i] - greatest - excess) - even);
        if (has_label)
            x[label - column] = (Real)(given * (expm1(-loss_of_logit(log_total, picked)) + smoothing - even));
        run_close(run, &buffer);
    }
}

#undef Real
#undef NAMED
#undef EXP
