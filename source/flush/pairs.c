#include "flush/pairs.h"

#include <stdlib.h>

#include "tensor/sparse.h"

static bool broadcasts(const XTensor *src, const XTensor *dst) {
    Layout layout;
    tensor_layout(src, &layout);
    return !tensor_is_sparse(dst) && layout_broadcast(&layout, dst->rank, tensor_dims(dst));
}

static XStatus fail_pair(XStatus status, const XTensor *dst, const XTensor *src, size_t place,
                         const char *cause) {
    return fail(status, "src[%zu], %s, cannot be copied into dst[%zu], %s: %s", place, tensor_text(src).text,
                place, tensor_text(dst).text, cause);
}

static XStatus check_pair(const XTensor *dst, const XTensor *src, size_t place) {
    if (dst->dtype != src->dtype)
        return fail_pair(XM_ERR_ARGUMENT, dst, src, place, "their dtypes differ");
    if (!same_dims(dst, src) && !broadcasts(src, dst))
        return fail_pair(XM_ERR_SHAPE, dst, src, place, "their shapes do not fit");
    if (tensor_is_sparse(dst) && !tensor_is_sparse(src))
        return fail_pair(XM_ERR_UNSUPPORTED, dst, src, place, "use xm_to_sparse first");
    return tensor_is_sparse(dst) ? sparse_check_replaceable(dst) : tensor_check_writable(dst);
}

/* The bytes of its root storage from a tensor's first element to its last. */
typedef struct {
    uintptr_t root;
    size_t begin, end;
    const XTensor *tensor;
    size_t place;
    bool written;
} Extent;

static Extent extent_of(const XTensor *tensor, size_t place, bool written) {
    size_t begin = tensor_start(tensor);
    size_t span = (size_t)strides_span(tensor->rank, tensor_dims(tensor), tensor_strides(tensor));
    size_t end = tensor_is_sparse(tensor) ? span : begin + span * tensor->element_bytes;
    return (Extent){(uintptr_t)storage_root(tensor->storage), begin, end, tensor, place, written};
}

static int compare_extents(const void *left, const void *right) {
    const Extent *a = left;
    const Extent *b = right;
    if (a->root != b->root)
        return a->root < b->root ? -1 : 1;
    return (a->begin > b->begin) - (a->begin < b->begin);
}

static XStatus check_extents(const Extent *extents, size_t count) {
    for (const Extent *a = extents; a < extents + count; a++)
        for (const Extent *b = a + 1; b < extents + count && b->root == a->root && b->begin < a->end; b++)
            if ((a->written || b->written) && tensors_overlap(a->tensor, b->tensor))
                return fail(XM_ERR_ARGUMENT, "%s[%zu], %s, overlaps %s[%zu], %s", a->written ? "dst" : "src",
                            a->place, tensor_text(a->tensor).text, b->written ? "dst" : "src", b->place,
                            tensor_text(b->tensor).text);
    return XM_OK;
}

static bool is_among(uintptr_t root, const Extent *sorted, size_t count) {
    size_t first = 0;
    for (size_t end = count; first < end;) {
        size_t middle = (first + end) / 2;
        if (sorted[middle].root < root)
            first = middle + 1;
        else
            end = middle;
    }
    return first < count && sorted[first].root == root;
}

/* Sources in storages that nothing writes are left out: any number of them may overlap each other. */
static XStatus check_overlaps(XTensor *const *dst, XTensor *const *src, size_t count) {
    Extent *extents = malloc(2 * count * sizeof *extents);
    if (!extents)
        return fail_records();
    for (size_t i = 0; i < count; i++)
        extents[i] = extent_of(dst[i], i, true);
    qsort(extents, count, sizeof *extents, compare_extents);
    size_t all = count;
    for (size_t i = 0; i < count; i++)
        if (is_among((uintptr_t)storage_root(src[i]->storage), extents, count))
            extents[all++] = extent_of(src[i], i, false);
    if (all > count)
        qsort(extents, all, sizeof *extents, compare_extents);
    XStatus status = check_extents(extents, all);
    free(extents);
    return status;
}

/* Marks on the storages show in the same pass that, as is usual, no destination meets another tensor. */
XStatus pairs_check(XTensor *const *dst, XTensor *const *src, size_t count) {
    bool meet = false;
    XStatus status = XM_OK;
    ledger_lock();
    uint64_t read = ledger_new_marks(2);
    uint64_t written = read + 1;
    for (size_t i = 0; i < count && status == XM_OK; i++) {
        status = check_pair(dst[i], src[i], i);
        Storage *to = storage_root(dst[i]->storage);
        Storage *from = storage_root(src[i]->storage);
        meet |= from->mark == written;
        from->mark = read;
        meet |= to->mark >= read;
        to->mark = written;
    }
    ledger_unlock();
    return status == XM_OK && meet ? check_overlaps(dst, src, count) : status;
}
