/* One stage of a reduction. It accumulates in f64 whatever the float, as a running sum in f32 would lose a long
 * row's small terms. */
#include "core/cpu/vector.h"
#include "core/reduce/cpu/band.h"
#include "core/reduce/reduction.h"

/* A Partial for each lane. A place is kept as the number of its step, and a count not at all. */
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

/* ---- adding steps to a tally ---- */

#define EACH_TERM(Type, steps, statement)                                                       \
    for (int64_t step = (steps).first; step < (steps).end; step++) {                            \
        const Type *restrict term = (const Type *)(steps).numbers + (step - (steps).first) * (steps).apart; \
        double share = 1 / (double)(step + 1);                                                  \
        (void)share;                                                                            \
        for (int64_t i = 0; i < (steps).lanes; i++)                                             \
            statement;                                                                          \
    }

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

#define DEFINE_ADD(name, Type)                                                             \
    VECTORIZED static void name(const Reduction *how, Tally *restrict tally, Steps steps) { \
        double sign = key_sign(how);                                                       \
        if (how->kind == REDUCE_SUM) {                                                     \
            EACH_TERM(Type, steps, tally->real[i] += term[i])                              \
        } else if (how->kind == REDUCE_EXTREME) {                                          \
            EACH_TERM(Type, steps, add_to_extreme(tally, i, term[i] * sign))               \
        } else if (how->kind == REDUCE_PLACE) {                                            \
            EACH_TERM(Type, steps, add_to_place(tally, i, term[i] * sign, step))           \
        } else {                                                                           \
            for (int64_t i = 0; steps.first == 0 && i < steps.lanes; i++)                  \
                tally->real[i] = ((const Type *)steps.numbers)[i];                         \
            EACH_TERM(Type, steps, add_to_variance(tally, i, term[i], share))              \
        }                                                                                  \
    }
DEFINE_ADD(add_floats, float)
DEFINE_ADD(add_doubles, double)

static inline void add_to_whole_place(Tally *tally, int64_t lane, int64_t key, int64_t step) {
    int64_t best = tally->whole[lane];
    tally->step[lane] ^= (tally->step[lane] ^ step) & -(int64_t)(key > best);
    tally->whole[lane] = key > best ? key : best;
}

VECTORIZED static void add_whole(const Reduction *how, Tally *restrict tally, Steps steps) {
    uint64_t flips = key_flips(how);
    if (how->kind == REDUCE_SUM) {
        EACH_TERM(uint64_t, steps, tally->whole[i] = (int64_t)((uint64_t)tally->whole[i] + term[i]))
    } else {
        EACH_TERM(uint64_t, steps, add_to_whole_place(tally, i, (int64_t)(term[i] ^ flips), step))
    }
}

static void add_steps(const Reduction *how, Tally *tally, Steps steps) {
    if (how->is_whole)
        add_whole(how, tally, steps);
    else if (lane_wide(how->lane) == XM_F32)
        add_floats(how, tally, steps);
    else
        add_doubles(how, tally, steps);
}

static void add_widened(const Reduction *how, Tally *tally, Run run, int64_t step) {
    union {
        float f32[MOST_LANES];
        double f64[MOST_LANES];
        uint64_t u64[MOST_LANES];
    } buffer;
    run_widen(run, &buffer);
    if (!how->is_whole && !lane_is_float(how->lane))
        for (int64_t i = 0; i < run.count; i++)
            buffer.f64[i] = integer_to_real(how->lane, buffer.u64[i]);
    add_steps(how, tally, (Steps){&buffer, 0, run.count, step, step + 1});
}

static void add_band(const Reduction *how, Tally *tally, const Band *band) {
    const Operand *line = &band->line[SOURCE];
    bool is_wide = how->is_whole ? how->lane == XM_I64 || how->lane == XM_U64 : how->lane == XM_F32 || how->lane == XM_F64;
    int64_t done = 0;
    if (is_wide && last_stride(line, 1) == 1 && band->steps > 0) {
        int64_t first = band_run(band, SOURCE, 0).offset;
        done = band->steps - (step_lanes(band, band->steps - 1) < band->lanes);
        add_steps(how, tally, (Steps){line->data + (size_t)first * xm_dtype_size(how->lane), band_run(band, SOURCE, 1).offset - first, band->lanes, 0, done});
    }
    for (; done < band->steps; done++)
        add_widened(how, tally, band_run(band, SOURCE, done), done);
}

