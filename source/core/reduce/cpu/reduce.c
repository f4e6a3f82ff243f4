/* One stage of a reduction. It accumulates in f64 whatever the float, as a running sum in f32 would lose a
 * long row's small terms. */
#include "core/cpu/vector.h"
#include "core/reduce/cpu/band.h"
#include "core/reduce/reduction.h"

/* A Partial for each lane of a band across rows. A place is kept as the number of its step, and a count not
 * at all. */
typedef struct {
    union {
        double real[MOST_LANES];
        int64_t whole[MOST_LANES];
    };
    int64_t step[MOST_LANES];
    double mean[MOST_LANES], squares[MOST_LANES];
} Tally;

/* Some steps of a band as arrays, `apart` numbers from one another. */
typedef struct {
    const void *numbers;
    int64_t apart, lanes;
    int64_t first, end;
} Steps;

/* ---- loops ---- */

/* Welford's update, where the term is `share` of the terms so far. */
static inline void add_to_variance(Tally *tally, int64_t lane, double term, double share) {
    double distance = term - tally->real[lane];
    double gap = distance - tally->mean[lane];
    tally->mean[lane] += gap * share;
    tally->squares[lane] += gap * (distance - tally->mean[lane]);
}

static inline void add_to_extreme(Tally *tally, int64_t lane, double key) {
    double best = tally->real[lane];
    tally->real[lane] = (key > best) | isnan(key) ? key : best;
}

static inline void add_to_place(Tally *tally, int64_t lane, double key, int64_t step) {
    double best = tally->real[lane];
    int64_t beats = -(int64_t)KEY_BEATS(key, best);
    tally->step[lane] ^= (tally->step[lane] ^ step) & beats;
    add_to_extreme(tally, lane, key);
}

#define Real float
#define Bits int32_t
#define MAGNITUDE INT32_MAX
#define NAMED(name) name##_f32
#include "core/reduce/cpu/reduce.inc"

#define Real double
#define Bits int64_t
#define MAGNITUDE INT64_MAX
#define NAMED(name) name##_f64
#include "core/reduce/cpu/reduce.inc"

VECTORIZED static void add_steps_u64(const Reduction *how, Tally *restrict tally, Steps steps) {
    uint64_t flips = key_flips(how);
    for (int64_t step = steps.first; step < steps.end; step++) {
        const uint64_t *term = (const uint64_t *)steps.numbers + (step - steps.first) * steps.apart;
        for (int64_t i = 0; how->kind == REDUCE_SUM && i < steps.lanes; i++)
            tally->whole[i] = (int64_t)((uint64_t)tally->whole[i] + term[i]);
        for (int64_t i = 0; how->kind != REDUCE_SUM && i < steps.lanes; i++) {
            int64_t key = (int64_t)(term[i] ^ flips);
            int64_t best = tally->whole[i];
            tally->step[i] ^= (tally->step[i] ^ step) & -(int64_t)(key > best);
            tally->whole[i] = key > best ? key : best;
        }
    }
}

VECTORIZED static void add_array_u64(const Reduction *how, Partial *partial, const uint64_t *terms,
                                     int64_t count, int64_t first) {
    if (how->kind == REDUCE_SUM) {
        uint64_t sum = (uint64_t)partial->value.whole;
        for (int64_t i = 0; i < count; i++)
            sum += terms[i];
        partial->value.whole = (int64_t)sum;
        return;
    }
    uint64_t flips = key_flips(how);
    int64_t best = INT64_MIN;
    for (int64_t i = 0; i < count; i++)
        best = (int64_t)(terms[i] ^ flips) > best ? (int64_t)(terms[i] ^ flips) : best;
    if (best <= partial->value.whole)
        return;
    int64_t place = 0;
    while (place < count - 1 && (int64_t)(terms[place] ^ flips) != best)
        place++;
    *partial = (Partial){{.whole = best}, first + place};
}

/* ---- bands ---- */

/* The dtype of the arrays that the loops take. */
static XDType wide_dtype(const Reduction *how) {
    return how->is_whole || scalar_is_float(how->scalar) ? scalar_wide(how->scalar) : XM_F64;
}

typedef union {
    float f32[MOST_LANES];
    double f64[MOST_LANES];
    uint64_t u64[MOST_LANES];
} TermBuffer;

static inline bool terms_are_arrays(const Reduction *how, const Band *band) {
    return band->is_array[SOURCE] && wide_dtype(how) == how->scalar;
}

static inline const void *open_terms(const Reduction *how, const Band *band, int64_t step,
                                     TermBuffer *buffer) {
    if (terms_are_arrays(how, band))
        return step_address(band, SOURCE, step);
    Run run = step_run(band, SOURCE, step);
    run_widen(run, buffer);
    if (!how->is_whole && !scalar_is_float(how->scalar))
        for (int64_t i = 0; i < run.count; i++)
            buffer->f64[i] = integer_to_real(how->scalar, buffer->u64[i]);
    return buffer;
}

/* Only terms of f64 can overflow the loops' sums. */
static bool can_overflow(const Reduction *how) {
    return how->scalar == XM_F64 && !seeks_extreme(how);
}

/* Term by term, which is slow but shrinks what would overflow. */
static Partial reduce_with_care(const Reduction *how, const Band *band, int64_t row) {
    Partial partial = partial_empty(how);
    for (int64_t i = 0; i < band->length && !isnan(partial_total(how, partial)); i++) {
        int64_t offset = band_offset(band, SOURCE, row, band->first_column + i);
        partial = partial_merge(how, partial, partial_of_term(how, band->line[SOURCE].data, offset, 0));
    }
    return partial;
}

