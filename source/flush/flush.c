/* The flush: a move whose parts stand at their tensors' places in the list. Planning and committing each take
 * a pass that the workers can share, for the usual members, and then see to any others in order. */
#include "xmem/flush.h"

#include "base/thread.h"
#include "device/profile.h"
#include "flush/flush.h"
#include "flush/overflow.h"
#include "spill/spill.h"

/* A part's owner is the root that moves there. Its note is the pool that it vacates, or for a part that goes
 * nowhere, the storage whose data the root takes over: its mirror, or an earlier member that it is a clone
 * of. */
typedef struct {
    Move move;
    XTensor *const *tensors;
    XMem *usual_pool;    /* the first tensor's */
    size_t usual;        /* the members that vacate it */
    uint64_t first_mark; /* a mark is this plus the place in the list that set it */
} Flush;

/* ---- plan ---- */

/* Whether the record can go with the data. None passes into or out of a pool that spills. */
static bool vacates(const Move *move, const Storage *root) {
    const Buffer *source = root->data.buffer;
    return source->block && buffer_is_private(source) && source->bytes == root->bytes && !source->residence &&
           !move->pool->spill;
}

static void plan_usual(void *context, size_t begin, size_t end, Tally *tally) {
    Flush *flush = context;
    Move *move = &flush->move;
    for (size_t i = begin; i < end; i++) {
        list_look_ahead(flush->tensors + i, end - i, flush->usual_pool);
        const Storage *root = storage_root(flush->tensors[i]->storage);
        Storage *usual =
            root->pool == flush->usual_pool && root->pool != move->pool && vacates(move, root)
                ? list_claim(flush->tensors[i], root->pool, flush->first_mark, flush->first_mark + i)
                : NULL;
        move->parts[i] = (Part){.leg = NO_LEG};
        move->ends[i] = (Ends){usual};
        if (!usual)
            continue;
        move->parts[i] = (Part){.note = flush->usual_pool, .bytes = usual->bytes, .target = TO_OWN_BUFFER};
        move->ends[i].to = usual->data.buffer;
        move_hold(move, i, usual->data, 0, &tally->earlier);
        tally->bytes += pool_round(move->pool, usual->bytes);
        tally->count++;
    }
}

/* Locked, with `*held`. */
static void plan_other(Flush *flush, size_t place, Storage *root, const XMem **held) {
    Move *move = &flush->move;
    Storage *source = root->mirror && device_is_host(pool_device(move->pool)) ? root->mirror : root;
    storage_relock(held, source);
    Buffer *buffer = source->data.buffer;
    bool may_lead = buffer->refs > 1 && root->bytes == buffer->bytes;
    if (source->pool == move->pool || (may_lead && buffer->mark - flush->first_mark < place)) {
        move_set(move, place, TO_NOWHERE, 0, root, NULL);
        move->parts[place].note =
            source->pool == move->pool ? source : move->ends[buffer->mark - flush->first_mark].owner;
        return;
    }
    if (may_lead)
        buffer->mark = flush->first_mark + place;
    bool is_vacated = source == root && vacates(move, root);
    move_set(move, place, is_vacated ? TO_OWN_BUFFER : TO_NEW_BUFFER, root->bytes, root,
             is_vacated ? buffer : NULL);
    move->parts[place].note = is_vacated ? buffer->pool : NULL;
    move_read(move, place, source->data);
}

/* For a member whose later view a worker has met first. */
static void bring_forward(Move *move, size_t to, size_t from) {
    move->parts[to] = move->parts[from];
    move->ends[to] = move->ends[from];
    move_set(move, from, TO_NOWHERE, 0, NULL, NULL);
}

