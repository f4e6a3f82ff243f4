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

/* Whether the user has its address, and so may have made another tensor over its memory. Under the lock. */
static bool is_exposed(const XTensor *tensor) {
    return !tensor_is_sparse(tensor) &&
           (tensor_is_borrowed(tensor) || storage_root(tensor->storage)->locks > 0);
}

/* The bytes from a tensor's first element to its last, within its root storage or, by their addresses, within
 * its device. */
typedef struct {
    uintptr_t space;
    size_t begin, end;
    const XTensor *tensor;
    size_t place;
    bool written;
} Extent;

static Extent extent_of(const XTensor *tensor, size_t place, bool written, bool by_address) {
    const Storage *root = storage_root(tensor->storage);
    uintptr_t space = (uintptr_t)root;
    size_t begin = tensor_start(tensor);
    if (by_address && is_exposed(tensor)) {
        space = (uintptr_t)tensor_device(tensor);
        begin += (uintptr_t)place_address(root->data);
    }
    size_t span = (size_t)strides_span(tensor->rank, tensor_dims(tensor), tensor_strides(tensor));
    size_t end = tensor_is_sparse(tensor) ? span : begin + span * tensor->element_bytes;
    return (Extent){space, begin, end, tensor, place, written};
}

static int compare_extents(const void *left, const void *right) {
    const Extent *a = left;
    const Extent *b = right;
    if (a->space != b->space)
        return a->space < b->space ? -1 : 1;
    return (a->begin > b->begin) - (a->begin < b->begin);
}

/* For two that have bytes in common, of which `a` begins first. */
static bool share_elements(const Extent *a, const Extent *b) {
    if (storage_root(a->tensor->storage) == storage_root(b->tensor->storage))
        return tensors_overlap(a->tensor, b->tensor);
    if (tensor_count(b->tensor) == 0)
        return false;
    size_t size = a->tensor->element_bytes;
    size_t between = b->begin - a->begin;
    return b->tensor->element_bytes != size || between % size != 0 ||
           tensors_meet(a->tensor, b->tensor, (int64_t)(between / size));
}

static XStatus check_extents(const Extent *extents, size_t count) {
    for (const Extent *a = extents; a < extents + count; a++)
        for (const Extent *b = a + 1; b < extents + count && b->space == a->space && b->begin < a->end; b++)
            if ((a->written || b->written) && share_elements(a, b))
                return fail(XM_ERR_ARGUMENT, "%s[%zu], %s, overlaps %s[%zu], %s", a->written ? "dst" : "src",
                            a->place, tensor_text(a->tensor).text, b->written ? "dst" : "src", b->place,
                            tensor_text(b->tensor).text);
    return XM_OK;
}

static bool is_among(uintptr_t space, const Extent *sorted, size_t count) {
    size_t first = 0;
    for (size_t end = count; first < end;) {
        size_t middle = (first + end) / 2;
        if (sorted[middle].space < space)
            first = middle + 1;
        else
            end = middle;
    }
    return first < count && sorted[first].space == space;
}

/* Sources in spaces that nothing writes are left out: any number of them may overlap each other. */
static XStatus check_overlaps(XTensor *const *dst, XTensor *const *src, size_t count, bool by_address) {
    Extent *extents = malloc(2 * count * sizeof *extents);
    if (!extents)
        return fail_records();
    ledger_lock();
    for (size_t i = 0; i < count; i++) {
        extents[i] = extent_of(dst[i], i, true, by_address);
        extents[count + i] = extent_of(src[i], i, false, by_address);
    }
    ledger_unlock();
    qsort(extents, count, sizeof *extents, compare_extents);
    size_t all = count;
    for (size_t i = count; i < 2 * count; i++)
        if (is_among(extents[i].space, extents, count))
            extents[all++] = extents[i];
    if (all > count)
        qsort(extents, all, sizeof *extents, compare_extents);
    XStatus status = check_extents(extents, all);
    free(extents);
    return status;
}

/* A bit for the tensor's device, if it is exposed. */
static uint64_t exposure(const XTensor *tensor) {
    _Static_assert(MAX_DEVICES <= 64, "each device has a bit");
    return (uint64_t)is_exposed(tensor) << device_index(tensor_device(tensor));
}

/* Marks on the storages show in the same pass that, as is usual, no destination meets another tensor. */
XStatus pairs_check(XTensor *const *dst, XTensor *const *src, size_t count) {
    bool meet = false;
    bool borrows = false;
    uint64_t exposed_dst = 0;
    uint64_t exposed_src = 0;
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
        borrows |= tensor_is_borrowed(dst[i]) || tensor_is_borrowed(src[i]);
        exposed_dst |= exposure(dst[i]);
        exposed_src |= exposure(src[i]);
    }
    ledger_unlock();
    bool by_address = borrows && (exposed_dst & exposed_src) != 0;
    return status == XM_OK && (meet || by_address) ? check_overlaps(dst, src, count, by_address) : status;
}
