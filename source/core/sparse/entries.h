/* What the kernels of both back ends share about sparse entries. */
#ifndef XMEM_CORE_SPARSE_ENTRIES_H
#define XMEM_CORE_SPARSE_ENTRIES_H

#include "core/form.h"

/* ---- searching ---- */

/* Integers that are not negative and never fall. */
typedef struct {
    const void *data;
    XDType dtype;
    int64_t stride, count;
} Rising;

PORTABLE Rising rising_keys(const Operand *sparse) {
    Rising keys = {sparse->keys, XM_I64, 1, sparse->entries};
    return keys;
}

PORTABLE Rising rising_vector(const Operand *vector) {
    Rising numbers = {vector->data, vector->dtype, vector->layout.stride[0], vector->layout.dim[0]};
    return numbers;
}

PORTABLE int64_t rising_at(Rising list, int64_t place) {
    return (int64_t)load_u64(list.dtype, list.data, place * list.stride);
}

/* The first place in [low, high) whose number is at least `least`, or else `high`. */
PORTABLE int64_t search_between(Rising list, int64_t low, int64_t high, int64_t least) {
    while (low < high) {
        int64_t middle = (int64_t)(((uint64_t)low + (uint64_t)high) / 2);
        if (rising_at(list, middle) < least)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The same in the whole list. It is quick if the answer is `hint` or soon after; 0 is no hint. */
PORTABLE int64_t search_near(Rising list, int64_t hint, int64_t least) {
    if (hint == 0 || rising_at(list, hint - 1) >= least)
        return search_between(list, 0, list.count, least);
    int64_t reach = 1;
    for (; hint + reach <= list.count && rising_at(list, hint + reach - 1) < least; reach *= 2)
        hint += reach;
    return search_between(list, hint, lesser(hint + reach - 1, list.count), least);
}

/* The first entry whose key is at least `key`, or the number of entries. */
PORTABLE int64_t first_entry_from(const Operand *sparse, int64_t key) {
    return search_between(rising_keys(sparse), 0, sparse->entries, key);
}

/* ---- keys ---- */

/* Divides keys by one positive number, with a product and a shift (Granlund and Montgomery, 1994). */
typedef struct {
    int64_t divisor;
    uint64_t factor;
    unsigned shift;
} Divider;

__extension__ typedef unsigned __int128 DoubleWord;

static inline Divider divider_of(int64_t divisor) {
    divisor += divisor == 0; /* an empty axis has no keys */
    unsigned shift = divisor > 1 ? floor_log2((size_t)divisor - 1) + 1 : 0;
    Divider divider = {divisor, (uint64_t)(((DoubleWord)1 << (63 + shift)) / (uint64_t)divisor) + 1, shift};
    return divider;
}

PORTABLE int64_t quotient_by(Divider divider, int64_t key) {
#ifdef __CUDA_ARCH__
    return (int64_t)(__umul64hi(2 * (uint64_t)key, divider.factor) >> divider.shift);
#else
    return (int64_t)((uint64_t)((DoubleWord)(2 * (uint64_t)key) * divider.factor >> 64) >> divider.shift);
#endif
}

/* The index that a key has along an axis of a sparse view. For a matrix, `width` serves both axes if it is
 * the length of the rows as they are stored. */
PORTABLE int64_t index_along(const Layout *view, int axis, int64_t key, Divider width) {
    int64_t stride = view->stride[axis];
    int64_t dim = view->dim[axis];
    int64_t steps = stride <= 1 ? key : stride == width.divisor ? quotient_by(width, key) : key / stride;
    return dim == width.divisor ? steps - quotient_by(width, steps) * dim : steps < dim ? steps : steps % dim;
}

/* Where an entry of a sparse view lies under other strides for the same dimensions. */
PORTABLE int64_t entry_offset(const Operand *view, int64_t entry, const int64_t *strides, Divider width) {
    int64_t offset = 0;
    for (int axis = 0; axis < view->layout.rank; axis++)
        offset += index_along(&view->layout, axis, view->keys[entry], width) * strides[axis];
    return offset;
}

/* ---- values ---- */

/* For a loop on the host that is at places[i], and reads an array at each: asks for a later element. */
PORTABLE void prefetch_element(const void *array, int64_t bytes, const int64_t *places, int64_t i,
                               int64_t count) {
#ifndef __CUDA_ARCH__
    enum { AHEAD = 24 };
    __builtin_prefetch((const char *)array + places[lesser(i + AHEAD, count - 1)] * bytes);
#endif
}

/* Whether the element at an offset from `data` is not zero. */
PORTABLE bool makes_entry(ElementForm form, const char *data, int64_t offset) {
    for (int64_t i = 0; i < form.parts; i++)
        if (!part_is_zero(form.part, data, offset * form.parts + i))
            return true;
    return false;
}

/* Copies an element between two arrays, each with an offset in elements, or else stores zero. The source is
 * read in either case, which spares a branch that could not be predicted. */
PORTABLE void copy_element_if(bool copies, ElementForm form, char *to, int64_t at, const char *from,
                              int64_t offset) {
    uint64_t kept = -(uint64_t)copies;
    if (form.parts == 1 && form.word == XM_U32) {
        ((uint32_t *)to)[at] = ((const uint32_t *)from)[offset] & (uint32_t)kept;
        return;
    }
    for (int64_t i = 0; i < form.parts; i++)
        store_u64(form.word, to, at * form.parts + i,
                  load_u64(form.word, from, offset * form.parts + i) & kept);
}

PORTABLE void copy_element(ElementForm form, char *to, int64_t at, const char *from, int64_t offset) {
    copy_element_if(true, form, to, at, from, offset);
}

/* Sets an entry of `sparse` to a key and to the element at an offset from `data`. */
PORTABLE void set_entry(const Operand *sparse, int64_t entry, int64_t key, ElementForm form, const char *data,
                        int64_t offset) {
    sparse->keys[entry] = key;
    copy_element(form, sparse->data, entry, data, offset);
}

#endif
