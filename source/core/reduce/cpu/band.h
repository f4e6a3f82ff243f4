/* Bands: how the host's kernels turn rows into loops over arrays. A band is passed over in steps, each of which
 * is an array of lanes, and what a kernel gathers it gathers per lane.
 *
 * Along a long row, the lanes are neighbouring columns, and are merged after the pass. Across rows that are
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
    int64_t stretch;              /* its number in the row */
    int64_t first_column, length; /* of that stretch */
    int64_t lanes, steps;
    int64_t offset[MAX_OPERANDS]; /* of column 0 of the first row */
    Operand line[MAX_OPERANDS];   /* each with one axis, whose stride leads from lane to lane */
} Band;

typedef void BandWork(const Band *band);

/* Does the work on bands of at most `lanes` lanes that cover all rows, in stretches of so many columns. How they
 * are cut does not depend on the threads. `cost` is the rough number of additions that an element is worth. */
void for_each_band(const KernelCall *call, int64_t stretch, int64_t lanes, int64_t cost, BandWork *work);

/* The column of a step's lane. */
static inline int64_t band_column(const Band *band, int64_t step, int64_t lane) {
    return band->first_column + (band->is_along ? step * band->lanes + lane : step);
}

/* Only the last step along a row can have fewer lanes than the band. */
static inline int64_t step_lanes(const Band *band, int64_t step) {
    return band->is_along ? lesser(band->lanes, band->length - step * band->lanes) : band->lanes;
}

/* Where an operand's element lies, in one of the band's rows. */
static inline int64_t band_offset(const Band *band, int operand, int64_t row, int64_t column) {
    const Operand *whole = &band->call->operand[operand];
    return band->offset[operand] + row * last_stride(whole, 2) + column * last_stride(whole, 1);
}

static inline Run band_run(const Band *band, int operand, int64_t step) {
    return (Run){&band->line[operand], band_offset(band, operand, 0, band_column(band, step, 0)), step_lanes(band, step)};
}

#endif
