/* xm_copy_many. Plain pairs travel as packed transfers. Any other pair is made plain first: its source is
 * gathered where it lies, and what arrives is spread out where the destination lies. */
#include <stdlib.h>

#include "flush/flush.h"
#include "flush/pairs.h"
#include "tensor/access.h"
#include "tensor/gate.h"
#include "tensor/sparse.h"
#include "transfer/transfer.h"
#include "xmem/flush.h"

/* A GPU starts on a long list after this many pairs, and copies while the rest passes the gate. */
static const size_t PAIRS_A_LAUNCH = 1280;

/* Plain pairs between two kinds of memory. */
typedef struct {
    Side to, from;
    size_t count;
    Use *uses; /* two a pair */
    Piece *pieces;
} Batch;

static XStatus send_batch(Batch *batch) {
    XStream *stream = stream_current(transfer_device(batch->to, batch->from));
    size_t count = batch->count;
    batch->count = 0;
    TRY(gate_enter(batch->uses, 2 * count, stream));
    Transfer transfer = {batch->to, batch->from, batch->pieces};
    for (const Use *dst = batch->uses; dst < batch->uses + 2 * count; dst += 2) {
        const Use *src = dst + 1;
        size_t bytes = tensor_bytes(dst->tensor);
        transfer_add(&transfer, (Piece){dst->data, src->data, bytes},
                     min_size(buffer_padding(dst->hold.buffer, dst->data + bytes),
                              buffer_padding(src->hold.buffer, src->data + bytes)));
    }
    XStatus status = transfer_run(&transfer, stream);
    gate_leave(batch->uses, 2 * count, stream);
    return status;
}

/* The host's threads do better with the whole list, since the call waits for them. */
static bool runs_unattended(const Batch *batch) {
    bool to_gpu = !device_is_host(batch->to.device);
    bool from_gpu = !device_is_host(batch->from.device);
    return (to_gpu || batch->to.pinned) && (from_gpu || batch->from.pinned) && (to_gpu || from_gpu);
}

/* Sends the pairs in `waiting` that go the way of the first, and leaves the others there. */
static XStatus send_alike(Batch *batch, XTensor *const *dst, XTensor *const *src, size_t *waiting,
                          size_t *count) {
    batch->to = pool_side(tensor_pool(dst[waiting[0]]));
    batch->from = pool_side(tensor_pool(src[waiting[0]]));
    size_t most = runs_unattended(batch) ? PAIRS_A_LAUNCH : SIZE_MAX;
    size_t others = 0;
    for (const size_t *pair = waiting; pair < waiting + *count; pair++) {
        if (!same_side(pool_side(tensor_pool(dst[*pair])), batch->to) ||
            !same_side(pool_side(tensor_pool(src[*pair])), batch->from)) {
            waiting[others++] = *pair;
            continue;
        }
        batch->uses[2 * batch->count] = (Use){dst[*pair], XM_WRITE};
        batch->uses[2 * batch->count + 1] = (Use){src[*pair], XM_READ};
        if (++batch->count == most)
            TRY(send_batch(batch));
    }
    *count = others;
    return batch->count > 0 ? send_batch(batch) : XM_OK;
}

static XStatus send_plain(XTensor *const *dst, XTensor *const *src, size_t count) {
    Use *uses = malloc(max_size(count, 1) * (2 * sizeof(Use) + sizeof(Piece) + sizeof(size_t)));
    if (!uses)
        return fail_records();
    Batch batch = {.uses = uses, .pieces = (Piece *)(uses + 2 * count)};
    size_t *waiting = (size_t *)(batch.pieces + count);
    for (size_t i = 0; i < count; i++)
        waiting[i] = i;
    XStatus status = XM_OK;
    while (count > 0 && status == XM_OK)
        status = send_alike(&batch, dst, src, waiting, &count);
    free(uses);
    return status;
}

/* The work that a list with other pairs comes to. */
typedef struct {
    XTensor **dst, **src; /* the plain pairs */
    size_t count;
    XTensor **gathered; /* for each given pair: its source as one range, if that had to be made, */
    XTensor **arrived;  /* and what is copied into its destination last, if anything */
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
    XTensor *gathered = tensor_copy(distinct, tensor_scratch);
    xm_release(distinct);
    return gathered;
}

/* A sparse source in the destination's pool and layout. Only its entries travel. */
static XTensor *bring_sparse(const XTensor *dst, const XTensor *src) {
    XTensor *twin = tensor_twin(src, false);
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

static XStatus finish_pair(XTensor *dst, const XTensor *arrived) {
    if (!tensor_is_sparse(dst))
        return tensor_copy_within(dst, arrived);
    ledger_lock();
    storage_assign(dst->storage, arrived->storage);
    ledger_unlock();
    return XM_OK;
}

/* All memory is taken before the first destination is written. */
static XStatus send_by_detours(Detours *detours, XTensor *const *dst, XTensor *const *src, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (tensor_count(dst[i]) > 0)
            TRY(make_plain(detours, dst[i], src[i], i));
    TRY(send_plain(detours->dst, detours->src, detours->count));
    for (size_t i = 0; i < count; i++)
        if (detours->arrived[i])
            TRY(finish_pair(dst[i], detours->arrived[i]));
    return XM_OK;
}

XStatus copy_tensors(XTensor *const *dst, XTensor *const *src, size_t count) {
    Survey survey;
    TRY(pairs_check(dst, src, count, &survey));
    for (size_t i = 0; survey.may_share && i < count; i++)
        if (!tensor_is_sparse(dst[i]))
            TRY(storage_unshare(storage_root(dst[i]->storage)));
    if (survey.all_plain)
        return send_plain(dst, src, count);
    XTensor **lists = list_new(4 * count);
    if (!lists)
        return XM_ERR_NO_MEMORY;
    Detours detours = {
        .gathered = lists, .arrived = lists + count, .dst = lists + 2 * count, .src = lists + 3 * count};
    XStatus status = send_by_detours(&detours, dst, src, count);
    list_release(lists, 2 * count);
    return status;
}

XStatus xm_copy_many(XTensor *const *dst, XTensor *const *src, size_t count) {
    TRY(CHECK_LIST(dst, count));
    TRY(CHECK_LIST(src, count));
    return REPORT(copy_tensors(dst, src, count));
}
