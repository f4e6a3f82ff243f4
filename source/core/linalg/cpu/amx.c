/* The product of a strip with panels on AMX. A tile is 16 rows of a vector each. Tiles 0 to 3 hold two by two
 * squares of sums, 4 and 5 words of the strip, and 6 and 7 words of the panels. */
#include "core/linalg/cpu/microkernels.h"

#if HAS_X86_KERNELS
#include <immintrin.h>

enum { SIDE = 16, ROW_BYTES = SIDE * sizeof(float), STRIP_BYTES = STRIP_LEAD * sizeof(float) };

static const struct {
    _Alignas(64) uint8_t palette;
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} EIGHT_SQUARES = {
    .palette = 1,
    .row_bytes = {ROW_BYTES, ROW_BYTES, ROW_BYTES, ROW_BYTES, ROW_BYTES, ROW_BYTES, ROW_BYTES, ROW_BYTES},
    .rows = {SIDE, SIDE, SIDE, SIDE, SIDE, SIDE, SIDE, SIDE},
};

/* A tile's number is part of the instruction. */
#define OPEN_SUMS(tile, at)                   \
    do {                                      \
        if (product->adds)                    \
            _tile_loadd(tile, at, sum_bytes); \
        else                                  \
            _tile_zero(tile);                 \
    } while (0)

/* Where the strip has only one square of rows, the sums of the second are of old words, and nothing reads
 * them. */
FOR_AMX static void multiply_squares(StripProduct *product, int64_t panel, bool is_wide) {
    const float *upper = product->strip;
    const float *lower = upper + (int64_t)SIDE * STRIP_LEAD;
    const float *left = product->panels + panel * product->panel_step;
    const float *right = left + product->panel_step;
    float *upper_sums = product->sums.at + panel * SIDE;
    float *lower_sums = upper_sums + SIDE * product->sums.lead;
    const int64_t sum_bytes = product->sums.lead * (int64_t)sizeof(float);
    const int64_t prefetches = SIDE / 2 + MOST_STRIP_ROWS / product->panel_count;
    Prefetch *urgent = most_urgent(product);
    Prefetch prefetch = *urgent;

    OPEN_SUMS(0, upper_sums);
    OPEN_SUMS(2, lower_sums);
    if (is_wide) {
        OPEN_SUMS(1, upper_sums + SIDE);
        OPEN_SUMS(3, lower_sums + SIDE);
    }
    for (int64_t word = 0; word < product->depth; word += SIDE) {
        _tile_loadd(4, upper + word, STRIP_BYTES);
        _tile_stream_loadd(6, left + word * SIDE, ROW_BYTES);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(5, lower + word, STRIP_BYTES);
        _tile_dpbf16ps(2, 5, 6);
        if (is_wide) {
            _tile_stream_loadd(7, right + word * SIDE, ROW_BYTES);
            _tile_dpbf16ps(1, 4, 7);
            _tile_dpbf16ps(3, 5, 7);
        }
        for (int64_t i = 0; i < prefetches && prefetch.lines_left > 0; i++)
            prefetch_step(&prefetch);
    }
    _tile_stored(0, upper_sums, sum_bytes);
    _tile_stored(2, lower_sums, sum_bytes);
    if (is_wide) {
        _tile_stored(1, upper_sums + SIDE, sum_bytes);
        _tile_stored(3, lower_sums + SIDE, sum_bytes);
    }
    *urgent = prefetch;
}

/* The program may use the tiles too, so no setting is taken to last. */
FOR_AMX void multiply_on_tiles(StripProduct *product) {
    __asm__ volatile("" ::: "memory"); /* GCC does not know that loading a tile reads memory */
    _tile_loadconfig(&EIGHT_SQUARES);
    for (int64_t panel = 0; panel < product->panel_count; panel += 2)
        multiply_squares(product, panel, panel + 1 < product->panel_count);
    _tile_release();
}
#endif