static XStatus plan_others(Flush *flush) {
    Move *move = &flush->move;
    TRY(list_check_live(flush->tensors, move->count));
    XStatus status = XM_OK;
    const XMem *held = NULL;
    for (size_t i = 0; i < move->count && status == XM_OK; i++) {
        Storage *root = storage_root(flush->tensors[i]->storage);
        if (move->ends[i].owner || root->pool == move->pool)
            continue;
        size_t claimed_at = root->mark - flush->first_mark;
        root->mark = flush->first_mark + min_size(claimed_at, i);
        storage_relock(&held, root);
        if (claimed_at > i && claimed_at < move->count)
            bring_forward(move, i, claimed_at);
        else if (claimed_at > i && root->locks > 0)
            status = fail_locked(flush->tensors[i], i, "it cannot move");
        else if (claimed_at > i)
            plan_other(flush, i, root, &held);
    }
    buffers_relock(&held, NULL);
    return status;
}

static XStatus plan(Flush *flush, size_t count) {
    Move *move = &flush->move;
    flush->usual_pool = tensor_place(flush->tensors[0]);
    flush->first_mark = marks_new(count);
    Tally usual = list_pass(flush->usual_pool, flush->usual_pool, move->count = count, plan_usual, flush);
    flush->usual = move->block_parts = usual.count;
    move->block_bytes = usual.bytes;
    if (usual.count > 0)
        move->legs[move_leg(move, pool_side(flush->usual_pool))].earlier = usual.earlier;
    if (usual.count < count)
        TRY(plan_others(flush));
    for (size_t i = 0; move->block_parts == 1 && i < count; i++)
        if (part_needs_block(&move->parts[i]))
            move->element_bytes = ((const Storage *)move->ends[i].owner)->element_bytes;
    for (uint8_t leg = 0; leg < move->leg_count; leg++)
        TRY(stream_check_ready(move_stream(move, leg)));
    return XM_OK;
}

/* ---- commit ---- */

static XMem *vacated_pool(const Move *move, size_t place) {
    return move->parts[place].target == TO_OWN_BUFFER ? move->parts[place].note : NULL;
}

static inline void commit_member(Move *move, size_t place) {
    Storage *root = move->ends[place].owner;
    const Part *part = &move->parts[place];
    if (part->target == TO_OWN_BUFFER)
        atomic_store_explicit(&root->pool, move_commit(move, place)->pool, memory_order_release);
    else if (part->target == TO_NEW_BUFFER)
        storage_move(root, (Place){move_commit(move, place)});
    else
        storage_move(root, ((const Storage *)part->note)->data);
    move->ends[place].owner = NULL;
}

static void commit_usual(void *context, size_t begin, size_t end, Tally *tally) {
    const size_t lead = 8;
    Flush *flush = context;
    Move *move = &flush->move;
    for (size_t i = begin; i < end; i++) {
        if (i + 2 * lead < end && vacated_pool(move, i + 2 * lead) && vacated_pool(move, i + lead)) {
            fetch_early(move->ends[i + 2 * lead].owner, 1);
            fetch_early(move->ends[i + 2 * lead].to, offsetof(Buffer, mark));
            fetch_early(move->blocks[i + 2 * lead], 1);
            fetch_early(move->ends[i + lead].to->block, 1);
        }
        if (vacated_pool(move, i) == flush->usual_pool) {
            commit_member(move, i);
            tally->count++;
        }
    }
}

static void commit_others(Move *move, uint64_t call) {
    for (size_t i = 0; i < move->count;) {
        const XMem *from = move->ends[i].owner ? ((const Storage *)move->ends[i].owner)->pool : move->pool;
        buffers_lock_both(from, move->pool);
        for (; i < move->count; i++) {
            const Storage *root = move->ends[i].owner;
            if (!root)
                continue;
            if (root->pool != from)
                break;
            commit_member(move, i);
            if (move->parts[i].target == TO_NEW_BUFFER)
                spill_note_filling(root->data.buffer, call);
        }
        buffers_unlock_both(from, move->pool);
    }
}

