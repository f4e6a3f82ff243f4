/* xm_copy_many. Plain pairs travel as packed transfers. Any other pair is made plain first: its source is
 * gathered where it lies, and what arrives is spread out where the destination lies. */
#include "device/profile.h"
#include "flush/flush.h"
#include "flush/pairs.h"
#include "tensor/access.h"
#include "tensor/reserve.h"
#include "tensor/sparse.h"
#include "tensor/tape_hook.h"
#include "xmem/flush.h"

/* The work that a list with other pairs comes to. */
typedef struct {
    XTensor **dst, **src; /* the plain pairs, and after them the dense ones that are copied last */
    size_t count;         /* of the plain pairs */
    XTensor **gathered;   /* for each given pair: its source as one range, if that had to be made, */
    XTensor **arrived;    /* and what is copied into its destination last, if anything */
} Detours;

/* The source without its repeats, row-major. */
static XTensor *gather_distinct(const XTensor *src) {
    Layout layout;
    tensor_layout(src, &layout);
    for (int axis = 0; axis < layout.rank; axis++)
        if (layout.stride[axis] == 0)
            layout.dim[axis] = 1;
    XTensor *distinct = tensor_view(src, &layout);
    if (!distinct || distinct->row_major)
        return distinct;
    XTensor *gathered = scratch_copy(tensor_pool(distinct), distinct);
    xm_release(distinct);
    return gathered;
}

/* A sparse source in the destination's pool and layout. Only its entries travel. */
static XTensor *bring_sparse(const XTensor *dst, const XTensor *src) {
    XTensor *twin = tensor_clone(src);
    XTensor *brought = NULL;
    if (twin && flush_tensors(&twin, 1, tensor_pool(dst), ON_CURRENT_STREAM) == XM_OK)
        brought = tensor_is_sparse(dst) ? sparse_keyed_like(twin, dst) : tensor_to_dense(twin);
    xm_release(twin);
    return brought;
}

static XStatus make_plain(Detours *detours, XTensor *dst, XTensor *src, size_t place) {
    XTensor **arrived = &detours->arrived[place];
    if (tensor_is_sparse(src))
        return (*arrived = bring_sparse(dst, src)) ? XM_OK : noted_cause()->status;
    if (!pair_is_plain(dst, src) && tensor_device(dst) == tensor_device(src)) {
        Layout layout;
        tensor_layout(src, &layout);
        return (*arrived = tensor_view(src, &layout)) ? XM_OK : noted_cause()->status;
    }
    if (!src->row_major && !(src = detours->gathered[place] = gather_distinct(src)))
        return noted_cause()->status;
    if (!pair_is_plain(dst, src) &&
        !(dst = *arrived = tensor_scratch(tensor_pool(dst), src->dtype, src->rank, tensor_dims(src))))
        return noted_cause()->status;
    detours->dst[detours->count] = dst;
    detours->src[detours->count++] = src;
    return XM_OK;
}

/* Acquiring would find a capture on one device only after the pairs of another have been written. */
static XStatus check_streams(XTensor *const *dst, XTensor *const *src, size_t count) {
    const Device *checked = NULL;
    for (size_t i = 0; i < count; i++) {
        const Device *device =
            transfer_device(pool_side(tensor_place(dst[i])), pool_side(tensor_place(src[i])));
        if (device != checked && tensor_count(dst[i]) > 0)
            TRY(stream_check_ready(stream_current(checked = device)));
    }
    return XM_OK;
}

static XStatus write_all(const Detours *detours, XTensor *const *dst, size_t count) {
    TRY(pairs_send(detours->dst, detours->src, detours->count));
    for (size_t i = 0; i < count; i++) {
        if (detours->arrived[i] && tensor_is_sparse(dst[i]))
            sparse_replace(dst[i], detours->arrived[i]);
        else if (detours->arrived[i])
            TRY(tensor_copy_within(dst[i], detours->arrived[i]));
    }
    return XM_OK;
}

/* All memory is taken before the first destination is written. */
static XStatus send_by_detours(Detours *detours, XTensor *const *dst, XTensor *const *src, size_t count) {
    size_t steps = 0;
    for (size_t i = 0; i < count; i++)
        if (tensor_count(dst[i]) > 0)
            TRY(make_plain(detours, dst[i], src[i], i));
    for (size_t i = 0; i < count; i++) {
        if (detours->arrived[i] && !tensor_is_sparse(dst[i])) {
            detours->dst[detours->count + steps] = dst[i];
            detours->src[detours->count + steps++] = detours->arrived[i];
        }
    }
    Reservation reservation = {detours->count + steps, {detours->dst, detours->src}, .written = 1};
    TRY(reservation_begin(&reservation));
    XStatus status = write_all(detours, dst, count);
    reservation_end(&reservation);
    return status;
}

XStatus copy_tensors(XTensor *const *dst, XTensor *const *src, size_t count) {
    bool is_usual = false;
    TRY(pairs_send_if_usual(dst, src, count, &is_usual));
    if (is_usual)
        return XM_OK;
    TRY(list_check_live(dst, count));
    TRY(list_check_live(src, count));
    TRY(pairs_check(dst, src, count));
    TRY(check_streams(dst, src, count));
    XTensor **lists = list_new(6 * count);
    if (!lists)
        return XM_ERR_NO_MEMORY;
    Detours detours = {
        .gathered = lists, .arrived = lists + count, .dst = lists + 2 * count, .src = lists + 4 * count};
    XStatus status = send_by_detours(&detours, dst, src, count);
    list_release(lists, 2 * count);
    return status;
}

XStatus xm_copy_many(XTensor *const *dst, XTensor *const *src, size_t count) {
    TRY(list_check_present(__func__, dst, count));
    TRY(list_check_present(__func__, src, count));
    TRY(REPORT(PROFILED("xmem copy_many", copy_tensors(dst, src, count))));
    for (size_t i = 0; tape_hook && i < count; i++)
        tell_wrote(__func__, dst[i], src[i]);
    return XM_OK;
}
