#include "core/eval/cpu/patches.h"

#include <string.h>

#include "core/cpu/convert.h"
#include "core/eval/axes.h"
#include "core/map/cpu/apply.h"

enum { SHORT_ROW = 12, TILE_HEIGHT = 32 };

/* ---- the cut ---- */

/* The one before the last, unless the two hold too little to be worth a patch. */
static int usual_row_axis(const Layout *layout) {
    enum { FEW = 64 };
    int last = layout->rank - 1;
    int chosen = last - 1;
    for (int axis = last - 2; axis >= 0 && layout->dim[chosen] * layout->dim[last] < FEW; axis--)
        chosen = layout->dim[axis] > layout->dim[chosen] ? axis : chosen;
    return chosen;
}

static void choose_shape(Patches *patches, int64_t most, int64_t widest) {
    patches->width = lesser(patches->columns, widest);
    patches->height = most / patches->width;
    if (patches->height > LONGEST_VECTOR)
        patches->height -= patches->height % LONGEST_VECTOR;
    patches->height = lesser(patches->height, patches->rows);
    patches->down = divided_up(patches->rows, patches->height);
    patches->across = divided_up(patches->columns, patches->width);
}

void patches_cut(Patches *patches, const KernelCall *call, int64_t most, int64_t most_in_a_tile) {
    const Operand *result = &call->operand[0];
    int crossing = crossing_axis(call);
    int axis = crossing >= 0 ? crossing : usual_row_axis(&result->layout);
    patches->call = call;
    patches->row_axis = axis;
    patches->rows = axis >= 0 ? result->layout.dim[axis] : 1;
    patches->columns = last_dim(result, 1);
    if (crossing >= 0)
        choose_shape(patches, most_in_a_tile,
                     divided_up(most_in_a_tile, (int64_t)TILE_HEIGHT * LONGEST_VECTOR) * LONGEST_VECTOR);
    else
        choose_shape(patches, most, most);
    patches->count =
        operand_count(result) / (patches->rows * patches->columns) * patches->down * patches->across;
    patches->moving = 0;
    for (size_t k = 0; k < call->operand_count; k++) {
        const Operand *operand = &call->operand[k];
        Part part = {operand->data, axis >= 0 ? operand->layout.stride[axis] : 0, last_stride(operand, 1),
                     (int64_t)xm_dtype_size(operand->dtype)};
        bool stays = patches->count > 1 && (patches->across > 1 ? part.column_stride : part.row_stride) == 0;
        patches->moving |= (uint32_t)!stays << k;
        patches->part[k] = part;
    }
}

/* ---- going through them ---- */

static int64_t layer_offset(const Layout *layout, int row_axis, int64_t layer) {
    int64_t offset = 0;
    for (int axis = layout->rank - 2; layer > 0; axis--) {
        if (axis != row_axis) {
            offset += layer % layout->dim[axis] * layout->stride[axis];
            layer /= layout->dim[axis];
        }
    }
    return offset;
}

/* Sets what follows from its first element. */
static void locate(Patch *patch) {
    const Patches *patches = patch->patches;
    patch->height = lesser(patches->height, patches->rows - patch->row);
    patch->width = lesser(patches->width, patches->columns - patch->column);
    for (size_t k = 0; k < patches->call->operand_count; k++) {
        const Part *part = &patches->part[k];
        int64_t offset = layer_offset(&patches->call->operand[k].layout, patches->row_axis, patch->layer) +
                         patch->row * part->row_stride + patch->column * part->column_stride;
        patch->start[k] = part->start + offset * part->bytes;
    }
}

void patch_find(Patch *patch, const Patches *patches, int64_t index) {
    int64_t band = index / patches->across;
    patch->patches = patches;
    patch->layer = band / patches->down;
    patch->row = band % patches->down * patches->height;
    patch->column = index % patches->across * patches->width;
    patch->moved = UINT32_MAX;
    locate(patch);
}

