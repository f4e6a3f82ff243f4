/* Which tier of a pool each member of a load lands in. */
#include "io/members.h"
#include "spill/spill.h"
#include "tensor/away.h"
#include "tensor/tensor.h"

XMem *disk_below(const XMem *pool) {
    XMem *last = NULL;
    for (; pool->spill; pool = last)
        last = pool->spill->to;
    return last && last->traits.on_disk ? last : NULL;
}

static void bring_forward(Member *members, size_t to, size_t from) {
    Member passed = members[to];
    members[to] = members[from];
    members[from] = passed;
}

/* ---- one block ---- */

static XStatus allocate(Move *move, const Member *members, size_t count) {
    uint8_t leg = move_leg(move, caller_side());
    for (const Member *member = members; member < members + count; member++) {
        Storage *storage = member->whole->storage;
        move->parts[move_add(move, TO_NEW_BUFFER, storage->bytes, storage, NULL)].leg = leg;
    }
    move->element_bytes = count == 1 ? members->whole->element_bytes : 1;
    TRY(stream_check_ready(move_stream(move, leg)));
    return room_allocate(move, NULL);
}

static XStatus fill_and_commit(const Reading *reading, Member *members, size_t count) {
    Move *move = reading->move;
    TRY(move_prepare(move));
    for (size_t i = 0; i < count; i++)
        members[i].data = block_address(move->blocks[i]);
    TRY(members_read(reading, members, count));
    uint64_t call = marks_new(1);
    buffers_lock(move->pool);
    for (size_t i = 0; i < count; i++) {
        Buffer *buffer = move_commit(move, i);
        storage_move(move->ends[i].owner, (Place){buffer});
        spill_note_filling(buffer, call);
    }
    buffers_unlock(move->pool);
    spill_advance(move->pool->spill);
    return XM_OK;
}

static XStatus read_block(const Reading *reading, Member *members, size_t count, XMem *to, bool *overflows) {
    TRY(move_begin(reading->move, to, count, 0));
    XStatus status = allocate(reading->move, members, count);
    *overflows = move_overflows(reading->move, status);
    if (status == XM_OK)
        status = fill_and_commit(reading, members, count);
    move_end(reading->move);
    return status;
}

/* ---- the tiers ---- */

/* Brings forward those that fit beside what the pool holds, and counts them. */
static size_t choose_fitting(Member *members, size_t count, const XMem *pool) {
    size_t room = pool->traits.limit - min_size(arena_counters(pool->arena).live_bytes, pool->traits.limit);
    size_t chosen = 0;
    for (size_t i = 0; i < count; i++) {
        size_t bytes = pool_round(pool, members[i].whole->storage->bytes);
        if (bytes <= room) {
            room -= bytes;
            bring_forward(members, chosen++, i);
        }
    }
    return chosen;
}

/* The members lie in one block, as a flush's do. But a placement could free no part of a block, so it is
 * asked for each. What a pool that spills cannot hold at once is read into the pool that it spills to; above
 * a disk, it first takes what it has room for. */
static XStatus read_into_tiers(const Reading *reading, Member *members, size_t count, XMem *to) {
    for (Member *end = members + count; members < end;) {
        size_t taken = pool_options(to)->placement ? 1 : (size_t)(end - members);
        bool overflows = false;
        XStatus status = read_block(reading, members, taken, to, &overflows);
        if (overflows) {
            taken = disk_below(to) ? choose_fitting(members, taken, to) : 0;
            if (taken > 0)
                status = read_block(reading, members, taken, to, &overflows);
            to = to->spill->to;
        }
        if (!overflows) {
            TRY(status);
            members += taken;
        }
    }
    return XM_OK;
}

/* Brings forward those that stay in their files, and counts them. */
static XStatus leave_in_files(const Reading *reading, Member *members, size_t count, XMem *disk,
                              size_t *left) {
    for (size_t i = 0; i < count; i++) {
        bool is_left = false;
        TRY(member_leave_in_file(reading, &members[i], disk, &is_left));
        if (is_left)
            bring_forward(members, (*left)++, i);
    }
    return XM_OK;
}

XStatus members_place(const Reading *reading, Member *members, size_t count, XMem *to, bool rereads) {
    size_t left = 0;
    if (rereads)
        TRY(leave_in_files(reading, members, count, disk_below(to), &left));
    TRY(read_into_tiers(reading, members + left, count - left, to));
    for (size_t i = 0; i < count; i++)
        TRY(away_raise(members[i].whole->storage, to));
    return XM_OK;
}
