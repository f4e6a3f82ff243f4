#include "tensor/acquire.h"

#include "base/thread.h"
#include "spill/spill.h"
#include "tensor/list.h"
#include "tensor/unshare.h"

_Thread_local void (*acquire_watcher)(const XTensor *tensor);

static Storage *root_of(const Use *use) {
    return storage_root(use->tensor->storage);
}

static bool is_absent(const Buffer *buffer) {
    return buffer->residence && (!residence_has_values(buffer->residence) || buffer->residence->moving);
}

/* ---- holding ---- */

typedef struct {
    Fence earlier;
    XMem *delaying; /* a pool whose copies are among that work */
} Wait;

/* Holds all, or none if one is not ready. */
static inline bool hold_all(Use *uses, size_t count, Wait *wait) {
    const XMem *held = NULL;
    size_t done = 0;
    for (Use *use = uses; done < count; use++, done++) {
        const Storage *root = root_of(use);
        storage_relock(&held, root);
        const Buffer *buffer = root->data.buffer;
        if (is_absent(buffer) || held->traits.lost || (use->access & XM_WRITE && storage_is_shared(root)))
            break;
        use_hold(use, root, &wait->earlier);
        if (buffer->residence && buffer->residence->copied)
            wait->delaying = buffer->pool;
    }
    buffers_relock(&held, NULL);
    if (done < count)
        uses_cancel(uses, done);
    return done == count;
}

void uses_cancel(Use *uses, size_t count) {
    const XMem *held = NULL;
    for (const Use *use = uses; use < uses + count; use++) {
        buffers_relock(&held, use->hold.buffer->pool);
        buffer_release(use->hold, 0, 0);
    }
    buffers_relock(&held, NULL);
}

/* ---- bringing back. A pinned buffer is its storage's still, unless a write to another view has parted them
 * ---- */

static Demand demand_when_locked(const XMem *pool, const Use *uses, size_t count) {
    Demand demand = {0};
    uint64_t mark = marks_new(1);
    for (const Use *use = uses; use < uses + count; use++) {
        Buffer *buffer = root_of(use)->pool == pool ? root_of(use)->data.buffer : NULL;
        if (buffer && buffer->mark != mark) {
            buffer->mark = mark;
            *(buffer->locks > 0 ? &demand.locked_bytes : &demand.bytes) += pool_round(pool, buffer->bytes);
            demand.any_away |= buffer_is_away(buffer);
        }
    }
    return demand;
}

Demand uses_demand(const XMem *pool, const Use *uses, size_t count) {
    buffers_lock(pool);
    Demand demand = demand_when_locked(pool, uses, count);
    buffers_unlock(pool);
    return demand;
}

/* Locked: what else is locked or raw. */
static size_t fixed_beside(const XMem *pool, Demand demand) {
    size_t fixed = pool->spill->bytes[LOCKED] + arena_counters(pool->arena).raw_bytes;
    return fixed - min_size(fixed, demand.locked_bytes);
}

size_t pool_fixed_bytes(const XMem *pool) {
    buffers_lock(pool);
    size_t bytes = fixed_beside(pool, (Demand){0});
    buffers_unlock(pool);
    return bytes;
}

bool uses_fit(const XMem *pool, const Use *uses, size_t count, size_t more) {
    buffers_lock(pool);
    Demand demand = demand_when_locked(pool, uses, count);
    size_t bytes = demand.bytes + demand.locked_bytes + fixed_beside(pool, demand);
    buffers_unlock(pool);
    return bytes + more <= pool->traits.limit;
}

/* What else is locked or raw counts only once a fetch has failed, since a callback might free some. */
static XStatus check_fit(const XMem *pool, Demand demand, bool beside_fixed) {
    size_t bytes = demand.bytes + demand.locked_bytes;
    size_t fixed = fixed_beside(pool, demand);
    if (bytes + (beside_fixed ? fixed : 0) <= pool->traits.limit)
        return XM_OK;
    return fail(XM_ERR_NO_MEMORY,
                "the call's own operands take %zu bytes at once, and cannot fit in their pool on %s, "
                "which has a limit of %zu; other locked or raw data holds %zu of that",
                bytes, device_name(pool_device(pool)).text, pool->traits.limit, fixed);
}

