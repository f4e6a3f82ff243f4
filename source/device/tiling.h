/* Cutting a strided copy into tiles that run along memory on both sides.
 *
 * A tile is read in the source's order into a buffer, and written from there in the destination's. All tiles
 * have one shape: where an axis is no whole number of them, the last steps back and repeats a few words. */
#ifndef XMEM_DEVICE_TILING_H
#define XMEM_DEVICE_TILING_H

#include "device/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { MOST_TILE_AXES = 13, MOST_TILE_WORDS = 1 << MOST_TILE_AXES };

/* Strides count words here. */
typedef struct {
    uint32_t extent;
    uint32_t stride;        /* on its own side */
    uint32_t buffer_stride; /* in the buffer */
    uint32_t reciprocal;    /* of the extent: 2^32 / extent, rounded up */
} TileAxis;

typedef struct {
    uint32_t count; /* of tiles along it */
    uint32_t every; /* so many tiles, it takes one step */
    int64_t extent, last_start;
    int64_t to_stride, from_stride;
} GridAxis;

/* Each list has its fastest axis first. */
typedef struct {
    uint32_t tile_words, tile_count;
    int tile_rank, grid_rank;
    TileAxis read[MOST_TILE_AXES], written[MOST_TILE_AXES];
    GridAxis grid[XM_MAX_RANK];
} Tiling;

/* Tiles of at most `most_words`, up to MOST_TILE_WORDS. False if offsets within one pass 32 bits, or their
 * number does. The copy has more than one word. */
bool tiling_plan(Tiling *tiling, const StridedCopy *copy, uint32_t most_words);

#ifdef __cplusplus
}
#endif

#endif
