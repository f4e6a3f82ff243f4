/* What the kernels of both back ends share about sparse entries. */
#ifndef XMEM_CORE_SPARSE_ENTRIES_H
#define XMEM_CORE_SPARSE_ENTRIES_H

#include "core/form.h"

enum { ENTRY_TILE = 2048 };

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

/* Where an entry of a sparse view lies under other strides for the same dimensions. */
PORTABLE int64_t entry_offset(const Operand *view, int64_t entry, const int64_t *strides) {
    const Layout *layout = &view->layout;
    int64_t offset = 0;
    for (int axis = 0; axis < layout->rank; axis++)
        offset += view->keys[entry] / layout->stride[axis] % layout->dim[axis] * strides[axis];
    return offset;
}

/* Whether the element at an offset from `data` is not zero. */
PORTABLE bool makes_entry(ElementForm form, const char *data, int64_t offset) {
    for (int64_t i = 0; i < form.parts; i++)
        if (!part_is_zero(form.part, data, offset * form.parts + i))
            return true;
    return false;
}

/* Copies an element between two arrays, each with an offset in elements. */
PORTABLE void copy_element(ElementForm form, char *to, int64_t at, const char *from, int64_t offset) {
    for (int64_t i = 0; i < form.parts; i++)
        store_u64(form.word, to, at * form.parts + i, load_u64(form.word, from, offset * form.parts + i));
}

/* Sets an entry of `sparse` to a key and to the element at an offset from `data`. */
PORTABLE void set_entry(const Operand *sparse, int64_t entry, int64_t key, ElementForm form, const char *data,
                        int64_t offset) {
    sparse->keys[entry] = key;
    copy_element(form, sparse->data, entry, data, offset);
}

#endif
