#include "flush/pairs.h"

#include <stdlib.h>

#include "tensor/sparse.h"
#include "tensor/view_index.h"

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
        return fail_pair(XM_ERR_UNSUPPORTED, dst, src, place, "use xm_assign, or xm_to_sparse first");
    return tensor_is_sparse(dst) ? sparse_check_replaceable(dst) : tensor_check_writable(dst);
}

/* Whether the user has its address, and so may have made another tensor over its memory. */
static bool is_exposed(const XTensor *tensor) {
    return !tensor_is_sparse(tensor) &&
           (tensor_is_borrowed(tensor) || storage_state(storage_root(tensor->storage)).locked);
}

/* Within its root storage or, by its address, within its device. */
static Extent extent_of(const XTensor *tensor, size_t id, bool by_address) {
    return by_address && is_exposed(tensor) ? extent_by_address(tensor, id)
                                            : extent_within(storage_root(tensor->storage), tensor, id);
}

/* The ids count the destinations and then the sources. */
static XStatus fail_overlap(const Extent *one, const Extent *other, size_t count) {
    const Extent *a =
        one->begin < other->begin || (one->begin == other->begin && one->id < other->id) ? one : other;
    const Extent *b = a == one ? other : one;
    return fail(XM_ERR_ARGUMENT, "%s[%zu], %s, overlaps %s[%zu], %s", a->id < count ? "dst" : "src",
                a->id % count, tensor_text(a->tensor).text, b->id < count ? "dst" : "src", b->id % count,
                tensor_text(b->tensor).text);
}

/* Only the destinations are indexed: any number of sources may overlap each other. */
static XStatus check_overlaps(XTensor *const *dst, XTensor *const *src, size_t count, bool by_address) {
    ViewIndex written;
    TRY(view_index_init(&written, count));
    Extent *extents = malloc(2 * count * sizeof *extents);
    if (!extents) {
        view_index_free(&written);
        return fail_records();
    }
    for (size_t i = 0; i < 2 * count; i++)
        extents[i] = extent_of(i < count ? dst[i] : src[i - count], i, by_address);
    for (size_t i = 0; i < count; i++)
        view_index_add(&written, extents[i]);
    view_index_build(&written);
    XStatus status = XM_OK;
    for (size_t i = 0; i < 2 * count && status == XM_OK; i++) {
        const Extent *met = view_index_find(&written, &extents[i]);
        status = met ? fail_overlap(met, &extents[i], count) : XM_OK;
    }
    free(extents);
    view_index_free(&written);
    return status;
}

/* Only memory that is borrowed can lie under two storages. */
static bool may_alias(XTensor *const *dst, XTensor *const *src, size_t count) {
    _Static_assert(MAX_DEVICES <= 64, "each device has a bit");
    bool borrows = false;
    for (size_t i = 0; i < count; i++)
        borrows |= tensor_is_borrowed(dst[i]) || tensor_is_borrowed(src[i]);
    uint64_t exposed_dst = 0;
    uint64_t exposed_src = 0;
    for (size_t i = 0; borrows && i < count; i++) {
        exposed_dst |= (uint64_t)is_exposed(dst[i]) << device_index(tensor_device(dst[i]));
        exposed_src |= (uint64_t)is_exposed(src[i]) << device_index(tensor_device(src[i]));
    }
    return (exposed_dst & exposed_src) != 0;
}

/* Marks on the storages show that, as is usual, no destination has its storage in common with another tensor.
 */
XStatus pairs_check(XTensor *const *dst, XTensor *const *src, size_t count) {
    uint64_t written = marks_new(1);
    bool may_meet = false;
    for (size_t i = 0; i < count; i++) {
        TRY(check_pair(dst[i], src[i], i));
        may_meet |= !storage_claim(storage_root(dst[i]->storage), written, written);
    }
    for (size_t i = 0; i < count; i++)
        may_meet |= storage_root(src[i]->storage)->mark >= written;
    bool by_address = may_alias(dst, src, count);
    return may_meet || by_address ? check_overlaps(dst, src, count, by_address) : XM_OK;
}
