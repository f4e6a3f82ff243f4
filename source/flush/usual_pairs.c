/* The usual xm_copy_many, checked, held and listed in one pass that the workers can share. */
#include <stdlib.h>

#include "base/thread.h"
#include "flush/flush.h"
#include "flush/pairs.h"
#include "transfer/transfer.h"

typedef struct {
    XTensor *const *dst, *const *src;
    const XMem *to, *from;
    uint64_t mark;
    Use *uses;     /* two a pair; the first has no tensor if the pair is not usual */
    Piece *pieces; /* with their padding */
    Stamp done;

    pthread_mutex_t lock; /* guards the sums of the parts, and the ledger's list of the dead */
    size_t held, payload;
    Fence earlier;
} Pass;

/* Once claimed, the tensor's records are this thread's alone. */
static bool claim(const XTensor *tensor, const XMem *pool, uint64_t mark) {
    Storage *root = storage_root(tensor->storage);
    return !tensor->released && root->pool == pool && tensor->row_major && !tensor_is_sparse(tensor) &&
           !root->mirror.buffer && root->locks == 0 && buffer_is_private(root->data.buffer) &&
           storage_claim(root, mark, mark);
}

static void hold_pairs(void *context, size_t begin, size_t end) {
    Pass *pass = context;
    Fence earlier = {0};
    size_t held = 0;
    size_t payload = 0;
    for (size_t i = begin; i < end; i++) {
        list_look_ahead(pass->dst + i, end - i);
        list_look_ahead(pass->src + i, end - i);
        const XTensor *dst = pass->dst[i];
        const XTensor *src = pass->src[i];
        Use *pair = &pass->uses[2 * i];
        pair[0].tensor = NULL;
        if (dst->dtype != src->dtype || !same_dims(dst, src) || !claim(dst, pass->to, pass->mark) ||
            !claim(src, pass->from, pass->mark))
            continue;
        pair[0] = (Use){dst, XM_WRITE};
        pair[1] = (Use){src, XM_READ};
        gate_hold(&pair[0], &earlier);
        gate_hold(&pair[1], &earlier);
        pass->pieces[i] = pair_piece(pair);
        payload += pass->pieces[i].bytes;
        pass->pieces[i].bytes += pair_padding(pair);
        held++;
    }
    lock_briefly(&pass->lock);
    pass->held += held;
    pass->payload += payload;
    fence_join(&pass->earlier, &earlier);
    pthread_mutex_unlock(&pass->lock);
}

/* The caller's own memory may lie under two storages. False if all that is read lies to one side of all that
 * is written. */
static bool may_alias(const Pass *pass, size_t count) {
    if (pass->to != pass->from || !pool_traits(pass->to)->foreign)
        return false;
    uintptr_t first_to = UINTPTR_MAX;
    uintptr_t first_from = UINTPTR_MAX;
    uintptr_t end_to = 0;
    uintptr_t end_from = 0;
    for (const Piece *piece = pass->pieces; piece < pass->pieces + count; piece++) {
        first_to = min_size(first_to, (uintptr_t)piece->to);
        first_from = min_size(first_from, (uintptr_t)piece->from);
        end_to = max_size(end_to, (uintptr_t)piece->to + piece->bytes);
        end_from = max_size(end_from, (uintptr_t)piece->from + piece->bytes);
    }
    return first_to < end_from && first_from < end_to;
}

static bool hold_all(Pass *pass, size_t count) {
    ledger_lock();
    pass->mark = ledger_new_marks(1);
    list_for(count, hold_pairs, pass);
    ledger_unlock();
    bool usual = pass->held == count && !may_alias(pass, count);
    for (size_t i = 0; !usual && i < count; i++)
        if (pass->uses[2 * i].tensor)
            gate_back_out(&pass->uses[2 * i], 2);
    return usual;
}

/* A buffer dies here if a write to another view has taken its storage away meanwhile. */
static void let_pairs_go(void *context, size_t begin, size_t end) {
    const size_t lead = 12;
    Pass *pass = context;
    for (size_t i = 2 * begin; i < 2 * end; i++) {
        if (i + lead < 2 * end)
            fetch_early(pass->uses[i + lead].hold.buffer, offsetof(Buffer, mark));
        bool may_die = pass->uses[i].hold.buffer->refs == 0;
        if (may_die)
            lock_briefly(&pass->lock);
        buffer_let_go(pass->uses[i].hold, pass->uses[i].access, pass->done);
        if (may_die)
            pthread_mutex_unlock(&pass->lock);
    }
}

static XStatus send_held(Pass *pass, size_t count) {
    Transfer transfer = {pool_side(pass->to), pool_side(pass->from), pass->pieces};
    for (size_t i = 0; i < count; i++)
        transfer_add(&transfer, pass->pieces[i], 0);
    transfer.payload = pass->payload;
    XStream *stream = stream_current(transfer_device(transfer.to, transfer.from));
    XStatus status = stream_check_ready(stream);
    if (status == XM_OK)
        status = fence_wait(stream, &pass->earlier);
    if (status != XM_OK) {
        gate_back_out(pass->uses, 2 * count);
        return status;
    }
    status = transfer_run(&transfer, stream);
    pass->done = stream_now(stream);
    ledger_lock();
    list_for(count, let_pairs_go, pass);
    ledger_unlock();
    return status;
}

bool copy_usual_pairs(XTensor *const *dst, XTensor *const *src, size_t count, XStatus *status) {
    if (count == 0)
        return true;
    if (dst[0]->released || src[0]->released)
        return false;
    if (pool_traits(tensor_place(dst[0]))->spill || pool_traits(tensor_place(src[0]))->spill)
        return false;
    Use *uses = malloc(count * (2 * sizeof(Use) + sizeof(Piece)));
    if (!uses) {
        *status = fail_records();
        return true;
    }
    Pass pass = {dst,
                 src,
                 tensor_place(dst[0]),
                 tensor_place(src[0]),
                 .uses = uses,
                 .pieces = (Piece *)(uses + 2 * count),
                 .lock = PTHREAD_MUTEX_INITIALIZER};
    bool usual = hold_all(&pass, count);
    if (usual)
        *status = send_held(&pass, count);
    free(uses);
    return usual;
}