void patch_follow(Patch *patch, const Patch *before) {
    const Patches *patches = patch->patches = before->patches;
    bool ends_band = before->column + before->width == patches->columns;
    bool ends_layer = ends_band && before->row + before->height == patches->rows;
    patch->layer = before->layer + ends_layer;
    patch->row = ends_layer ? 0 : ends_band ? before->row + before->height : before->row;
    patch->column = ends_band ? 0 : before->column + before->width;
    locate(patch);
    bool is_prefix = patch->width == before->width ? patch->height <= before->height
                                                   : patch->height == 1 && patch->width < before->width;
    patch->moved = is_prefix ? 0 : UINT32_MAX;
    for (size_t k = 0; k < patches->call->operand_count; k++)
        patch->moved |= (uint32_t)(patch->start[k] != before->start[k]) << k;
}

/* ---- to and from arrays ---- */

static Part part_of(const Patch *patch, int operand) {
    Part part = patch->patches->part[operand];
    part.start = patch->start[operand];
    return part;
}

static Part as_part(const Patch *patch, void *array, XDType dtype) {
    return (Part){array, patch->width, 1, (int64_t)xm_dtype_size(dtype)};
}

static char *row_of(Part part, int64_t row) {
    return part.start + row * part.row_stride * part.bytes;
}

static bool goes_by_columns(const Patch *patch, Part part) {
    return patch->width <= SHORT_ROW || (part.row_stride > 0 && part.row_stride < part.column_stride);
}

static void move_by_columns(int64_t height, int64_t width, Part to, Part from) {
#define MOVE_CASE(bytes)                                                                                     \
    case bytes:                                                                                              \
        for (int64_t column = 0; column < width; column++)                                                   \
            for (int64_t row = 0; row < height; row++)                                                       \
                memcpy(to.start + (row * to.row_stride + column * to.column_stride) * (bytes),               \
                       from.start + (row * from.row_stride + column * from.column_stride) * (bytes), bytes); \
        return;
    switch (from.bytes) {
        MOVE_CASE(1)
        MOVE_CASE(2)
        MOVE_CASE(4)
        MOVE_CASE(8)
        MOVE_CASE(16)
    }
}

void patch_load(const Patch *patch, int operand, XDType wide, void *array, void *spare) {
    XDType dtype = patch->patches->call->operand[operand].dtype;
    Part from = part_of(patch, operand);
    Part to = as_part(patch, array, wide);
    int64_t count = patch->height * patch->width;
    if (patch_is_one_run(patch, operand)) {
        widen_array(wide, array, dtype, from.start, from.column_stride, count);
    } else if (!goes_by_columns(patch, from)) {
        for (int64_t row = 0; row < patch->height; row++)
            widen_array(wide, row_of(to, row), dtype, row_of(from, row), from.column_stride, patch->width);
    } else if (dtype == wide) {
        move_by_columns(patch->height, patch->width, to, from);
    } else {
        move_by_columns(patch->height, patch->width, as_part(patch, spare, dtype), from);
        widen_array(wide, array, dtype, spare, 1, count);
    }
}

void patch_store(const Patch *patch, int operand, XDType wide, const void *array, void *spare) {
    XDType dtype = patch->patches->call->operand[operand].dtype;
    Part from = as_part(patch, (void *)array, wide);
    Part to = part_of(patch, operand);
    int64_t count = patch->height * patch->width;
    if (patch_is_one_run(patch, operand)) {
        narrow_array(dtype, to.start, to.column_stride, wide, array, count);
    } else if (!goes_by_columns(patch, to)) {
        for (int64_t row = 0; row < patch->height; row++)
            narrow_array(dtype, row_of(to, row), to.column_stride, wide, row_of(from, row), patch->width);
    } else {
        narrow_array(dtype, spare, 1, wide, array, count);
        move_by_columns(patch->height, patch->width, to, as_part(patch, spare, dtype));
    }
}
