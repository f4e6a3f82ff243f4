#include "core/eval/cpu/patches.h"

#include <string.h>

#include "core/cpu/convert.h"
#include "core/eval/axes.h"

enum { SHORT_ROW = 12, LONGEST_VECTOR = 16, TILE_HEIGHT = 32 };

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

Patches patches_of(const KernelCall *call, int64_t most, int64_t most_in_a_tile) {
    const Operand *result = &call->operand[0];
    int crossing = crossing_axis(call);
    Patches patches = {call, crossing >= 0 ? crossing : usual_row_axis(&result->layout)};
    patches.rows = patches.row_axis >= 0 ? result->layout.dim[patches.row_axis] : 1;
    patches.columns = last_dim(result, 1);
    int64_t widest = most;
    if (crossing >= 0) {
        most = most_in_a_tile;
        widest = divided_up(most / TILE_HEIGHT + 1, LONGEST_VECTOR + 1) * LONGEST_VECTOR;
    }
    patches.width = lesser(patches.columns, widest);
    patches.height = most / patches.width;
    if (patches.height > LONGEST_VECTOR)
        patches.height -= patches.height % LONGEST_VECTOR;
    patches.height = lesser(patches.height, patches.rows);
    patches.down = divided_up(patches.rows, patches.height);
    patches.across = divided_up(patches.columns, patches.width);
    patches.count = operand_count(result) / (patches.rows * patches.columns) * patches.down * patches.across;
    return patches;
}

static int64_t row_stride(const Patches *patches, const Operand *operand) {
    return patches->row_axis >= 0 ? operand->layout.stride[patches->row_axis] : 0;
}

uint32_t patches_moving(const Patches *patches) {
    uint32_t moving = 0;
    for (size_t k = 0; k < patches->call->operand_count; k++) {
        const Operand *operand = &patches->call->operand[k];
        bool stays = (patches->across > 1 ? last_stride(operand, 1) : row_stride(patches, operand)) == 0;
        moving |= (uint32_t)(!stays || patches->count == 1) << k;
    }
    return moving;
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

/* Sets all that follows from its first element, and tells what has changed. */
static uint32_t locate(Patch *patch) {
    const Patches *patches = patch->patches;
    int64_t height = lesser(patches->height, patches->rows - patch->row);
    int64_t width = lesser(patches->width, patches->columns - patch->column);
    uint32_t moved = height == patch->height && width == patch->width ? 0 : UINT32_MAX;
    patch->height = height;
    patch->width = width;
    for (size_t k = 0; k < patches->call->operand_count; k++) {
        const Operand *operand = &patches->call->operand[k];
        int64_t offset = layer_offset(&operand->layout, patches->row_axis, patch->layer) +
                         patch->row * row_stride(patches, operand) + patch->column * last_stride(operand, 1);
        char *start = operand->data + (size_t)offset * xm_dtype_size(operand->dtype);
        moved |= (uint32_t)(start != patch->start[k]) << k;
        patch->start[k] = start;
    }
    return moved;
}

void patch_find(Patch *patch, const Patches *patches, int64_t index) {
    int64_t band = index / patches->across;
    *patch = (Patch){patches, band / patches->down, band % patches->down * patches->height,
                     index % patches->across * patches->width};
    locate(patch);
}

uint32_t patch_advance(Patch *patch) {
    const Patches *patches = patch->patches;
    if ((patch->column += patch->width) == patches->columns) {
        patch->column = 0;
        if ((patch->row += patch->height) == patches->rows) {
            patch->row = 0;
            patch->layer++;
        }
    }
    return locate(patch);
}

/* ---- to and from arrays ---- */

/* An operand's part of a patch. Strides count elements. */
typedef struct {
    char *start;
    int64_t row_stride, column_stride;
} Part;

static Part part_of(const Patch *patch, int k) {
    const Operand *operand = &patch->patches->call->operand[k];
    return (Part){patch->start[k], row_stride(patch->patches, operand), last_stride(operand, 1)};
}

static bool is_one_run(const Patch *patch, Part part) {
    return patch->height == 1 || part.row_stride == patch->width * part.column_stride;
}

bool patch_is_array(const Patch *patch, int operand, XDType wide) {
    Part part = part_of(patch, operand);
    return patch->patches->call->operand[operand].dtype == wide && part.column_stride == 1 &&
           is_one_run(patch, part);
}

static bool goes_by_columns(const Patch *patch, Part part) {
    return patch->width <= SHORT_ROW || (part.row_stride > 0 && part.row_stride < part.column_stride);
}

static inline __attribute__((always_inline)) void move_sized(Part to, Part from, int64_t height,
                                                             int64_t width, int64_t bytes) {
    for (int64_t column = 0; column < width; column++)
        for (int64_t row = 0; row < height; row++)
            memcpy(to.start + (row * to.row_stride + column * to.column_stride) * bytes,
                   from.start + (row * from.row_stride + column * from.column_stride) * bytes, (size_t)bytes);
}

static void move_by_columns(const Patch *patch, Part to, Part from, XDType dtype) {
#define MOVE_CASE(bytes)                                          \
    case bytes:                                                   \
        move_sized(to, from, patch->height, patch->width, bytes); \
        return;
    switch (xm_dtype_size(dtype)) {
        MOVE_CASE(1)
        MOVE_CASE(2)
        MOVE_CASE(4)
        MOVE_CASE(8)
        MOVE_CASE(16)
    }
}

static size_t bytes_before(int64_t row, int64_t stride, XDType dtype) {
    return (size_t)(row * stride) * xm_dtype_size(dtype);
}

void patch_load(const Patch *patch, int operand, XDType wide, void *array, void *spare) {
    XDType dtype = patch->patches->call->operand[operand].dtype;
    Part part = part_of(patch, operand);
    int64_t count = patch->height * patch->width;
    if (is_one_run(patch, part)) {
        widen_array(wide, array, dtype, part.start, part.column_stride, count);
    } else if (goes_by_columns(patch, part)) {
        move_by_columns(patch, (Part){dtype == wide ? array : spare, patch->width, 1}, part, dtype);
        if (dtype != wide)
            widen_array(wide, array, dtype, spare, 1, count);
    } else {
        for (int64_t row = 0; row < patch->height; row++)
            widen_array(wide, (char *)array + bytes_before(row, patch->width, wide), dtype,
                        part.start + bytes_before(row, part.row_stride, dtype), part.column_stride,
                        patch->width);
    }
}

void patch_store(const Patch *patch, int operand, XDType wide, const void *array, void *spare) {
    XDType dtype = patch->patches->call->operand[operand].dtype;
    Part part = part_of(patch, operand);
    int64_t count = patch->height * patch->width;
    if (is_one_run(patch, part)) {
        narrow_array(dtype, part.start, part.column_stride, wide, array, count);
    } else if (goes_by_columns(patch, part)) {
        narrow_array(dtype, spare, 1, wide, array, count);
        move_by_columns(patch, part, (Part){spare, patch->width, 1}, dtype);
    } else {
        for (int64_t row = 0; row < patch->height; row++)
            narrow_array(dtype, part.start + bytes_before(row, part.row_stride, dtype), part.column_stride,
                         wide, (const char *)array + bytes_before(row, patch->width, wide), patch->width);
    }
}
