/* The programs for a band of rows, in the wide type Real. rows.c includes them once for each, and NAMED tells the
 * copies apart. Whatever is known of a row is known in each of its lanes. */

/* ---- surveys ---- */

/* Each row's greatest number, and its total of exp(x - most), which NaN reaches. */
VECTORIZED static void NAMED(survey_exponentials)(const Band *band, Real *restrict most, double *restrict total) {
    RunBuffer buffer;
    for (int64_t i = 0; i < band->lanes; i++) {
        most[i] = -INFINITY;
        total[i] = 0;
    }
    EACH_STEP(band, step, lanes) {
        const Real *x = run_open(band_run(band, SOURCE, step), &buffer);
        for (int64_t i = 0; i < lanes; i++)
            most[i] = x[i] > most[i] ? x[i] : most[i];
    }
    if (band->is_along) {
        Real greatest = -INFINITY;
        for (int64_t i = 0; i < band->lanes; i++)
            greatest = most[i] > greatest ? most[i] : greatest;
        for (int64_t i = 0; i < band->lanes; i++)
            most[i] = greatest;
    }
    EACH_STEP(band, step, lanes) {
        const Real *x = run_open(band_run(band, SOURCE, step), &buffer);
        for (int64_t i = 0; i < lanes; i++)
            total[i] += EXP(x[i] - most[i]);
    }
    share_sums(band, total);
}

/* (x - rough_mean - rest) * scale is standardized. The second pass finds what the first one's mean was off by. */
VECTORIZED static void NAMED(survey_moments)(const Band *band, Real *restrict rough_mean, Real *restrict rest, Real *restrict scale) {
    RunBuffer buffer;
    double sum[RUN];
    double squares[RUN];
    double share = 1 / (double)band->length;
    for (int64_t i = 0; i < band->lanes; i++)
        sum[i] = 0;
    EACH_STEP(band, step, lanes) {
        const Real *x = run_open(band_run(band, SOURCE, step), &buffer);
        for (int64_t i = 0; i < lanes; i++)
            sum[i] += x[i];
    }
    share_sums(band, sum);
    for (int64_t i = 0; i < band->lanes; i++) {
        rough_mean[i] = (Real)(sum[i] * share);
        sum[i] = squares[i] = 0;
    }
    EACH_STEP(band, step, lanes) {
        const Real *x = run_open(band_run(band, SOURCE, step), &buffer);
        for (int64_t i = 0; i < lanes; i++) {
            double distance = x[i] - rough_mean[i];
            sum[i] += distance;
            squares[i] += distance * distance;
        }
    }
    share_sums(band, sum);
    share_sums(band, squares);
    for (int64_t i = 0; i < band->lanes; i++) {
        double variance = (squares[i] - sum[i] * share * sum[i]) * share;
        rest[i] = (Real)(sum[i] * share);
        scale[i] = (Real)(1 / sqrt((variance < 0 ? 0 : variance) + band->call->parameter[0]));
    }
}

/* ---- programs ---- */

/* Writes exp(x - most) * scale. */
VECTORIZED static void NAMED(write_exponentials)(const Band *band, const Real *most, const Real *scale) {
    RunBuffer buffer[2];
    EACH_STEP(band, step, lanes) {
        const Real *x = run_open(band_run(band, SOURCE, step), &buffer[SOURCE]);
        Real *restrict y = run_open(band_run(band, RESULT, step), &buffer[RESULT]);
        for (int64_t i = 0; i < lanes; i++)
            y[i] = EXP(x[i] - most[i]) * scale[i];
        run_close(band_run(band, RESULT, step), &buffer[RESULT]);
    }
}

static void NAMED(softmax)(const Band *band) {
    Real most[RUN];
    Real scale[RUN];
    double total[RUN];
    NAMED(survey_exponentials)(band, most, total);
    for (int64_t i = 0; i < band->lanes; i++)
        scale[i] = 1 / (Real)total[i];
    NAMED(write_exponentials)(band, most, scale);
}

VECTORIZED static void NAMED(log_softmax)(const Band *band) {
    RunBuffer buffer[2];
    Real most[RUN];
    Real log_total[RUN];
    double total[RUN];
    NAMED(survey_exponentials)(band, most, total);
    for (int64_t i = 0; i < band->lanes; i++)
        log_total[i] = (Real)log(total[i]);
    EACH_STEP(band, step, lanes) {
        const Real *x = run_open(band_run(band, SOURCE, step), &buffer[SOURCE]);
        Real *y = run_open(band_run(band, RESULT, step), &buffer[RESULT]);
        for (int64_t i = 0; i < lanes; i++)
            y[i] = x[i] - most[i] - log_total[i];
        run_close(band_run(band, RESULT, step), &buffer[RESULT]);
    }
}

VECTORIZED static void NAMED(layer_norm)(const Band *band) {
    RunBuffer buffer[MAX_OPERANDS];
    Real rough_mean[RUN];
    Real rest[RUN];
    Real scale[RUN];
    NAMED(survey_moments)(band, rough_mean, rest, scale);
    EACH_STEP(band, step, lanes) {
        const Real *x = run_open(band_run(band, SOURCE, step), &buffer[SOURCE]);
        Real *y = run_open(band_run(band, RESULT, step), &buffer[RESULT]);
        for (int64_t i = 0; i < lanes; i++)
            y[i] = (x[i] - rough_mean[i] - rest[i]) * scale[i];
        if (band->call->operand_count > WEIGHT) {
            const Real *weight = run_open(band_run(band, WEIGHT, step), &buffer[WEIGHT]);
            const Real *bias = run_open(band_run(band, BIAS, step), &buffer[BIAS]);
            for (int64_t i = 0; i < lanes; i++)
                y[i] = y[i] * weight[i] + bias[i];
        }
        run_close(band_run(band, RESULT, step), &buffer[RESULT]);
    }
}

static void NAMED(loss)(const Band *band) {
    Real most[RUN];
    double total[RUN];
    NAMED(survey_exponentials)(band, most, total);
    for (int64_t row = 0; row < band->rows; row++) {
        int64_t label = label_of(band, row);
        put(band, row, 0, label < 0 ? NAN : most[row] - get(band, SOURCE, row, label) + log(total[row]));
    }
}

static void NAMED(loss_gradient)(const Band *band) {
    Real most[RUN];
    Real scale[RUN];
    double total[RUN];
    NAMED(survey_exponentials)(band, most, total);
    for (int64_t i = 0; i < band->lanes; i++) {
        int64_t row = band->is_along ? 0 : i;
        scale[i] = (Real)(label_of(band, row) < 0 ? NAN : get(band, LOSS_GRADIENT, row, 0) / total[i]);
    }
    NAMED(write_exponentials)(band, most, scale);
    for (int64_t row = 0; row < band->rows; row++) {
        int64_t label = label_of(band, row);
        if (label >= 0)
            put(band, row, label, get(band, LOSS_GRADIENT, row, 0) * (exp(get(band, SOURCE, row, label) - most[row]) / total[row] - 1));
    }
}

#undef Real
#undef NAMED
#undef EXP
