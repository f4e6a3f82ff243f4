/* xm_copy_many. Plain pairs travel as packed transfers. Any other pair is made plain first: its source is
 * gathered where it lies, and what arrives is spread out where the destination lies. */
#include <stdlib.h>

#include "device/profile.h"
#include "flush/flush.h"
#include "flush/pairs.h"
#include "tensor/access.h"
#include "tensor/acquire.h"
#include "tensor/sparse.h"
#include "tensor/tape_hook.h"
#include "tensor/unshare.h"
#include "transfer/transfer.h"
#include "xmem/flush.h"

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
    TRY(uses_acquire(batch->uses, 2 * count, stream));
    Transfer transfer = {batch->to, batch->from, batch->pieces};
    for (const Use *pair = batch->uses; pair < batch->uses + 2 * count; pair += 2)
        transfer_add(&transfer, pair_piece(pair), pair_padding(pair));
    XStatus status = transfer_run(&transfer, stream);
    uses_release(batch->uses, 2 * count, stream);
    return status;
}

static bool lies_on(const XTensor *tensor, Side side) {
    return same_side(pool_side(tensor_place(tensor)), side);
}

/* How much the tensor's buffer takes of what its pool lets through the gate at once. */
static double share_of_group(const XTensor *tensor) {
    const XMem *pool = tensor_place(tensor);
    if (!pool_traits(pool)->spill)
        return 0;
    ledger_lock();
    size_t bytes = round_up(storage_root(tensor->storage)->data.buffer->bytes, pool_traits(pool)->step);
    ledger_unlock();
    return (double)bytes / (double)pool_group_bytes(pool);
}

/* Sends the pairs in `waiting` that go the way of the first, and leaves the others there. */
static XStatus send_alike(Batch *batch, XTensor *const *dst, XTensor *const *src, size_t *waiting,
                          size_t *count) {
    batch->to = pool_side(tensor_place(dst[waiting[0]]));
    batch->from = pool_side(tensor_place(src[waiting[0]]));
    size_t others = 0;
    double share = 0;
    for (const size_t *pair = waiting; pair < waiting + *count; pair++) {
        if (!lies_on(dst[*pair], batch->to) || !lies_on(src[*pair], batch->from)) {
            waiting[others++] = *pair;
            continue;
        }
        double own_share = share_of_group(dst[*pair]) + share_of_group(src[*pair]);
        share += own_share;
        if (share > 1 && batch->count > 0) {
            TRY(send_batch(batch));
            share = own_share;
        }
        Use *uses = &batch->uses[2 * batch->count];
        uses[0] = (Use){dst[*pair], XM_WRITE};
        uses[1] = (Use){src[*pair], XM_READ};
        batch->count++;
    }
    *count = others;
    return send_batch(batch);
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

static XStatus finish_pair(XTensor *dst, const XTensor *arrived) {
    if (!tensor_is_sparse(dst))
        return tensor_copy_within(dst, arrived);
    ledger_lock();
    storage_assign(dst->storage, arrived->storage);
    ledger_unlock();
    return XM_OK;
}

/* The gate would find a capture on one device only after the pairs of another have been written. */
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

/* All memory is taken before the first destination is written. */
static XStatus send_by_detours(Detours *detours, XTensor *const *dst, XTensor *const *src, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!tensor_is_sparse(dst[i]))
            TRY(gate_check_fit((Use[]){{dst[i]}, {src[i]}}, 2));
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
    XStatus status = XM_OK;
    if (copy_usual_pairs(dst, src, count, &status))
        return status;
    TRY(list_check_live(dst, count));
    TRY(list_check_live(src, count));
    TRY(pairs_check(dst, src, count));
    TRY(check_streams(dst, src, count));
    XTensor **lists = list_new(5 * count);
    if (!lists)
        return XM_ERR_NO_MEMORY;
    Detours detours = {
        .gathered = lists, .arrived = lists + count, .dst = lists + 2 * count, .src = lists + 3 * count};
    XTensor **in_place = lists + 4 * count;
    for (size_t i = 0; i < count; i++)
        in_place[i] = tensor_is_sparse(dst[i]) || tensor_count(dst[i]) == 0 ? NULL : dst[i];
    status = tensors_begin_writes(in_place, count);
    if (status == XM_OK) {
        status = send_by_detours(&detours, dst, src, count);
        tensors_end_writes(in_place, count);
    }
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