/* ---- bands ---- */

static void clear_tally(const Reduction *how, Tally *tally, int64_t lanes) {
    int64_t empty = partial_empty(how).value.whole;
    for (int64_t i = 0; i < lanes; i++)
        tally->whole[i] = empty;
    if (seeks_extreme(how))
        memset(tally->step, 0, (size_t)lanes * sizeof *tally->step);
    if (how->kind == REDUCE_VARIANCE) {
        memset(tally->mean, 0, (size_t)lanes * sizeof *tally->mean);
        memset(tally->squares, 0, (size_t)lanes * sizeof *tally->squares);
    }
}

static inline Partial lane_partial(const Reduction *how, const Tally *tally, const Band *band, int64_t lane) {
    Partial partial = {.value.whole = tally->whole[lane]};
    if (how->kind == REDUCE_PLACE)
        partial.number = band_column(band, tally->step[lane], lane);
    if (how->kind == REDUCE_VARIANCE) {
        partial.number = band->steps - (lane >= step_lanes(band, band->steps - 1));
        partial.mean = tally->mean[lane];
        partial.squares = tally->squares[lane];
    }
    return partial;
}

/* For a sum or an extreme of floats, whose values are terms again: folds the lanes in halves. */
static void fold_lanes(const Reduction *how, Tally *tally, int64_t lanes) {
    double upper[RUN / 2];
    for (; lanes > 1; lanes -= lanes / 2) {
        for (int64_t i = 0; i < lanes / 2; i++)
            upper[i] = tally->real[lanes - lanes / 2 + i] * key_sign(how);
        add_doubles(how, tally, (Steps){upper, 0, lanes / 2, 0, 1});
    }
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

static void reduce_terms(const Band *band) {
    Reduction how = reduction_of(band->call);
    const Operand *results = &band->line[RESULT];
    Tally tally;
    clear_tally(&how, &tally, band->lanes);
    add_band(&how, &tally, band);

    if (band->is_along) {
        bool folds = !how.is_whole && partial_words(how.kind) == 1;
        if (folds)
            fold_lanes(&how, &tally, band->lanes);
        Partial partial = lane_partial(&how, &tally, band, 0);
        for (int64_t lane = 1; !folds && lane < band->lanes; lane++)
            partial = partial_merge(&how, partial, lane_partial(&how, &tally, band, lane));
        partial_deliver(&how, results->data, band_offset(band, RESULT, 0, band->stretch), partial);
    } else if ((results->dtype == XM_F32 || results->dtype == XM_F64) && last_stride(results, 1) == 1) {
        deliver_values(&how, how.kind == REDUCE_VARIANCE ? tally.squares : tally.real, (Run){results, band->offset[RESULT], band->rows});
    } else {
        for (int64_t row = 0; row < band->rows; row++)
            partial_deliver(&how, results->data, band_offset(band, RESULT, row, band->stretch), lane_partial(&how, &tally, band, row));
    }
}

static void reduce_partials(const Band *band) {
    Reduction how = reduction_of(band->call);
    Partial partial[RUN];
    for (int64_t row = 0; row < band->rows; row++)
        partial[row] = partial_empty(&how);
    for (int64_t column = band->first_column; column < band->first_column + band->length; column++)
        for (int64_t row = 0; row < band->rows; row++)
            partial[row] = partial_merge(&how, partial[row], partial_load(how.kind, band->line[SOURCE].data, band_offset(band, SOURCE, row, column)));
    for (int64_t row = 0; row < band->rows; row++)
        partial_deliver(&how, band->line[RESULT].data, band_offset(band, RESULT, row, band->stretch), partial[row]);
}

XStatus cpu_reduce(const KernelCall *call) {
    Reduction how = reduction_of(call);
    if (how.reads_partials)
        for_each_band(call, how.stretch, RUN, 8, reduce_partials);
    else
        for_each_band(call, how.stretch, MOST_LANES, partial_words(how.kind), reduce_terms);
    return XM_OK;
}
