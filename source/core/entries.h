/* What the kernels of both back ends share about sparse entries. */
#ifndef XMEM_CORE_ENTRIES_H
#define XMEM_CORE_ENTRIES_H

#include "core/kernel.h"

enum { ENTRY_TILE = 2048 };

typedef struct {
    int64_t key;
    int64_t entry; /* where it came from */
} SortItem;

/* The first entry whose key is at least `key`, or the number of entries. */
PORTABLE int64_t first_entry_from(const Operand *sparse, int64_t key) {
    int64_t low = 0;
    for (int64_t high = sparse->entries; low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (sparse->keys[middle] < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* An entry of a permuted view, under its row-major element number in that view. */
PORTABLE SortItem sort_item(const Operand *view, int64_t entry) {
    const Layout *layout = &view->layout;
    SortItem item = {0, entry};
    for (int axis = 0; axis < layout->rank; axis++)
        item.key =
            item.key * layout->dim[axis] + view->keys[entry] / layout->stride[axis] % layout->dim[axis];
    return item;
}

/* An element of any dtype, as a run of real numbers. */
typedef struct {
    XDType part;
    int64_t parts;
    size_t bytes;
} ElementForm;

static inline ElementForm element_form(XDType dtype) {
    XDType part = lane_part(dtype & 0xffffU);
    ElementForm form = {part, (int64_t)(xm_dtype_size(dtype) / xm_dtype_size(part)), xm_dtype_size(dtype)};
    return form;
}

/* Whether the element at an offset from `data` is not zero. */
PORTABLE bool makes_entry(ElementForm form, const char *data, int64_t offset) {
    for (int64_t i = 0; i < form.parts; i++)
        if (!part_is_zero(form.part, data, offset * form.parts + i))
            return true;
    return false;
}

/* Sets an entry of `sparse` to a key and to the element at an offset from `data`. */
PORTABLE void set_entry(const Operand *sparse, int64_t entry, int64_t key, size_t bytes, const char *data,
                        int64_t offset) {
    sparse->keys[entry] = key;
    memcpy(sparse->data + (size_t)entry * bytes, data + (size_t)offset * bytes, bytes);
}

#endif
