/* The programs for a band of rows, in the wide type Real. rows.c includes them once for each, and NAMED tells
 * the copies apart. They gather in each lane, work out for each row, and then spread that over its lanes. */

INLINED void NAMED(spread)(const Band *band, Real *values) {
    Real value = values[0];
    for (int64_t i = 0, lanes = band->is_along ? band->lanes : 0; i < lanes; i++)
        values[i] = value;
}

/* Gives each lane the sum of its row, times a factor. */
INLINED void NAMED(total)(const Band *band, double *sums, double factor, Real *values) {
    add_lanes(band, sums);
    for (int64_t i = 0; i < band->lanes; i++)
        values[i] = (Real)(sums[band->is_along ? 0 : i] * factor);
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
    NAMED(total)(band, sum, share, rough_mean);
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

VECTORIZED static void NAMED(softmax_backward)(const Band *band) {
    RunBuffer buffer[RESULT_GRADIENT + 1];
    bool logarithm = band->call->parameter[0] != 0;
    double sums[RUN];
    Real sum[RUN];
    for (int64_t i = 0; i < band->lanes; i++)
        sums[i] = 0;
    EACH_STEP(band, step, lanes) {
        const Real *y = step_open(band, SOURCE, step, &buffer[SOURCE]);
        const Real *given = step_open(band, RESULT_GRADIENT, step, &buffer[RESULT_GRADIENT]);
        for (int64_t i = 0; i < lanes; i++)
            sums[i] += logarithm ? given[i] : given[i] * y[i];
    }
    NAMED(total)(band, sums, 1, sum);
    EACH_STEP(band, step, lanes) {
        const Real *y = step_open(band, SOURCE, step, &buffer[SOURCE]);
        const Real *given = step_open(band, RESULT_GRADIENT, step, &buffer[RESULT_GRADIENT]);
        Real *restrict result = step_open(band, RESULT, step, &buffer[RESULT]);
        if (logarithm)
            for (int64_t i = 0; i < lanes; i++)
                result[i] = given[i] - EXP(y[i]) * sum[i];
        else
            for (int64_t i = 0; i < lanes; i++)
                result[i] = y[i] * (given[i] - sum[i]);
        step_close(band, step, &buffer[RESULT]);
    }
}

/* The gradient of a step's standardized numbers, from that of its results. */
INLINED const Real *NAMED(weighted)(const Band *band, int64_t step, const Real *given,
                                    Real *restrict products) {
    if (band->call->operand_count <= NORM_WEIGHT)
        return given;
    RunBuffer buffer;
    const Real *weight = step_open(band, NORM_WEIGHT, step, &buffer);
    for (int64_t i = 0, lanes = step_lanes(band, step); i < lanes; i++)
        products[i] = given[i] * weight[i];
    return products;
}

/* Takes from the gradient its mean, and its part along the standardized row. */
VECTORIZED static void NAMED(layer_norm_backward)(const Band *band) {
    RunBuffer buffer[RESULT_GRADIENT + 1];
    Real rough_mean[RUN];
    Real rest[RUN];
    Real scale[RUN];
    Real products[RUN];
    double sums[2][RUN];
    NAMED(survey_moments)(band, rough_mean, rest, scale);
    for (int64_t i = 0; i < band->lanes; i++)
        sums[0][i] = sums[1][i] = 0;
    EACH_STEP(band, step, lanes) {
        const Real *x = step_open(band, SOURCE, step, &buffer[SOURCE]);
        const Real *given = step_open(band, RESULT_GRADIENT, step, &buffer[RESULT_GRADIENT]);
        const Real *slope = NAMED(weighted)(band, step, given, products);
        for (int64_t i = 0; i < lanes; i++) {
            sums[0][i] += slope[i];
            sums[1][i] += slope[i] * (x[i] - rough_mean[i] - rest[i]) * scale[i];
        }
        if (band->call->id != KERNEL_LAYER_NORM_GRADIENTS)
            continue;
        float *restrict of_weight = shares_of_part(band->call, band->part) + step_column(band, step);
        float *restrict of_bias = of_weight + band->length;
        for (int64_t i = 0; i < lanes; i++) {
            of_weight[i] += (float)(given[i] * (x[i] - rough_mean[i] - rest[i]) * scale[i]);
            of_bias[i] += (float)given[i];
        }
    }
    Real mean[RUN];
    Real along[RUN];
    NAMED(total)(band, sums[0], 1 / (double)band->length, mean);
    NAMED(total)(band, sums[1], 1 / (double)band->length, along);
    EACH_STEP(band, step, lanes) {
        const Real *x = step_open(band, SOURCE, step, &buffer[SOURCE]);
        const Real *given = step_open(band, RESULT_GRADIENT, step, &buffer[RESULT_GRADIENT]);
        const Real *slope = NAMED(weighted)(band, step, given, products);
        Real *restrict result = step_open(band, RESULT, step, &buffer[RESULT]);
        for (int64_t i = 0; i < lanes; i++)
            result[i] =
                (slope[i] - mean[i] - (x[i] - rough_mean[i] - rest[i]) * scale[i] * along[i]) * scale[i];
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