/* Frees the blocks of members that vacate one pool. Neighbours go as one, whose records need no visit. */
static void free_vacated(Move *move, XMem *pool, size_t begin, size_t end) {
    const Part *parts = move->parts;
    Block **runs = &move->blocks[begin];
    size_t count = 0;
    for (size_t first = begin, next = begin + 1; first < end; first = next++) {
        while (next < end && pool->traits.joins &&
               parts[next].from == parts[next - 1].from + pool_round(pool, parts[next - 1].bytes))
            next++;
        if (next - first > 1)
            arena_join(pool->arena, &move->blocks[first], next - first);
        runs[count++] = move->blocks[first];
    }
    arena_give_later(pool->arena, runs, count, pool_stamp(pool, move->legs[parts[begin].leg].done));
}

static void commit(Flush *flush) {
    Move *move = &flush->move;
    if (flush->usual == 0 ||
        list_pass(flush->usual_pool, move->pool, move->count, commit_usual, flush).count < move->count)
        commit_others(move, flush->first_mark);
    for (size_t begin = 0, end = 0; begin < move->count; begin = end) {
        XMem *pool = vacated_pool(move, begin);
        while (end < move->count && vacated_pool(move, end) == pool)
            end++;
        if (pool)
            free_vacated(move, pool, begin, end);
    }
}

/* ---- all of it ---- */

static XStatus allocate_and_copy(Move *move, Turn *turn) {
    if (move->block_parts == 0)
        return XM_OK;
    TRY(room_allocate(move, turn));
    return move_copy(move);
}

/* Its sources may lie in the room that other threads are waiting for, so it does not keep them for long while
 * it waits for theirs. */
__attribute__((noinline)) static XStatus flush_into(XTensor *const *tensors, size_t count, XMem *to,
                                                    FlushMode mode, bool *overflows) {
    TRY(list_check_live(tensors, 1));
    Flush flush;
    flush.tensors = tensors;
    for (Turn turn = {0};; nap()) {
        TRY(move_begin(&flush.move, to, count, 0));
        flush.move.beside = mode == BESIDE_COMPUTATION;
        XStatus planned = plan(&flush, count);
        XStatus status = planned == XM_OK ? allocate_and_copy(&flush.move, &turn) : planned;
        if (status == XM_OK) {
            commit(&flush);
            move_finish(&flush.move);
            spill_advance(to->spill);
            return XM_OK;
        }
        *overflows = move_overflows(&flush.move, status);
        move_end(&flush.move);
        if (planned != XM_OK || status != XM_ERR_IN_USE)
            return status;
    }
}

XStatus flush_tensors(XTensor *const *tensors, size_t count, XMem *to, FlushMode mode) {
    bool overflows = false;
    XStatus status = count > 0 ? flush_into(tensors, count, to, mode, &overflows) : XM_OK;
    if (!overflows)
        return status;
    Overflow overflow;
    if ((status = overflow_begin(&overflow, tensors, count, to)) == XM_OK)
        status = flush_tensors(overflow.twins, overflow.movers, to->spill->to, mode);
    return overflow_end(&overflow, status);
}

XTensor *flushed_to(XTensor *own, XMem *pool) {
    return own && tensor_pool(own) != pool
               ? tensor_if_ok(own, flush_tensors(&own, 1, pool, ON_CURRENT_STREAM))
               : own;
}

XStatus xm_flush(XTensor *const *tensors, size_t count, XMem *to) {
    TRY(to ? list_check_present(__func__, tensors, count) : MISSING());
    return REPORT(PROFILED("xmem flush", flush_tensors(tensors, count, to, ON_CURRENT_STREAM)));
}

XStatus xm_prefetch(XTensor *const *tensors, size_t count, XMem *to) {
    TRY(to ? list_check_present(__func__, tensors, count) : MISSING());
    return REPORT(PROFILED("xmem prefetch", flush_tensors(tensors, count, to, BESIDE_COMPUTATION)));
}
