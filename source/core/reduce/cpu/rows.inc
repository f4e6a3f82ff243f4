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

/* For each lane, as moments.h describes. */
typedef struct {
    Real rough_mean[RUN], rest[RUN], scale[RUN];
    Real unit[RUN]; /* if it has_units, and otherwise all are 1 */
    bool has_units;
} NAMED(Moments);

/* A step of x, times the units. */
INLINED const Real *NAMED(open_in_units)(const Band *band, int64_t step, const NAMED(Moments) * moments,
                                         RunBuffer *buffer) {
    const Real *x = step_open(band, SOURCE, step, buffer);
    if (!moments->has_units)
        return x;
    Real *scaled = (Real *)buffer;
    for (int64_t i = 0, lanes = step_lanes(band, step); i < lanes; i++)
        scaled[i] = x[i] * moments->unit[i];
    return scaled;
}

INLINED void NAMED(find_means)(const Band *band, NAMED(Moments) *restrict moments) {
    RunBuffer buffer;
    double sum[RUN];
    for (int64_t i = 0; i < band->lanes; i++)
        sum[i] = 0;
    if (is_centred(band)) {
        EACH_STEP(band, step, lanes) {
            const Real *x = NAMED(open_in_units)(band, step, moments, &buffer);
            for (int64_t i = 0; i < lanes; i++)
                sum[i] += x[i];
        }
    }
    NAMED(total)(band, sum, 1 / (double)band->length, moments->rough_mean);
}

/* For each row, with its rest. */
INLINED void NAMED(find_variances)(const Band *band, NAMED(Moments) *restrict moments,
                                   double *restrict variances) {
    RunBuffer buffer;
    double sum[RUN];
    double squares[RUN];
    double share = 1 / (double)band->length;
    for (int64_t i = 0; i < band->lanes; i++)
        sum[i] = squares[i] = 0;
    EACH_STEP(band, step, lanes) {
        const Real *x = NAMED(open_in_units)(band, step, moments, &buffer);
        for (int64_t i = 0; i < lanes; i++) {
            double distance = x[i] - moments->rough_mean[i];
            sum[i] += distance;
            squares[i] += distance * distance;
        }
    }
    add_lanes(band, sum);
    add_lanes(band, squares);
    for (int64_t i = 0; i < band->rows; i++) {
        double distances = is_centred(band) ? sum[i] : 0;
        double variance = (squares[i] - distances * share * distances) * share;
        variances[i] = variance < 0 ? 0 : variance;
        moments->rest[i] = (Real)(distances * share);
    }
}

/* Replaces the moments of those rows whose spreads show that they are not sound. */
__attribute__((noinline)) static void NAMED(survey_with_care)(const Band *band, NAMED(Moments) * moments,
                                                              const double *spreads) {
    double root_of_epsilon = sqrt(band->call->parameter[NORM_EPSILON]);
    double variances[RUN];
    NAMED(Moments) careful = {.has_units = true};
    for (int64_t row = 0; row < band->rows; row++) {
        double largest = root_of_epsilon;
        for (int64_t column = 0; column < band->length; column++)
            largest = fmax(largest, fabs(get(band, SOURCE, row, column)));
        careful.unit[row] = NAMED(unit_for)((Real)largest);
    }
    NAMED(spread)(band, careful.unit);
    NAMED(find_means)(band, &careful);
    NAMED(find_variances)(band, &careful, variances);
    for (int64_t row = 0; row < band->rows; row++)
        careful.rough_mean[row] += careful.rest[row];
    NAMED(spread)(band, careful.rough_mean);
    NAMED(find_variances)(band, &careful, variances);

    moments->has_units = true;
    for (int64_t row = 0; row < band->rows; row++) {
        moments->unit[row] = 1;
        if (NAMED(moments_are_sound)(moments->rest[row], (Real)spreads[row]))
            continue;
        double root = root_of_epsilon * careful.unit[row];
        if (variances[row] == 0 && root < 1) {
            moments->rough_mean[row] = careful.rough_mean[row] / careful.unit[row];
            moments->rest[row] = 0;
            moments->scale[row] = (Real)(1 / root_of_epsilon);
        } else {
            moments->unit[row] = careful.unit[row];
            moments->rough_mean[row] = careful.rough_mean[row];
            moments->rest[row] = careful.rest[row];
            moments->scale[row] = (Real)(1 / sqrt(variances[row] + root * root));
        }
    }
    NAMED(spread)(band, moments->unit);
    NAMED(spread)(band, moments->rough_mean);
}

