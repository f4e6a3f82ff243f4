#include "core/eval/cpu/patches.h"

#include "base/cache.h"
#include "core/cpu/convert.h"
#include "core/eval/axes.h"
#include "core/map/cpu/apply.h"

enum { SHORT_ROW = 12, COLUMN_BYTES = 256 };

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
    patches->tile_height = patches->height = lesser(patches->height, patches->rows);
}

/* A tile's columns are long enough to be worth fetching, and its rows as long as the stage then allows. */
static void choose_staged_shape(Patches *patches, int64_t most) {
    size_t all_bytes = 0;
    size_t widest = 1;
    for (uint32_t rest = patches->staged; rest; rest &= rest - 1) {
        size_t bytes = xm_dtype_size(patches->call->operand[__builtin_ctz(rest)].dtype);
        all_bytes += bytes;
        widest = max_size(widest, bytes);
    }
    size_t height = COLUMN_BYTES / widest;
    size_t room = (STAGE_BYTES - (size_t)MAX_OPERANDS * CACHE_LINE) / all_bytes;
    choose_shape(patches, most, lesser(most, (int64_t)round_down(room / height, LONGEST_VECTOR)));
    if (patches->height < lesser((int64_t)height, patches->rows)) {
        patches->height = INT64_C(1) << floor_log2((size_t)patches->height);
        patches->tile_height = (int64_t)height;
    }
}

/* The stride by which an operand gets from one patch to the next, as a rule. */
static int64_t usual_step(const Patches *patches, Part part) {
    return patches->across > 1 && patches->tile_height == patches->height ? part.column_stride
                                                                          : part.row_stride;
}

static Part part_in_memory(const Patches *patches, size_t k) {
    const Operand *operand = &patches->call->operand[k];
    return (Part){operand->data, patches->row_axis >= 0 ? operand->layout.stride[patches->row_axis] : 0,
                  last_stride(operand, 1), (int64_t)xm_dtype_size(operand->dtype)};
}

void patches_cut(Patches *patches, const KernelCall *call, int64_t most) {
    const Operand *result = &call->operand[0];
    int crossing = crossing_axis(call);
    int axis = crossing >= 0 ? crossing : usual_row_axis(&result->layout);
    patches->call = call;
    patches->row_axis = axis;
    patches->rows = axis >= 0 ? result->layout.dim[axis] : 1;
    patches->columns = last_dim(result, 1);
    patches->staged = 0;
    for (size_t k = 0; k < call->operand_count && crossing >= 0; k++)
        patches->staged |= (uint32_t)runs_along(&call->operand[k], axis) << k;
    if (patches->staged)
        choose_staged_shape(patches, most);
    else
        choose_shape(patches, most, most);
    patches->down = divided_up(patches->rows, patches->tile_height);
    patches->across = divided_up(patches->columns, patches->width);
    patches->tiles =
        operand_count(result) / (patches->rows * patches->columns) * patches->down * patches->across;
    patches->moving = patches->staged;
    for (size_t k = 0; k < call->operand_count; k++) {
        Part part = part_in_memory(patches, k);
        patches->moving |= (uint32_t)(patches->tiles == 1 || usual_step(patches, part) != 0) << k;
        patches->part[k] = patches->staged >> k & 1 ? (Part){NULL, patches->width, 1, part.bytes} : part;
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

/* Where an operand's part of the patch lies in its own memory. */
static char *start_in_memory(const Patch *patch, size_t k, Part part) {
    const Patches *patches = patch->patches;
    int64_t offset = layer_offset(&patches->call->operand[k].layout, patches->row_axis, patch->layer);
    return part_from(part, patch->row, patch->column).start + offset * part.bytes;
}

/* Sets what follows from its first element. The stage has the operands' parts of a tile one after another. */
static void locate(Patch *patch) {
    const Patches *patches = patch->patches;
    patch->height = lesser(patches->height, patches->rows - patch->row);
    patch->width = lesser(patches->width, patches->columns - patch->column);
    char *stage = patch->stage;
    for (size_t k = 0; k < patches->call->operand_count; k++) {
        Part part = patches->part[k];
        if (patches->staged >> k & 1) {
            patch->start[k] = stage + (patch->row - patch->top) * part.row_stride * part.bytes;
            stage += round_up((size_t)(patches->tile_height * part.row_stride * part.bytes), CACHE_LINE);
        } else {
            patch->start[k] = start_in_memory(patch, k, part);
        }
    }
}

void patch_find(Patch *patch, const Patches *patches, char *stage, int64_t tile) {
    int64_t band = tile / patches->across;
    patch->patches = patches;
    patch->stage = stage;
    patch->tile = tile;
    patch->layer = band / patches->down;
    patch->row = patch->top = band % patches->down * patches->tile_height;
    patch->column = tile % patches->across * patches->width;
    patch->moved = UINT32_MAX;
    locate(patch);
}

bool patch_follow(Patch *patch, const Patch *before, int64_t end) {
    const Patches *patches = patch->patches = before->patches;
    int64_t below = before->row + before->height;
    bool ends_tile = below == lesser(before->top + patches->tile_height, patches->rows);
    bool ends_band = ends_tile && before->column + before->width == patches->columns;
    bool ends_layer = ends_band && below == patches->rows;
    if ((patch->tile = before->tile + ends_tile) == end)
        return false;
    patch->stage = before->stage;
    patch->layer = before->layer + ends_layer;
    patch->top = ends_layer ? 0 : ends_band ? below : before->top;
    patch->row = ends_tile ? patch->top : below;
    patch->column = ends_band ? 0 : before->column + (ends_tile ? before->width : 0);
    locate(patch);
    bool is_prefix = patch->width == before->width ? patch->height <= before->height
                                                   : patch->height == 1 && patch->width < before->width;
    patch->moved = is_prefix ? 0 : UINT32_MAX;
    for (size_t k = 0; k < patches->call->operand_count; k++)
        patch->moved |= (uint32_t)(patch->start[k] != before->start[k]) << k;
    return true;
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

void patch_fill_stage(const Patch *patch) {
    const Patches *patches = patch->patches;
    for (uint32_t rest = patches->staged; rest; rest &= rest - 1) {
        int k = __builtin_ctz(rest);
        Part from = part_in_memory(patches, (size_t)k);
        from.start = start_in_memory(patch, (size_t)k, from);
        move_by_columns(lesser(patches->tile_height, patches->rows - patch->row), patch->width,
                        part_of(patch, k), from);
    }
}

static char *row_of(Part part, int64_t row) {
    return part_from(part, row, 0).start;
}

void patch_load(const Patch *patch, int operand, XDType wide, void *array, void *spare) {
    XDType dtype = patch->patches->call->operand[operand].dtype;
    Part from = part_of(patch, operand);
    Part to = as_part(patch, array, wide);
    int64_t count = patch->height * patch->width;
    if (patch_is_one_run(patch, operand)) {
        widen_array(wide, array, dtype, from.start, from.column_stride, count);
    } else if (patch->width > SHORT_ROW) {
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
    } else if (patch->width > SHORT_ROW) {
        for (int64_t row = 0; row < patch->height; row++)
            narrow_array(dtype, row_of(to, row), to.column_stride, wide, row_of(from, row), patch->width);
    } else {
        narrow_array(dtype, spare, 1, wide, array, count);
        move_by_columns(patch->height, patch->width, to, as_part(patch, spare, dtype));
    }
}
