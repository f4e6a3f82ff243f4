/* Bands: how the host's kernels turn rows into loops over arrays. A band is passed over in steps, each of
 * which is an array of lanes.
 *
 * Along a long row, the lanes are neighbouring columns of one row. Across rows that are
 * short or lie side by side, each lane is a row and each step a column. */
#ifndef XMEM_CORE_REDUCE_CPU_BAND_H
#define XMEM_CORE_REDUCE_CPU_BAND_H

#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/reduce/operands.h"

enum { MOST_LANES = 1024 };

typedef struct {
    const KernelCall *call;
    bool is_along;
    int64_t rows;
    int64_t part;                 /* of the rows, in for_rows_of_part */
    int64_t stretch;              /* its number in the row */
    int64_t first_column, length; /* of that stretch */
    int64_t lanes, steps;
    int64_t offset[REDUCE_OPERANDS]; /* of column 0 of the first row */
    Operand line[REDUCE_OPERANDS];   /* each with one axis, whose stride leads from lane to lane */
    bool is_array[REDUCE_OPERANDS];  /* of the wide type, already */
} Band;

typedef void BandWork(const Band *band);

/* Does the work on bands of at most `lanes` lanes, or `lanes_along` along a row, that cover all rows, in
 * stretches of so many columns. How they are cut does not depend on the threads. `cost` is the rough number
 * of additions that an element is worth. */
void for_each_band(const KernelCall *call, int64_t stretch, int64_t lanes, int64_t lanes_along, int64_t cost,
                   BandWork *work);

/* Does the work on the calling thread, along each row in one of so many parts of a matrix, in their order. */
void for_rows_of_part(const KernelCall *call, int64_t part, int64_t parts, int64_t lanes, BandWork *work);

/* The column of a step's first lane. */
static inline int64_t step_column(const Band *band, int64_t step) {
    return band->first_column + (band->is_along ? step * band->lanes : step);
}

/* Only the last step along a row can have fewer lanes than the band. */
static inline int64_t step_lanes(const Band *band, int64_t step) {
    return band->is_along ? lesser(band->lanes, band->length - step * band->lanes) : band->lanes;
}

#define EACH_STEP(band, step, lanes) \
    for (int64_t step = 0, lanes; (lanes) = step_lanes(band, step), (step) < (band)->steps; (step)++)

/* Where an operand's element lies, in one of the band's rows. */
static inline int64_t band_offset(const Band *band, int operand, int64_t row, int64_t column) {
    const Operand *whole = &band->call->operand[operand];
    return band->offset[operand] + row * last_stride(whole, 2) + column * last_stride(whole, 1);
}

static inline Run step_run(const Band *band, int operand, int64_t step) {
    return (Run){&band->line[operand], band_offset(band, operand, 0, step_column(band, step)),
                 step_lanes(band, step)};
}

/* For an operand that is an array. */
static inline void *step_address(const Band *band, int operand, int64_t step) {
    int64_t bytes = band->line[operand].dtype == XM_F32 ? sizeof(float) : sizeof(double);
    return band->line[operand].data + step_run(band, operand, step).offset * bytes;
}

/* As run_open and run_close, without a call for an array. The result is opened without values. */
static inline void *step_open(const Band *band, int operand, int64_t step, RunBuffer *buffer) {
    if (band->is_array[operand])
        return step_address(band, operand, step);
    return operand == RESULT ? buffer : run_open(step_run(band, operand, step), buffer);
}

static inline void step_close(const Band *band, int64_t step, const RunBuffer *buffer) {
    if (!band->is_array[RESULT])
        run_close(step_run(band, RESULT, step), buffer);
}

/* For a function that is to get the vector instructions of its caller. */
#define INLINED static inline __attribute__((always_inline))

/* A long sum is kept as so many, which a vector holds, and they are added up at the end. */
enum { SUMS = 16 };

INLINED double add_up(const double *sums) {
    double quarter[4];
    for (int i = 0; i < 4; i++)
        quarter[i] = (sums[i] + sums[i + 4]) + (sums[i + 8] + sums[i + 12]);
    return (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);
}

#endif
