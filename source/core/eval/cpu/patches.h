/* Cutting a call's elements into patches: some columns of the last axis, in some rows of one other. In a
 * buffer, a patch is a row-major array. */
#ifndef XMEM_CORE_EVAL_CPU_PATCHES_H
#define XMEM_CORE_EVAL_CPU_PATCHES_H

#include "core/kernel.h"

/* An operand's part of a patch. Strides count elements. */
typedef struct {
    char *start;
    int64_t row_stride, column_stride;
    int64_t bytes; /* of an element */
} Part;

typedef struct {
    const KernelCall *call;
    int row_axis; /* -1 for a vector */
    int64_t rows, columns;
    int64_t height, width; /* of a whole patch */
    int64_t down, across;  /* patches */
    int64_t count;
    uint32_t moving;         /* a bit for each operand that, as a rule, moves from one patch to the next */
    Part part[MAX_OPERANDS]; /* of the first patch */
} Patches;

/* Each has at most `most` elements; or `most_in_a_tile` where an operand runs across the rows. Both are whole
 * vectors. */
void patches_cut(Patches *patches, const KernelCall *call, int64_t most, int64_t most_in_a_tile);

typedef struct {
    const Patches *patches;
    int64_t layer, row, column; /* of its first element; a layer is an index into all other axes */
    int64_t height, width;
    /* A bit for each operand that starts elsewhere than in the patch before. All are set, unless its array is
     * like the start of that one's. */
    uint32_t moved;
    char *start[MAX_OPERANDS];
} Patch;

void patch_find(Patch *patch, const Patches *patches, int64_t index);
void patch_follow(Patch *patch, const Patch *before);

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
