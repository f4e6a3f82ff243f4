/* The programs for a band of rows, in the wide type Real. rows.c includes them once for each, and NAMED tells
 * the copies apart. They gather in each lane, work out for each row, and then spread that over its lanes. */

INLINED void NAMED(spread)(const Band *band, Real *values) {
    Real value = values[0];
    for (int64_t i = 0, lanes = band->is_along ? band->lanes : 0; i < lanes; i++)
        values[i] = value;
}

/* ---- surveys ---- */

/* Each row's greatest number, and its total of exp(x - most), which NaN reaches. */
VECTORIZED static void NAMED(survey_exponentials)(const Band *band, Real *restrict most,
                                                  double *restrict total) {
    RunBuffer buffer;
    for (int64_t i = 0; i < band->lanes; i++) {
        most[i] = -INFINITY;
        total[i] = 0;
    }
    EACH_STEP(band, step, lanes) {
        const Real *x = step_open(band, SOURCE, step, &buffer);
        for (int64_t i = 0; i < lanes; i++)
            most[i] = x[i] > most[i] ? x[i] : most[i];
    }
    for (int64_t left = band->is_along ? band->lanes : 1; left > 1; left -= left / 2) {
        const Real *upper = most + left - left / 2;
        for (int64_t i = 0; i < left / 2; i++)
            most[i] = upper[i] > most[i] ? upper[i] : most[i];
    }
    NAMED(spread)(band, most);
    EACH_STEP(band, step, lanes) {
        const Real *x = step_open(band, SOURCE, step, &buffer);
        for (int64_t i = 0; i < lanes; i++)
            total[i] += EXP(x[i] - most[i]);
    }
    add_lanes(band, total);
}

/* (x - rough_mean - rest) * scale is standardized. The second pass finds what the first one's mean was off
 * by. */
VECTORIZED static void NAMED(survey_moments)(const Band *band, Real *restrict rough_mean, Real *restrict rest,
                                             Real *restrict scale) {
    RunBuffer buffer;
    double sum[RUN];
    double squares[RUN];
    double share = 1 / (double)band->length;
    for (int64_t i = 0; i < band->lanes; i++)
        sum[i] = 0;
    EACH_STEP(band, step, lanes) {
        const Real *x = step_open(band, SOURCE, step, &buffer);
        for (int64_t i = 0; i < lanes; i++)
            sum[i] += x[i];
    }
    add_lanes(band, sum);
    for (int64_t row = 0; row < band->rows; row++)
        rough_mean[row] = (Real)(sum[row] * share);
    NAMED(spread)(band, rough_mean);
    for (int64_t i = 0; i < band->lanes; i++)
        sum[i] = squares[i] = 0;
    EACH_STEP(band, step, lanes) {
        const Real *x = step_open(band, SOURCE, step, &buffer);
        for (int64_t i = 0; i < lanes; i++) {
            double distance = x[i] - rough_mean[i];
            sum[i] += distance;
            squares[i] += distance * distance;
        }
    }
    add_lanes(band, sum);
    add_lanes(band, squares);
    for (int64_t i = 0; i < band->rows; i++) {
        double variance = (squares[i] - sum[i] * share * sum[i]) * share;
        rest[i] = (Real)(sum[i] * share);
        scale[i] = (Real)(1 / sqrt((variance < 0 ? 0 : variance) + band->call->parameter[0]));
    }
    NAMED(spread)(band, rest);
    NAMED(spread)(band, scale);
}

/* ---- programs ---- */

/* Writes exp(x - most) times each row's scale. */
VECTORIZED static void NAMED(write_exponentials)(const Band *band, const Real *most, Real *scale) {
    RunBuffer buffer[2];
    NAMED(spread)(band, scale);
    EACH_STEP(band, step, lanes) {
        const Real *x = step_open(band, SOURCE, step, &buffer[SOURCE]);
        Real *restrict y = step_open(band, RESULT, step, &buffer[RESULT]);
        for (int64_t i = 0; i < lanes; i++)
            y[i] = EXP(x[i] - most[i]) * scale[i];
        step_close(band, step, &buffer[RESULT]);
    }
}

static void NAMED(softmax)(const Band *band) {
    Real most[RUN];
    Real scale[RUN];
    double total[RUN];
    NAMED(survey_exponentials)(band, most, total);
    for (int64_t i = 0; i < band->rows; i++)
        scale[i] = 1 / (Real)total[i];
    NAMED(write_exponentials)(band, most, scale);
}

VECTORIZED static void NAMED(log_softmax)(const Band *band) {
    RunBuffer buffer[2];
    Real most[RUN];
    Real log_total[RUN];
    double total[RUN];
    NAMED(survey_exponentials)(band, most, total);
    for (int64_t i = 0; i < band->rows; i++)
        log_total[i] = (Real)log(total[i]);
    NAMED(spread)(band, log_total);
    EACH_STEP(band, step, lanes) {
        const Real *x = step_open(band, SOURCE, step, &buffer[SOURCE]);
        Real *y = step_open(band, RESULT, step, &buffer[RESULT]);
        for (int64_t i = 0; i < lanes; i++)
            y[i] = x[i] - most[i] - log_total[i];
        step_close(band, step, &buffer[RESULT]);
    }
}

VECTORIZED static void NAMED(layer_norm)(const Band *band) {
    RunBuffer buffer[REDUCE_OPERANDS];
    Real rough_mean[RUN];
    Real rest[RUN];
    Real scale[RUN];
    NAMED(survey_moments)(band, rough_mean, rest, scale);
    EACH_STEP(band, step, lanes) {
        const Real *x = step_open(band, SOURCE, step, &buffer[SOURCE]);
        Real *y = step_open(band, RESULT, step, &buffer[RESULT]);
        for (int64_t i = 0; i < lanes; i++)
            y[i] = (x[i] - rough_mean[i] - rest[i]) * scale[i];
        if (band->call->operand_count > WEIGHT) {
            const Real *weight = step_open(band, WEIGHT, step, &buffer[WEIGHT]);
            const Real *bias = step_open(band, BIAS, step, &buffer[BIAS]);
            for (int64_t i = 0; i < lanes; i++)
                y[i] = y[i] * weight[i] + bias[i];
        }
        step_close(band, step, &buffer[RESULT]);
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
    for (int64_t row = 0; row < band->rows; row++)
        scale[row] = (Real)(label_of(band, row) < 0 ? NAN : get(band, LOSS_GRADIENT, row, 0) / total[row]);
    NAMED(write_exponentials)(band, most, scale);
    for (int64_t row = 0; row < band->rows; row++) {
        int64_t label = label_of(band, row);
        if (label >= 0)
            put(band, row, label,
                get(band, LOSS_GRADIENT, row, 0) *
                    (exp(get(band, SOURCE, row, label) - most[row]) / total[row] - 1));
    }
}

#undef Real
#undef NAMED
#undef EXP
