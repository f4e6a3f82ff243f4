#include "tensor/acquire.h"

#include "tensor/spill/spill.h"
#include "tensor/unshare.h"

static Storage *find_shared_output(const Use *uses, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (uses[i].access & XM_WRITE) {
            Storage *root = storage_root(uses[i].tensor->storage);
            if (storage_is_shared(root))
                return root;
        }
    }
    return NULL;
}

static Buffer *buffer_of(const Use *use) {
    return storage_root(use->tensor->storage)->data.buffer;
}

typedef struct {
    size_t bytes, locked_bytes;
} Demand;

/* Marks the buffers that the uses have in one pool, and adds them up. */
static Demand mark_all_in(const XMem *pool, const Use *uses, size_t count, uint64_t mark) {
    Demand demand = {0};
    for (size_t i = 0; i < count; i++) {
        Buffer *buffer = buffer_of(&uses[i]);
        if (buffer->pool == pool && buffer->mark != mark) {
            size_t bytes = round_up(buffer->bytes, pool_traits(pool)->step);
            buffer->mark = mark;
            demand.bytes += bytes;
            demand.locked_bytes += buffer->locks > 0 ? bytes : 0;
        }
    }
    return demand;
}

/* Under the lock. A call that can still fail cleanly need not mind what else is locked or raw, of which a
 * callback might yet free some. */
static XStatus check_fit(const Use *uses, size_t count, bool beside_fixed) {
    uint64_t mark = ledger_new_marks(1);
    for (size_t i = 0; i < count; i++) {
        const Buffer *buffer = buffer_of(&uses[i]);
        if (!buffer->residence || buffer->mark == mark)
            continue;
        const XMem *pool = buffer->pool;
        Demand demand = mark_all_in(pool, uses + i, count - i, mark);
        size_t fixed = spill_fixed_bytes(pool) - demand.locked_bytes;
        if (demand.bytes + (beside_fixed ? fixed : 0) > pool_limit(pool))
            return fail(XM_ERR_NO_MEMORY,
                        "the call's own operands take %zu bytes at once, and cannot fit in their pool on %s, "
                        "which has a limit of %zu; other locked or raw data holds %zu of that",
                        demand.bytes, device_name(pool_device(pool)).text, pool_limit(pool), fixed);
    }
    return XM_OK;
}

XStatus gate_check_fit(const Use *uses, size_t count) {
    bool spills = false;
    for (size_t i = 0; i < count; i++)
        spills |= pool_traits(tensor_place(uses[i].tensor))->spill != NULL;
    if (!spills)
        return XM_OK;
    ledger_lock();
    XStatus status = check_fit(uses, count, true);
    ledger_unlock();
    return status;
}

static bool find_absent(Use *uses, size_t count) {
    bool absent = false;
    for (size_t i = 0; i < count; i++) {
        uses[i].hold.buffer = buffer_of(&uses[i]);
        absent |= buffer_is_absent(uses[i].hold.buffer);
    }
    return absent;
}

/* Under the lock, which it lets go to mend whatever keeps the uses from being held. */
static XStatus make_ready(Use *uses, size_t count) {
    for (size_t i = 0; i < count; i++)
        TRY(pool_check_present(tensor_place(uses[i].tensor)));
    for (;;) {
        Storage *shared = find_shared_output(uses, count);
        if (shared) {
            ledger_unlock();
            XStatus status = storage_unshare(shared);
            ledger_lock();
            TRY(status);
        } else if (find_absent(uses, count)) {
            TRY(check_fit(uses, count, false));
            TRY(spill_bring_back(uses, count));
        } else {
            return XM_OK;
        }
    }
}

/* Returns a pool whose copies may delay the uses, or NULL. */
static XMem *note_uses(const Use *uses, size_t count) {
    XMem *delaying = NULL;
    uint64_t mark = ledger_new_marks(1);
    for (const Use *use = uses; use < uses + count; use++)
        if (use->hold.buffer->residence && spill_note_use(use->hold.buffer, use->access, mark))
            delaying = use->hold.buffer->pool;
    return delaying;
}

XStatus uses_acquire(Use *uses, size_t count, XStream *stream) {
    TRY(stream_check_ready(stream));
    ledger_lock();
    XStatus status = make_ready(uses, count);
    Fence earlier = {0};
    bool spills = false;
    for (size_t i = 0; status == XM_OK && i < count; i++) {
        gate_hold(&uses[i], &earlier);
        spills |= uses[i].hold.buffer->residence != NULL;
    }
    XMem *delaying = spills ? note_uses(uses, count) : NULL;
    ledger_unlock();
    TRY(status);

    status = delaying ? pool_wait(delaying, stream, &earlier) : fence_wait(stream, &earlier);
    if (status != XM_OK)
        gate_back_out(uses, count);
    return status;
}

void gate_back_out(Use *uses, size_t count) {
    ledger_lock();
    for (size_t i = 0; i < count; i++)
        buffer_let_go(uses[i].hold, 0, 0);
    ledger_unlock();
}

static void advance_pools(const Use *uses, size_t count) {
    const XMem *advanced = NULL;
    for (size_t i = 0; i < count; i++) {
        const XMem *pool = tensor_place(uses[i].tensor);
        if (pool != advanced && pool_traits(pool)->spill)
            spill_advance(advanced = pool);
    }
}

void uses_release(Use *uses, size_t count, XStream *stream) {
    Stamp now = stream_now(stream);
    bool in_users_hands = false;
    bool spills = false;
    ledger_lock();
    for (size_t i = 0; i < count; i++) {
        const Buffer *buffer = uses[i].hold.buffer;
        in_users_hands |= buffer->locks > 0 && pool_traits(buffer->pool)->pinned;
        spills |= buffer->residence != NULL;
        buffer_let_go(uses[i].hold, uses[i].access, now);
    }
    ledger_unlock();
    if (spills)
        advance_pools(uses, count);
    /* The user may touch locked host memory as soon as the call returns. A fault shows at the next wait too.
     */
    if (in_users_hands)
        (void)stream_wait(NULL, now);
}
