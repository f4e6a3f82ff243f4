#include "core/reduce/cpu/band.h"

#include <stdlib.h>

#include "base/workers.h"

enum {
    ADDITIONS_IN_A_PART = 1 << 18,
    SHORTEST_ALONG = 24,
    ELEMENTS_ALONG = 1 << 14, /* of the rows that are placed together */
    FEWEST_ACROSS = 16,
    GATHERED_LANES = 128 /* their cache lines stay near until the next step */
};

typedef struct {
    const KernelCall *call;
    BandWork *work;
    bool is_along;
    int64_t stretch, lanes_along;
    int64_t abreast;        /* the rows along the innermost of their axes, */
    int64_t rows_in_a_band; /* which a band does not leave */
    int64_t bands_abreast, bands_in_a_stretch;
} Banding;

static bool goes_along(const Operand *source) {
    int64_t length = last_dim(source, 1);
    if (last_dim(source, 2) < FEWEST_ACROSS)
        return length > last_dim(source, 2);
    return length >= SHORTEST_ALONG && llabs(last_stride(source, 1)) <= last_stride(source, 2);
}

/* Along rows, that is the first of a few bands, one for each row. Returns their number. */
static int64_t place_band(const Banding *banding, int64_t index, Band *band) {
    const KernelCall *call = banding->call;
    int64_t within = index % banding->bands_in_a_stretch;
    int64_t outer = within / banding->bands_abreast;
    int64_t inner = within % banding->bands_abreast * banding->rows_in_a_band;
    int64_t rows = lesser(banding->rows_in_a_band, banding->abreast - inner);
    band->rows = band->is_along ? 1 : rows;
    band->stretch = index / banding->bands_in_a_stretch;
    band->first_column = band->stretch * banding->stretch;
    band->length = lesser(banding->stretch, last_dim(&call->operand[SOURCE], 1) - band->first_column);
    band->lanes = band->is_along ? lesser(banding->lanes_along, band->length) : band->rows;
    band->steps = band->is_along ? divided_up(band->length, band->lanes) : band->length;
    for (size_t i = 0; i < call->operand_count; i++) {
        const Operand *operand = &call->operand[i];
        band->offset[i] =
            offset_over(&operand->layout, operand->layout.rank - 2, outer) + inner * last_stride(operand, 2);
    }
    return rows / band->rows;
}

static void begin_band(Band *band, const KernelCall *call, bool is_along) {
    band->call = call;
    band->is_along = is_along;
    for (size_t i = 0; i < min_size(call->operand_count, REDUCE_OPERANDS); i++) {
        Operand *line = &band->line[i];
        *line = call->operand[i];
        line->layout.rank = 1;
        line->layout.stride[0] = last_stride(&call->operand[i], is_along ? 1 : 2);
        band->is_array[i] = line->layout.stride[0] == 1 && line->dtype == run_dtype(line->dtype);
    }
}

static void work_on_bands(void *context, size_t begin, size_t end) {
    const Banding *banding = context;
    const KernelCall *call = banding->call;
    Band band;
    begin_band(&band, call, banding->is_along);
    for (size_t index = begin; index < end; index++) {
        for (int64_t left = place_band(banding, (int64_t)index, &band); left > 0; left--) {
            banding->work(&band);
            for (size_t i = 0; i < call->operand_count; i++)
                band.offset[i] += last_stride(&call->operand[i], 2);
        }
    }
}

void for_each_band(const KernelCall *call, int64_t stretch, int64_t lanes, int64_t lanes_along, int64_t cost,
                   BandWork *work) {
    const Operand *source = &call->operand[SOURCE];
    Banding banding = {call, work, goes_along(source), stretch, lanes_along, last_dim(source, 2)};
    int64_t across = last_stride(source, 2) == 1 ? lanes : GATHERED_LANES;
    banding.rows_in_a_band =
        lesser(banding.is_along ? divided_up(ELEMENTS_ALONG, stretch) : across, banding.abreast);
    banding.bands_abreast = divided_up(banding.abreast, banding.rows_in_a_band);
    banding.bands_in_a_stretch = row_count(source) / banding.abreast * banding.bands_abreast;

    size_t stretches = max_size((size_t)divided_up(last_dim(source, 1), stretch), 1);
    size_t grain = divide_up(ADDITIONS_IN_A_PART / (size_t)cost, (size_t)(stretch * banding.rows_in_a_band));
    workers_for(stretches * (size_t)banding.bands_in_a_stretch, grain, work_on_bands, &banding);
}

void for_rows_of_part(const KernelCall *call, int64_t part, int64_t parts, int64_t lanes, BandWork *work) {
    int64_t rows = last_dim(&call->operand[SOURCE], 2);
    int64_t length = last_dim(&call->operand[SOURCE], 1);
    Band band = {.rows = 1, .part = part, .length = length, .lanes = lesser(lanes, length)};
    band.steps = divided_up(length, band.lanes);
    begin_band(&band, call, true);
    for (int64_t row = rows * part / parts; row < rows * (part + 1) / parts; row++) {
        for (size_t i = 0; i < REDUCE_OPERANDS; i++)
            band.offset[i] = row * last_stride(&call->operand[i], 2);
        work(&band);
    }
}