static inline void deliver(const Reduction *how, const Band *band, int64_t row, Partial partial) {
    if (can_overflow(how) && !isfinite(partial_total(how, partial)))
        partial = reduce_with_care(how, band, row);
    partial_deliver(how, band->line[RESULT].data, band_offset(band, RESULT, row, band->stretch), partial);
}

static void reduce_along(const Band *band) {
    Reduction how = reduction_of(band->call);
    TermBuffer buffer;
    Partial partial = partial_empty(&how);
    for (int64_t step = 0; step < band->steps; step++) {
        const void *terms = open_terms(&how, band, step, &buffer);
        int64_t count = step_lanes(band, step);
        if (wide_dtype(&how) == XM_F32)
            add_array_f32(&how, &partial, terms, count, step_column(band, step));
        else if (wide_dtype(&how) == XM_F64)
            add_array_f64(&how, &partial, terms, count, step_column(band, step));
        else
            add_array_u64(&how, &partial, terms, count, step_column(band, step));
    }
    deliver(&how, band, 0, partial);
}

static void add_band(const Reduction *how, Tally *tally, const Band *band, int64_t lanes) {
    TermBuffer buffer;
    int64_t at_once = terms_are_arrays(how, band) ? band->steps : 1;
    for (int64_t step = 0; step < band->steps; step += at_once) {
        Steps steps = {open_terms(how, band, step, &buffer), last_stride(&band->call->operand[SOURCE], 1),
                       lanes, step, step + at_once};
        if (wide_dtype(how) == XM_F32)
            add_steps_f32(how, tally, steps);
        else if (wide_dtype(how) == XM_F64)
            add_steps_f64(how, tally, steps);
        else
            add_steps_u64(how, tally, steps);
    }
}

static void clear_tally(const Reduction *how, Tally *tally, int64_t lanes) {
    memset(tally->whole, 0, (size_t)lanes * sizeof *tally->whole);
    if (seeks_extreme(how)) {
        int64_t worst = partial_empty(how).value.whole;
        for (int64_t i = 0; i < lanes; i++)
            tally->whole[i] = worst;
        memset(tally->step, 0, (size_t)lanes * sizeof *tally->step);
    }
    if (how->kind == REDUCE_VARIANCE) {
        memset(tally->mean, 0, (size_t)lanes * sizeof *tally->mean);
        memset(tally->squares, 0, (size_t)lanes * sizeof *tally->squares);
    }
}

static inline Partial lane_partial(const Reduction *how, const Tally *tally, const Band *band, int64_t lane) {
    Partial partial = {.value.whole = tally->whole[lane]};
    if (how->kind == REDUCE_PLACE)
        partial.number = step_column(band, tally->step[lane]);
    if (how->kind == REDUCE_VARIANCE) {
        partial.number = band->steps;
        partial.mean = tally->mean[lane];
        partial.squares = tally->squares[lane];
    }
    return partial;
}

VECTORIZED static void deliver_values(const Reduction *how, const double *values, Run results) {
    double sign = key_sign(how);
    double divisor = how->divisor;
    if (results.operand->dtype == XM_F64)
        for (int64_t i = 0; i < results.count; i++)
            ((double *)results.operand->data)[results.offset + i] = values[i] * sign / divisor;
    else
        for (int64_t i = 0; i < results.count; i++)
            ((float *)results.operand->data)[results.offset + i] = (float)(values[i] * sign / divisor);
}

VECTORIZED static bool are_finite(const double *values, int64_t count) {
    int64_t others = 0;
    for (int64_t i = 0; i < count; i++)
        others |= !(fabs(values[i]) < INFINITY);
    return !others;
}

static void reduce_across(const Band *band) {
    Reduction how = reduction_of(band->call);
    const Operand *results = &band->line[RESULT];
    Tally tally;
    int64_t rows = band->rows;
    clear_tally(&how, &tally, rows);
    add_band(&how, &tally, band, rows);

    const double *totals = how.kind == REDUCE_VARIANCE ? tally.squares : tally.real;
    bool is_array = (results->dtype == XM_F32 || results->dtype == XM_F64) && last_stride(results, 1) == 1;
    if (is_array && (!can_overflow(&how) || are_finite(totals, rows))) {
        deliver_values(&how, totals, (Run){results, band->offset[RESULT], rows});
    } else {
        for (int64_t row = 0; row < rows; row++)
            deliver(&how, band, row, lane_partial(&how, &tally, band, row));
    }
}

static void reduce_terms(const Band *band) {
    (band->is_along ? reduce_along : reduce_across)(band);
}

static void reduce_partials(const Band *band) {
    Reduction how = reduction_of(band->call);
    Partial partial[RUN];
    for (int64_t row = 0; row < band->rows; row++)
        partial[row] = partial_empty(&how);
    for (int64_t column = band->first_column; column < band->first_column + band->length; column++)
        for (int64_t row = 0; row < band->rows; row++)
            partial[row] = partial_merge(&how, partial[row],
                                         partial_load(how.kind, how.scalar, band->line[SOURCE].data,
                                                      band_offset(band, SOURCE, row, column)));
    for (int64_t row = 0; row < band->rows; row++)
        partial_deliver(&how, band->line[RESULT].data, band_offset(band, RESULT, row, band->stretch),
                        partial[row]);
}

XStatus cpu_reduce(const KernelCall *call) {
    Reduction how = reduction_of(call);
    if (how.reads_partials)
        for_each_band(call, how.stretch, RUN, RUN, 8, reduce_partials);
    else
        for_each_band(call, how.stretch, MOST_LANES, MOST_LANES, partial_words(how.kind, how.scalar),
                      reduce_terms);
    return XM_OK;
}
