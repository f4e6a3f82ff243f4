#include "device/tiling.h"

#include <string.h>

#include "base/size.h"

/* The axes in the order in which one side's memory runs along them. */
typedef struct {
    int axis[XM_MAX_RANK + 1];
} Order;

/* An axis that repeats its source comes last, since it makes no run of it longer. */
static uint64_t distance(const StridedCopy *copy, int axis) {
    return (uint64_t)copy->from_stride[axis] - 1;
}

static void order_sides(const StridedCopy *copy, Order *read, Order *written) {
    for (int i = 0; i < copy->rank; i++) {
        int axis = written->axis[i] = copy->rank - 1 - i;
        int at = i;
        for (; at > 0 && distance(copy, read->axis[at - 1]) > distance(copy, axis); at--)
            read->axis[at] = read->axis[at - 1];
        read->axis[at] = axis;
    }
}

/* The words of a tile that one side passes before its first axis that the tile cuts; and that axis, or -1. */
static int64_t run_of(const StridedCopy *copy, const Order *order, const int64_t *extent, int *cut_axis) {
    int64_t run = 1;
    *cut_axis = -1;
    for (int i = 0; i < copy->rank && *cut_axis < 0; i++) {
        int axis = order->axis[i];
        run *= extent[axis];
        if (extent[axis] < copy->dim[axis])
            *cut_axis = axis;
    }
    return run;
}

/* Doubles the shorter of the two sides' runs, for as long as the tile has room. A run that is read counts
 * `bias` times. */
static void grow_tile(const StridedCopy *copy, const Order *read, const Order *written, int64_t most_words,
                      int64_t bias, int64_t *extent) {
    bool is_grown[2] = {false, false}; /* the written side, and the other */
    for (int axis = 0; axis <= XM_MAX_RANK; axis++)
        extent[axis] = 1;
    for (int64_t words = 1; !is_grown[0] || !is_grown[1];) {
        int read_cut = 0;
        int written_cut = 0;
        bool read_is_shorter =
            bias * run_of(copy, read, extent, &read_cut) < run_of(copy, written, extent, &written_cut);
        bool grows_read = is_grown[0] || (read_is_shorter && !is_grown[1]);
        int axis = grows_read ? read_cut : written_cut;
        if (axis < 0)
            return;
        int64_t others = words / extent[axis];
        int64_t grown = 2 * extent[axis] < copy->dim[axis] ? 2 * extent[axis] : copy->dim[axis];
        if (grown > most_words / others)
            grown = most_words / others;
        is_grown[grows_read] = grown == extent[axis];
        extent[axis] = grown;
        words = others * grown;
    }
}

static int64_t tiles_along(int64_t dim, int64_t extent) {
    return (dim - 1) / extent + 1;
}

/* Along an axis of few tiles, even ones repeat the least. Along a long one, round ones stay aligned. */
static void even_out(const StridedCopy *copy, int64_t *extent) {
    for (int axis = 0; axis < copy->rank; axis++)
        if (copy->dim[axis] < 16 * extent[axis])
            extent[axis] = tiles_along(copy->dim[axis], tiles_along(copy->dim[axis], extent[axis]));
}

/* The time for each word of the copy, as measured on a GPU. The ends of a run cost as much as so many words,
 * and far more where they are written; a tile has a cost of its own; and some words are repeated. */
static double cost_of(const StridedCopy *copy, const Order *read, const Order *written,
                      const int64_t *extent) {
    double words = 1;
    double repeats = 1;
    for (int axis = 0; axis < copy->rank; axis++) {
        words *= (double)extent[axis];
        repeats *=
            (double)(tiles_along(copy->dim[axis], extent[axis]) * extent[axis]) / (double)copy->dim[axis];
    }
    int cut_axis;
    return repeats * (1 + 32 / (double)run_of(copy, written, extent, &cut_axis) +
                      8 / (double)run_of(copy, read, extent, &cut_axis) + 512 / words);
}

/* Short axes leave few shapes to choose from, and no one bias finds the best of them. Trying all takes
 * microseconds, which only a long copy repays. */