/* The pinned ones from `first` on that are away from the pool, as far as they make a batch. May unlock. */
static XStatus fetch_batch(const XMem *pool, const Use *first, const Use *end, Turn *turn) {
    uint64_t mark = marks_new(1);
    Batch batch;
    batch_begin(&batch, pool->spill);
    for (const Use *use = first; use < end; use++) {
        Buffer *buffer = use->pinned;
        if (!buffer || buffer->pool != pool || !buffer_is_away(buffer) || buffer->mark == mark)
            continue;
        if (!batch_add(&batch, buffer->residence))
            break;
        buffer->mark = mark;
    }
    XStatus status = batch_fetch_now(&batch, turn);
    batch_end(&batch);
    return status;
}

/* Pins the uses that lie in one pool, and fetches those that are away. May unlock. */
static XStatus bring_back_to(const XMem *pool, Use *uses, size_t count, Turn *turn) {
    Demand demand = demand_when_locked(pool, uses, count);
    TRY(check_fit(pool, demand, false));
    if (demand.any_away && !turn_take(turn, pool->spill))
        return XM_ERR_IN_USE;
    for (Use *use = uses; use < uses + count; use++)
        if (root_of(use)->pool == pool && !use->pinned)
            residence_pin((use->pinned = root_of(use)->data.buffer)->residence);
    XStatus status = XM_OK;
    for (const Use *use = uses; use < uses + count; use++) {
        while (status == XM_OK && use->pinned && use->pinned->pool == pool && is_absent(use->pinned)) {
            if (use->pinned->residence->moving)
                buffers_yield(pool);
            else if (use->pinned->residence->arriving)
                status = spill_confirm(use->pinned);
            else
                status = fetch_batch(pool, use, uses + count, turn);
        }
    }
    if (status == XM_ERR_NO_MEMORY)
        (void)check_fit(pool, demand, true);
    return status;
}

static size_t tiers_below(const XMem *pool) {
    size_t count = 0;
    for (; pool->spill; pool = pool->spill->to)
        count++;
    return count;
}

/* Brings back and holds, as far as other threads let it. If a pool fails, `*failed` is that one. Evicting
 * takes room in the tiers below, so their operands are pinned last. */
static XStatus bring_back_and_hold(Use *uses, size_t count, Turn *turn, Wait *wait, XMem **failed) {
    XStatus status = XM_OK;
    size_t tier = 0;
    for (Use *use = uses; use < uses + count; use++) {
        use->pinned = NULL;
        tier = max_size(tier, tiers_below(root_of(use)->pool));
    }
    for (; tier > 0; tier--) {
        for (size_t i = 0; i < count && status == XM_OK; i++) {
            XMem *pool = *failed = root_of(&uses[i])->pool;
            if (uses[i].pinned || tiers_below(pool) != tier)
                continue;
            buffers_lock(pool);
            status = bring_back_to(pool, uses + i, count - i, turn);
            buffers_unlock(pool);
        }
    }
    if (status == XM_OK && !hold_all(uses, count, wait))
        status = XM_ERR_IN_USE;
    const XMem *held = NULL;
    for (const Use *use = uses; use < uses + count; use++) {
        if (use->pinned) {
            buffers_relock(&held, use->pinned->pool);
            residence_unpin(use->pinned->residence);
        }
    }
    buffers_relock(&held, NULL);
    turn_end(turn);
    return status;
}

/* The segments of some operands can leave no room for the last, so once a pool may give them all up. */
__attribute__((noinline)) static XStatus make_ready_and_hold(Use *uses, size_t count, Wait *wait) {
    Turn turn = {0};
    for (bool is_afresh = false;;) {
        for (const Use *use = uses; use < uses + count; use++)
            TRY(pool_check_present(root_of(use)->pool));
        for (const Use *use = uses; use < uses + count; use++)
            if (use->access & XM_WRITE)
                TRY(storage_unshare(root_of(use)));
        XMem *pool = NULL;
        XStatus status = bring_back_and_hold(uses, count, &turn, wait, &pool);
        if (status == XM_ERR_IN_USE) {
            nap();
        } else if (status == XM_ERR_NO_MEMORY && !pool->traits.page && !is_afresh) {
            is_afresh = true;
            TRY(spill_start_afresh(pool->spill));
        } else {
            return status;
        }
    }
}

