/* Which steps make a chain, and how its tensors are cut into tiles; tables.h says what those are. The large
 * tensor that goes through the stages is called the stem. */
#ifndef XMEM_CORE_NETWORK_TILING_H
#define XMEM_CORE_NETWORK_TILING_H

#include "core/network/builder.h"

/* A tile between two stages. The lanes are left out, and the strides are the tile's. */
typedef struct {
    Modes rows, inner, batch; /* the last two are the labels that the next factor has too */
    int64_t term_stride, size;
} TileLayout;

/* A TileMove, by its modes on both sides. */
typedef struct {
    Modes inner[2], outer[2];
} MoveModes;
enum { IN_TENSOR, IN_TILE };

typedef struct {
    const Builder *builder;
    int stages;
    int32_t stem[MOST_STAGES + 1], factor[MOST_STAGES];
    Modes from, to;

    /* The range of each label that no factor has is the product of three parts: the lanes' is the fastest,
     * then comes the rows', and the rest tells the tiles apart. These have the same labels in the same order.
     */
    Modes passive, lanes, rows;
    int64_t pitch;
} Tiling;

/* The last tensor of the longest chain that begins with the step that makes this one; or NO_TENSOR. The
 * larger factor of that step has been made. */
int32_t chain_end(const Builder *builder, int32_t tensor);

/* Lays out a chain that chain_end has found. */
void tiling_of_chain(Tiling *tiling, const Builder *builder, int32_t first, int32_t last);

/* Of the tile that a stage reads, or that the last one writes. */
TileLayout tiling_layout(const Tiling *tiling, int stage);

/* For the stem before the first stage or after the last. */
MoveModes tiling_move(const Tiling *tiling, int stage);

/* The factor's own labels, with the strides of `next`, which are the tile's that the stage writes. */
Modes tiling_columns(const Tiling *tiling, int stage, const Modes *next);

/* What the kernel's memory must hold. */
typedef struct {
    int64_t tiles, tile, staged; /* the last two in elements */
    int64_t factor_offsets;
    size_t hot_bytes, bytes;
} Footprint;
Footprint tiling_footprint(const Tiling *tiling);

#endif
