/* Cutting a call's elements into patches: some columns of the last axis, in some rows of one other. In a
 * buffer, a patch is a row-major array. */
#ifndef XMEM_CORE_EVAL_CPU_PATCHES_H
#define XMEM_CORE_EVAL_CPU_PATCHES_H

#include "core/kernel.h"

typedef struct {
    const KernelCall *call;
    int row_axis; /* -1 for a vector */
    int64_t rows, columns;
    int64_t height, width; /* of a whole patch */
    int64_t down, across;  /* patches */
    int64_t count;
} Patches;

/* Each has at most `most` elements, which is a multiple of 16; or `most_in_a_tile` where an operand runs
 * across the rows. */
Patches patches_of(const KernelCall *call, int64_t most, int64_t most_in_a_tile);

/* A bit for each operand of which a patch does not, as a rule, have the elements of the patch before. */
uint32_t patches_moving(const Patches *patches);

typedef struct {
    const Patches *patches;
    int64_t layer, row, column; /* of its first element; a layer is an index into all other axes */
    int64_t height, width;
    char *start[MAX_OPERANDS];
} Patch;

void patch_find(Patch *patch, const Patches *patches, int64_t index);

/* Goes on to the next patch. Returns a bit for each operand that has moved, or all if the shape has changed.
 */
uint32_t patch_advance(Patch *patch);

/* Whether an operand's part of the patch is an array of the wide type as it lies. */
bool patch_is_array(const Patch *patch, int operand, XDType wide);

/* Each converts between an operand and an array of the wide type. `spare` has room for the patch in any
 * dtype. */
void patch_load(const Patch *patch, int operand, XDType wide, void *array, void *spare);
void patch_store(const Patch *patch, int operand, XDType wide, const void *array, void *spare);

#endif