/* ---- acquiring ---- */

static XStatus wait_or_cancel(Use *uses, size_t count, XStream *stream, const Wait *wait) {
    XStatus status = XM_OK;
    if (!fence_is_empty(&wait->earlier))
        status = wait->delaying ? pool_wait(wait->delaying, stream, &wait->earlier)
                                : fence_wait(stream, &wait->earlier);
    if (status != XM_OK)
        uses_cancel(uses, count);
    return status;
}

XStatus uses_wait(Use *uses, size_t count, XStream *stream, const Fence *earlier) {
    return wait_or_cancel(uses, count, stream, &(Wait){*earlier});
}

XStatus uses_acquire_to_copy(Use *uses, size_t count, XStream *stream) {
    if (stream)
        TRY(stream_check_ready(stream));
    for (size_t i = 0; acquire_watcher && i < count; i++)
        acquire_watcher(uses[i].tensor);
    Wait wait = {0};
    if (!hold_all(uses, count, &wait))
        TRY(make_ready_and_hold(uses, count, &wait));
    return wait_or_cancel(uses, count, stream, &wait);
}

XStatus uses_acquire(Use *uses, size_t count, XStream *stream) {
    for (const Use *use = uses; use < uses + count; use++)
        TRY(pool_check_addressable(root_of(use)->pool));
    return uses_acquire_to_copy(uses, count, stream);
}

/* ---- releasing ---- */

typedef struct {
    Use *uses;
    Stamp now;
    Storage *dead; /* mirrors */
} Release;

static inline void end_use(Release *release, const Use *use) {
    if (use->access & XM_WRITE)
        storage_note_write(use->tensor->storage, &release->dead);
    buffer_release(use->hold, use->access, release->now);
}

/* For pairs of claimed uses, which have no mirrors. It leaves a buffer that would die, since a write to
 * another view has taken its storage away meanwhile. */
static void end_claimed(void *context, size_t begin, size_t end, Tally *tally) {
    const size_t lead = 12;
    Release *release = context;
    for (Use *use = release->uses + 2 * begin, *last = release->uses + 2 * end; use < last; use++) {
        if (use + lead < last) {
            fetch_early(use[lead].hold.buffer, offsetof(Buffer, mark));
            fetch_early(&use[lead].tensor->storage, 1);
            fetch_early(use[lead / 2].tensor->storage, offsetof(Storage, write_locked));
        }
        if (use->hold.buffer->refs > 0) {
            end_use(release, use);
            use->hold.buffer = NULL;
            tally->count++;
        }
    }
}

static void advance_pools(const Use *uses, size_t count) {
    const XMem *advanced = NULL;
    for (const Use *use = uses; use < uses + count; use++) {
        const XMem *pool = root_of(use)->pool;
        if (pool != advanced && pool->spill)
            spill_advance((advanced = pool)->spill);
    }
}

void uses_release(Use *uses, size_t count, XStream *stream) {
    Release release = {uses, stream ? stream_now(stream) : 0};
    if (count > 0 && uses->how == CLAIMED &&
        list_pass(uses[0].hold.buffer->pool, uses[1].hold.buffer->pool, count / 2, end_claimed, &release)
                .count == count)
        return;
    const XMem *held = NULL;
    uint64_t call = 0;
    bool in_users_hands = false;
    for (const Use *use = uses; use < uses + count; use++) {
        Buffer *buffer = use->hold.buffer;
        if (!buffer)
            continue;
        buffers_relock(&held, buffer->pool);
        in_users_hands |= buffer->locks > 0 && buffer->pool->traits.pinned;
        end_use(&release, use);
        if (buffer->residence)
            spill_note_use(buffer, call = call ? call : marks_new(1));
    }
    buffers_relock(&held, NULL);
    if (release.dead)
        storages_destroy(release.dead);
    if (call)
        advance_pools(uses, count);
    /* The user may touch locked host memory as soon as the call returns. A fault shows at the next wait too.
     */
    if (in_users_hands)
        (void)stream_wait(NULL, release.now);
}