VECTORIZED static void NAMED(survey_moments)(const Band *band, NAMED(Moments) *restrict moments) {
    double spreads[RUN];
    int unsound = 0;
    moments->has_units = false;
    NAMED(find_means)(band, moments);
    NAMED(find_variances)(band, moments, spreads);
    for (int64_t i = 0; i < band->rows; i++) {
        spreads[i] += band->call->parameter[NORM_EPSILON];
        moments->scale[i] = (Real)(1 / sqrt(spreads[i]));
        unsound |= !NAMED(moments_are_sound)(moments->rest[i], (Real)spreads[i]);
    }
    if (unsound)
        NAMED(survey_with_care)(band, moments, spreads);
    NAMED(spread)(band, moments->rest);
    NAMED(spread)(band, moments->scale);
}

INLINED Real NAMED(standardized)(const NAMED(Moments) * moments, const Real *x, int64_t lane) {
    return (x[lane] - moments->rough_mean[lane] - moments->rest[lane]) * moments->scale[lane];
}

/* ---- programs ---- */

VECTORIZED static void NAMED(softmax)(const Band *band) {
    RunBuffer buffer[2];
    Real most[RUN];
    Real scale[RUN];
    double total[RUN];
    NAMED(survey_exponentials)(band, most, total);
    for (int64_t i = 0; i < band->rows; i++)
        scale[i] = 1 / (Real)total[i];
    NAMED(spread)(band, scale);
    EACH_STEP(band, step, lanes) {
        const Real *x = step_open(band, SOURCE, step, &buffer[SOURCE]);
        Real *restrict y = step_open(band, RESULT, step, &buffer[RESULT]);
        for (int64_t i = 0; i < lanes; i++)
            y[i] = EXP(x[i] - most[i]) * scale[i];
        step_close(band, step, &buffer[RESULT]);
    }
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
    NAMED(Moments) moments;
    NAMED(survey_moments)(band, &moments);
    EACH_STEP(band, step, lanes) {
        const Real *x = NAMED(open_in_units)(band, step, &moments, &buffer[SOURCE]);
        Real *y = step_open(band, RESULT, step, &buffer[RESULT]);
        for (int64_t i = 0; i < lanes; i++)
            y[i] = NAMED(standardized)(&moments, x, i);
        if (band->call->operand_count > WEIGHT) {
            const Real *weight = step_open(band, WEIGHT, step, &buffer[WEIGHT]);
            for (int64_t i = 0; i < lanes; i++)
                y[i] *= weight[i];
        }
        if (band->call->operand_count > BIAS) {
            const Real *bias = step_open(band, BIAS, step, &buffer[BIAS]);
            for (int64_t i = 0; i < lanes; i++)
                y[i] += bias[i];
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

/* Takes from the gradient its part along the standardized row, and its mean if the row was centred. */
VECTORIZED static void NAMED(layer_norm_backward)(const Band *band) {
    RunBuffer buffer[RESULT_GRADIENT + 1];
    NAMED(Moments) moments;
    Real products[RUN];
    double sums[2][RUN];
    NAMED(survey_moments)(band, &moments);
    for (int64_t i = 0; i < band->lanes; i++)
        sums[0][i] = sums[1][i] = 0;
    EACH_STEP(band, step, lanes) {
        const Real *x = NAMED(open_in_units)(band, step, &moments, &buffer[SOURCE]);
        const Real *given = step_open(band, RESULT_GRADIENT, step, &buffer[RESULT_GRADIENT]);
        const Real *slope = NAMED(weighted)(band, step, given, products);
        for (int64_t i = 0; i < lanes; i++) {
            sums[0][i] += slope[i];
            sums[1][i] += slope[i] * NAMED(standardized)(&moments, x, i);
        }
        if (band->call->id != KERNEL_LAYER_NORM_GRADIENTS)
            continue;
        float *restrict shares = shares_of_part(band->call, band->part) + step_column(band, step);
        for (int64_t i = 0; i < lanes; i++)
            shares[i] += (float)(given[i] * NAMED(standardized)(&moments, x, i));
        if (band->call->operand_count > BIAS_SUMS)
            for (int64_t i = 0; i < lanes; i++)
                shares[band->length + i] += (float)given[i];
    }
    Real mean[RUN];
    Real along[RUN];
    for (int64_t i = 0; !is_centred(band) && i < band->lanes; i++)
        sums[0][i] = 0;
    NAMED(total)(band, sums[0], 1 / (double)band->length, mean);
    NAMED(total)(band, sums[1], 1 / (double)band->length, along);
    EACH_STEP(band, step, lanes) {
        const Real *x = NAMED(open_in_units)(band, step, &moments, &buffer[SOURCE]);
        const Real *given = step_open(band, RESULT_GRADIENT, step, &buffer[RESULT_GRADIENT]);
        const Real *slope = NAMED(weighted)(band, step, given, products);
        Real *restrict result = step_open(band, RESULT, step, &buffer[RESULT]);
        for (int64_t i = 0; i < lanes; i++)
            result[i] =
                (slope[i] - mean[i] - NAMED(standardized)(&moments, x, i) * along[i]) * moments.scale[i];
        for (int64_t i = 0; moments.has_units && i < lanes; i++)
            result[i] *= moments.unit[i];
        step_close(band, step, &buffer[RESULT]);
    }
}

/* Each row's mean of most - x. */
VECTORIZED static void NAMED(survey_deficits)(const Band *band, const Real *most, double *restrict deficit) {
    RunBuffer buffer;
    double share = 1 / (double)band->length;
    for (int64_t i = 0; i < band->lanes; i++)
        deficit[i] = 0;
    EACH_STEP(band, step, lanes) {
        const Real *x = step_open(band, SOURCE, step, &buffer);
        for (int64_t i = 0; i < lanes; i++)
            deficit[i] += ((double)most[i] - x[i]) * share;
    }
    add_lanes(band, deficit);
}

static void NAMED(loss)(const Band *band) {
    double smoothing = band->call->parameter[LOSS_SMOOTHING];
    Real most[RUN];
    double total[RUN];
    double mean_deficit[RUN];
    NAMED(survey_exponentials)(band, most, total);
    if (smoothing > 0)
        NAMED(survey_deficits)(band, most, mean_deficit);
    for (int64_t row = 0; row < band->rows; row++) {
        int64_t label = label_of(band, row);
        double deficit = label < 0 ? NAN : most[row] - get(band, SOURCE, row, label);
        if (smoothing > 0)
            deficit = (1 - smoothing) * deficit + smoothing * mean_deficit[row];
        put(band, row, 0, label == SKIPPED ? 0 : deficit + log(total[row]));
    }
}

/* Writes exp(x - most) * scale - shift, or zeros where a row is not `kept`. */
VECTORIZED static void NAMED(write_slopes)(const Band *band, const Real *most, Real *scale, Real *shift,
                                           Real *kept) {
    RunBuffer buffer[2];
    NAMED(spread)(band, scale);
    NAMED(spread)(band, shift);
    NAMED(spread)(band, kept);
    EACH_STEP(band, step, lanes) {
        const Real *x = step_open(band, SOURCE, step, &buffer[SOURCE]);
        Real *restrict y = step_open(band, RESULT, step, &buffer[RESULT]);
        for (int64_t i = 0; i < lanes; i++)
            y[i] = EXP(x[i] - most[i]) * scale[i] - shift[i];
        if (band->call->parameter[LOSS_SKIPS] != 0)
            for (int64_t i = 0; i < lanes; i++)
                y[i] = kept[i] != 0 ? y[i] : 0;
        step_close(band, step, &buffer[RESULT]);
    }
}

static void NAMED(loss_gradient)(const Band *band) {
    double smoothing = band->call->parameter[LOSS_SMOOTHING];
    double even = smoothing / (double)band->length; /* the target of a class that is not the label */
    Real most[RUN];
    Real scale[RUN];
    Real shift[RUN];
    Real kept[RUN];
    double total[RUN];
    NAMED(survey_exponentials)(band, most, total);
    for (int64_t row = 0; row < band->rows; row++) {
        int64_t label = label_of(band, row);
        double given = label < 0 ? NAN : get(band, LOSS_GRADIENT, row, 0);
        scale[row] = (Real)(given / total[row]);
        shift[row] = (Real)(smoothing > 0 ? given * even : 0);
        kept[row] = label == SKIPPED ? 0 : 1;
    }
    NAMED(write_slopes)(band, most, scale, shift, kept);
    for (int64_t row = 0; row < band->rows; row++) {
        int64_t label = label_of(band, row);
        if (label >= 0)
            put(band, row, label,
                get(band, LOSS_GRADIENT, row, 0) *
                    (exp(get(band, SOURCE, row, label) - most[row]) / total[row] - (1 - smoothing + even)));
    }
}

#undef Real
#undef NAMED
#undef EXP
