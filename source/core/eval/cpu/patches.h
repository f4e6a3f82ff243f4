/* Cutting a call's elements into patches: some columns of the last axis, in some rows of one other. In a
 * buffer, a patch is a row-major array.
 *
 * A tile is a stack of patches, as a rule of one. Where inputs run across the rows it is higher, and a thread
 * first transposes their part of it into a stage in its cache. All memory is thus read in long runs. */
#ifndef XMEM_CORE_EVAL_CPU_PATCHES_H
#define XMEM_CORE_EVAL_CPU_PATCHES_H

#include "base/size.h"
#include "core/eval/cpu/part.h"
#include "core/kernel.h"

#define STAGE_BYTES (256 * KIB)

typedef struct {
    const KernelCall *call;
    int row_axis; /* -1 for a vector */
    int64_t rows, columns;
    int64_t height, width; /* of a whole patch */
    int64_t tile_height;   /* a multiple of that height */
    int64_t down, across;  /* tiles */
    int64_t tiles;
    uint32_t moving;         /* a bit for each operand that, as a rule, moves from one patch to the next */
    uint32_t staged;         /* and for each that is read from the stage */
    Part part[MAX_OPERANDS]; /* of the first patch; a staged one has only its strides */
} Patches;

/* Each has at most `most` elements, which are whole vectors. */
void patches_cut(Patches *patches, const KernelCall *call, int64_t most);

typedef struct {
    const Patches *patches;
    char *stage;
    int64_t tile, top;          /* and that tile's first row */
    int64_t layer, row, column; /* of its first element; a layer is an index into all other axes */
    int64_t height, width;
    /* A bit for each operand that starts elsewhere than in the patch before. All are set, unless its array is
     * like the start of that one's. */
    uint32_t moved;
    char *start[MAX_OPERANDS];
} Patch;

/* The first of a tile; and the next after any, or false if that would begin the tile `end`. */
void patch_find(Patch *patch, const Patches *patches, char *stage, int64_t tile);
bool patch_follow(Patch *patch, const Patch *before, int64_t end);

/* For the first patch of a tile, once the one before is done. */
void patch_fill_stage(const Patch *patch);

/* Whether an operand's elements in the patch are evenly spaced. */
static inline bool patch_is_one_run(const Patch *patch, int operand) {
    const Part *part = &patch->patches->part[operand];
    return patch->height == 1 || part->row_stride == patch->width * part->column_stride;
}

static inline bool patch_is_array(const Patch *patch, int operand) {
    return patch->patches->part[operand].column_stride == 1 && patch_is_one_run(patch, operand);
}

/* Each converts between an operand and an array of the wide type. `spare` has room for a patch of either. */
void patch_load(const Patch *patch, int operand, XDType wide, void *array, void *spare);
void patch_store(const Patch *patch, int operand, XDType wide, const void *array, void *spare);

#endif