static void choose_tile(const StridedCopy *copy, const Order *read, const Order *written, int64_t most_words,
                        int64_t *best) {
    static const int64_t biases[] = {2, 1, 4, 8, 16, 32, 64};
    size_t tries = strided_copy_words(copy) < 1 << 23 ? 1 : COUNT_OF(biases);
    double least = 0;
    for (size_t i = 0; i < tries; i++) {
        int64_t extent[XM_MAX_RANK + 1];
        grow_tile(copy, read, written, most_words, biases[i], extent);
        even_out(copy, extent);
        double cost = tries > 1 ? cost_of(copy, read, written, extent) : 0;
        if (i == 0 || cost < least) {
            least = cost;
            memcpy(best, extent, sizeof extent);
        }
    }
}

static bool list_tile_axes(const StridedCopy *copy, const Order *order, const int64_t *extent,
                           const int64_t *strides, const uint32_t *buffer_strides, TileAxis *axes) {
    uint64_t reach = 0;
    for (int i = 0; i < copy->rank; i++) {
        int axis = order->axis[i];
        if (extent[axis] == 1)
            continue;
        uint64_t stride = (uint64_t)strides[axis] / copy->word;
        reach += stride * (uint64_t)(extent[axis] - 1);
        *axes++ = (TileAxis){(uint32_t)extent[axis], (uint32_t)stride, buffer_strides[axis],
                             UINT32_MAX / (uint32_t)extent[axis] + 1};
    }
    return reach <= UINT32_MAX;
}

/* Tiles follow each other as they are written, unless a cache line that two of them read would then have left
 * the cache between the two. */
static const Order *order_tiles(const StridedCopy *copy, const Order *read, const Order *written,
                                const int64_t *extent, size_t tile_bytes) {
    int cut_axis;
    (void)run_of(copy, read, extent, &cut_axis);
    size_t between = tile_bytes;
    for (int axis = cut_axis + 1; axis < copy->rank; axis++)
        between *= (size_t)tiles_along(copy->dim[axis], extent[axis]);
    return between > 16 * MIB ? read : written;
}

static bool list_grid_axes(Tiling *tiling, const StridedCopy *copy, const Order *order,
                           const int64_t *extent) {
    int64_t word = (int64_t)copy->word;
    int64_t tiles = 1;
    for (int i = 0; i < copy->rank; i++) {
        int axis = order->axis[i];
        int64_t count = tiles_along(copy->dim[axis], extent[axis]);
        if (count == 1)
            continue;
        if (count > INT32_MAX / tiles)
            return false;
        tiling->grid[tiling->grid_rank++] = (GridAxis){(uint32_t)count,
                                                       (uint32_t)tiles,
                                                       extent[axis],
                                                       copy->dim[axis] - extent[axis],
                                                       copy->to_stride[axis] / word,
                                                       copy->from_stride[axis] / word};
        tiles *= count;
    }
    tiling->tile_count = (uint32_t)tiles;
    return true;
}

bool tiling_plan(Tiling *tiling, const StridedCopy *copy, uint32_t most_words) {
    Order read = {0};
    Order written = {0};
    order_sides(copy, &read, &written);
    int64_t extent[XM_MAX_RANK + 1];
    choose_tile(copy, &read, &written, most_words, extent);

    *tiling = (Tiling){.tile_words = 1};
    uint32_t buffer_strides[XM_MAX_RANK + 1] = {0};
    for (int i = 0; i < copy->rank; i++) {
        buffer_strides[read.axis[i]] = tiling->tile_words;
        tiling->tile_words *= (uint32_t)extent[read.axis[i]];
        tiling->tile_rank += extent[read.axis[i]] > 1;
    }
    const Order *order = order_tiles(copy, &read, &written, extent, tiling->tile_words * copy->word);
    return list_tile_axes(copy, &read, extent, copy->from_stride, buffer_strides, tiling->read) &&
           list_tile_axes(copy, &written, extent, copy->to_stride, buffer_strides, tiling->written) &&
           list_grid_axes(tiling, copy, order, extent);
}
