/* Large strided copies on the host, by tiles that pass through the first-level cache. */
#include <string.h>

#include "base/workers.h"
#include "device/cpu/cpu.h"
#include "device/tiling.h"

enum { TILE_BYTES = 16 * 1024, TILE_WORDS = 4096, TILES_A_TASK = 16 };

/* A tile as rows along one side's fastest axis: where each begins on that side, and in the buffer. */
typedef struct {
    size_t count;
    uint32_t offsets[TILE_WORDS / 2];
    uint16_t places[TILE_WORDS / 2];
} Rows;

typedef struct {
    const StridedCopy *copy;
    Tiling tiling;
    Rows read, written;
    unsigned round; /* a bit for each uneven axis along which this round's tiles step back */
} TiledCopy;

static void list_rows(Rows *rows, const TileAxis *axes, int rank) {
    rows->count = 1;
    rows->offsets[0] = 0;
    rows->places[0] = 0;
    for (int axis = 1; axis < rank; axis++) {
        size_t inner = rows->count;
        for (rows->count = inner; rows->count < inner * axes[axis].extent; rows->count++) {
            rows->offsets[rows->count] = rows->offsets[rows->count - inner] + axes[axis].stride;
            rows->places[rows->count] =
                (uint16_t)(rows->places[rows->count - inner] + axes[axis].buffer_stride);
        }
    }
}

/* The size is a constant at each call, which turns each memcpy of a word into one move. */
static inline __attribute__((always_inline)) void copy_tile(const TiledCopy *tiled, char *to,
                                                            const char *from, size_t word) {
    char buffer[TILE_BYTES];
    TileAxis along = tiled->tiling.read[0];
    for (size_t row = 0; row < tiled->read.count; row++) {
        char *place = buffer + tiled->read.places[row] * word;
        const char *source = from + tiled->read.offsets[row] * word;
        if (along.stride == 1 && along.extent >= 16)
            memcpy(place, source, along.extent * word);
        else
            for (size_t i = 0; i < along.extent; i++)
                memcpy(place + i * word, source + i * along.stride * word, word);
    }
    along = tiled->tiling.written[0];
    for (size_t row = 0; row < tiled->written.count; row++) {
        const char *place = buffer + tiled->written.places[row] * word;
        char *destination = to + tiled->written.offsets[row] * word;
        for (size_t i = 0; i < along.extent; i++)
            memcpy(destination + i * along.stride * word, place + i * along.buffer_stride * word, word);
    }
}

static bool is_uneven(const GridAxis *axis) {
    return axis->last_start % axis->extent != 0;
}

static void copy_tiles(void *context, size_t begin, size_t end) {
    const TiledCopy *tiled = context;
    const GridAxis *grid = tiled->tiling.grid;
    int64_t word = (int64_t)tiled->copy->word;
    for (uint32_t tile = (uint32_t)begin; tile < end; tile++) {
        char *to = tiled->copy->to;
        const char *from = tiled->copy->from;
        unsigned round = 0;
        for (const GridAxis *axis = grid; axis < grid + tiled->tiling.grid_rank; axis++) {
            int64_t start = tile / axis->every % axis->count * axis->extent;
            if (is_uneven(axis))
                round = 2 * round + (start > axis->last_start);
            start = start < axis->last_start ? start : axis->last_start;
            to += start * axis->to_stride * word;
            from += start * axis->from_stride * word;
        }
        if (round != tiled->round)
            continue;
        if (word == 1)
            copy_tile(tiled, to, from, 1);
        else if (word == 2)
            copy_tile(tiled, to, from, 2);
        else if (word == 4)
            copy_tile(tiled, to, from, 4);
        else if (word == 8)
            copy_tile(tiled, to, from, 8);
        else
            copy_tile(tiled, to, from, 16);
    }
}

bool cpu_copy_tiled(const StridedCopy *copy) {
    TiledCopy tiled;
    tiled.copy = copy;
    if (!tiling_plan(&tiled.tiling, copy, (uint32_t)min_size(TILE_WORDS, TILE_BYTES / copy->word)))
        return false;
    list_rows(&tiled.read, tiled.tiling.read, tiled.tiling.tile_rank);
    list_rows(&tiled.written, tiled.tiling.written, tiled.tiling.tile_rank);
    /* Tiles that overlap go in different rounds, so that no two threads write one word. */
    unsigned rounds = 1;
    for (int axis = 0; axis < tiled.tiling.grid_rank; axis++)
        rounds <<= is_uneven(&tiled.tiling.grid[axis]);
    for (tiled.round = 0; tiled.round < rounds; tiled.round++)
        workers_for(tiled.tiling.tile_count, TILES_A_TASK, copy_tiles, &tiled);
    return true;
}
