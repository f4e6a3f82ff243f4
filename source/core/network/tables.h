/* The tables that drive the kernels of kernels/network.h. Each begins with its header, and its parts lie so
 * many bytes from there. Offsets into tensors count elements. */
#ifndef XMEM_CORE_NETWORK_TABLES_H
#define XMEM_CORE_NETWORK_TABLES_H

#include <assert.h>
#include <stdalign.h>

#include "core/kernel.h"

#define TABLE_PART(Type, table, place) ((const Type *)((const char *)(table) + (place)))

/* Where one index leads in two tensors. */
typedef struct {
    uint32_t a, b;
} OffsetPair;

/* The digit of a slice's number that tells a label's part, and how far apart the parts lie in a tensor. */
typedef struct {
    int64_t place, parts, stride;
} SliceDigit;

PORTABLE int64_t slice_offset(const SliceDigit *digits, uint32_t count, int64_t slice) {
    int64_t offset = 0;
    for (uint32_t i = 0; i < count; i++)
        offset += slice / digits[i].place % digits[i].parts * digits[i].stride;
    return offset;
}

/* The kernels' parameters: the trees, the tiles or a rescaling's slot, the slice, and a GPU's shared memory
 * for a chain. */
enum { NETWORK_PIECES, NETWORK_SLICE, NETWORK_SHARED_BYTES };

/* ---- a forest: trees of tiny steps, of which none needs another ---- */

typedef struct {
    uint32_t start;
    uint32_t digits, digit_count; /* SliceDigits */
} TinyFactor;

PORTABLE size_t factor_start(const void *table, const TinyFactor *factor, int64_t slice) {
    const SliceDigit *digits = TABLE_PART(SliceDigit, table, factor->digits);
    return factor->start + (size_t)slice_offset(digits, factor->digit_count, slice);
}

typedef struct {
    TinyFactor a, b;
    uint32_t result, elements, terms;
    uint32_t offsets; /* an OffsetPair for each element, and then one for each term */
} TinyStep;

/* The header has one for each tree. */
typedef struct {
    uint32_t steps, step_count;
} TinyTree;

/* ---- a chain: steps that each contract the last one's result with a small factor ----
 *
 * The large tensor goes by tiles, each of which has the whole range of every label that a factor has. A tile
 * is loaded, goes through all stages in the cache or in shared memory, and is stored. It is made of rows,
 * whose lanes run along labels that no factor has, so all lanes do the same. */

enum { MOST_STAGES = 10, TASK_SIDE = 4, MOVE_WIDTH = 256, LEAST_LANES = 8 };

/* Between a tensor (a) and a tile (b). An element's offsets are the sum of an inner and an outer pair. */
typedef struct {
    uint32_t inner, inner_count; /* at most MOVE_WIDTH, in the order of the tensor's memory */
    uint32_t outer, outer_count;
    uint32_t run; /* the inner ones come in runs of so many that are neighbours on both sides */
} TileMove;

/* Up to TASK_SIDE rows times as many columns of the factor. Those that it lacks repeat its last. */
typedef struct {
    alignas(16) uint16_t from[TASK_SIDE];       /* each row's first term */
    uint16_t row[TASK_SIDE], column[TASK_SIDE]; /* a product lies at their sum in the next tile */
    uint32_t factor;                            /* among the staged factors, [terms, TASK_SIDE] */
    uint32_t rows;
} TileTask;

typedef struct {
    uint32_t tasks, task_count;
    uint32_t terms, term_stride;
    uint32_t staged_start, staged_count; /* the factor's share of the staged elements */
    uint32_t offsets; /* in the factor: one for each term, and then TASK_SIDE for each group of columns */
    bool has_zeros;   /* as a GPU finds in its own copy */
} TileStage;

/* Where the index-th of a stage's staged elements lies in its factor. */
PORTABLE uint32_t staged_source(const void *table, const TileStage *stage, uint32_t index) {
    const uint32_t *offsets = TABLE_PART(uint32_t, table, stage->offsets);
    uint32_t row = index / TASK_SIDE;
    return offsets[row % stage->terms] +
           offsets[stage->terms + row / stage->terms * TASK_SIDE + index % TASK_SIDE];
}

/* Gates that conserve something are mostly zeros. So in a staged factor that has this many terms, a GPU moves
 * those whose TASK_SIDE columns are all zero to the end, and skips them for a tile that is finite. It keeps a
 * record for each row of the staged elements. */
enum { LEAST_SIFTED_TERMS = 16 };
typedef struct {
    uint16_t offset; /* of the term that the row now has */
    uint16_t count;  /* of the terms that are not zero, in the first row of each group of columns */
} SiftedTerm;

/* A digit of a tile's number. */
typedef struct {
    alignas(16) uint32_t place;
    uint32_t length, from_stride, to_stride;
} TileDigit;

typedef struct {
    uint32_t tiles, tile_size, staged_size;
    uint32_t lanes;
    uint32_t hot_bytes; /* the header, the tasks and the outer offsets come first */
    uint32_t stage_count, digit_count;
    TileMove load, store;
    TileStage stage[MOST_STAGES];
    TileDigit digit[XM_MAX_RANK];
} Chain;

enum { CHAIN_RESULT, CHAIN_TABLE, CHAIN_STEM, CHAIN_FACTORS };

static_assert(CHAIN_FACTORS + MOST_STAGES <= MAX_OPERANDS, "each factor is an operand");
static_assert(sizeof(TinyStep) % alignof(SliceDigit) == 0, "digits follow the steps");

#endif
