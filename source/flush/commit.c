/* Ending a plan, one way or the other. */
#include <stdlib.h>

#include "flush/flush.h"
#include "flush/plan.h"
#include "tensor/spill/spill.h"

XStatus plan_prepare(Plan *plan, Block *block) {
    for (size_t i = 0; !plan->all_vacate && i < plan->member_count; i++) {
        Member *member = &plan->members[i];
        if (member->record)
            continue;
        member->record = buffer_new_record(plan->to);
        if (!member->record)
            return XM_ERR_NO_MEMORY;
        member->record->block = NULL;
    }
    return pool_split(plan->to, block, plan->bytes, plan->member_count, plan->blocks);
}

static Stamp done_with(const Plan *plan, size_t member) {
    return plan->routes[plan->origins[member].route].done;
}

void plan_abandon(Plan *plan) {
    ledger_lock();
    for (size_t i = 0; i < plan->member_count; i++) {
        Member *member = &plan->members[i];
        if (member->record && member->record != member->source)
            buffer_discard_record(member->record);
        buffer_let_go((Hold){member->source}, XM_READ, done_with(plan, i));
    }
    ledger_unlock();
    free(plan->members);
}

/* Each member's record takes its new block, and leaves the one that it had in `blocks`. */
static void settle_members(void *context, size_t begin, size_t end) {
    const size_t lead = 8;
    const Plan *plan = context;
    for (size_t i = begin; i < end; i++) {
        const Member *member = &plan->members[i];
        if (i + lead < end) {
            fetch_early(&member[lead].storage->pool, 1);
            fetch_early(member[lead].record, offsetof(Buffer, locks));
            fetch_early(plan->blocks[i + lead], 1);
        }
        Block *vacated = member->record->block;
        buffer_settle(member->record, plan->to, plan->blocks[i], plan->bytes[i],
                      pool_stamp(plan->to, done_with(plan, i)));
        buffer_publish(member->record);
        member->storage->pool = plan->to;
        plan->blocks[i] = vacated;
    }
}

static void leave_shared_sources(const Plan *plan) {
    for (size_t i = 0; i < plan->member_count; i++) {
        const Member *member = &plan->members[i];
        if (member->record != member->source) {
            storage_move(member->storage, (Place){member->record});
            spill_admit(member->record);
            buffer_unref(member->record);
            buffer_let_go((Hold){member->source}, XM_READ, done_with(plan, i));
        }
    }
}

static bool adjoins_previous(const Plan *plan, size_t member, const PoolTraits *traits) {
    size_t size = round_up(plan->bytes[member - 1], traits->step);
    return traits->joins && plan->origins[member].address == plan->origins[member - 1].address + size;
}

/* Frees the blocks of members that vacate one pool. Neighbours go as one, whose records need no visit. */
static void free_vacated(const Plan *plan, XMem *pool, size_t begin, size_t end) {
    Block **runs = &plan->blocks[begin];
    size_t count = 0;
    for (size_t first = begin, next = begin; first < end; first = next) {
        for (next++; next < end && adjoins_previous(plan, next, pool_traits(pool));)
            next++;
        if (next - first > 1)
            pool_join(pool, &plan->blocks[first], next - first);
        runs[count++] = plan->blocks[first];
    }
    pool_give_many(pool, runs, count, pool_stamp(pool, done_with(plan, begin)));
}

void plan_commit(Plan *plan) {
    ledger_lock();
    list_for(plan->member_count, settle_members, plan);
    if (!plan->all_vacate)
        leave_shared_sources(plan);
    for (size_t i = 0; i < plan->follower_count; i++) {
        Follower follower = plan->followers[i];
        storage_move(follower.storage,
                     follower.leader ? follower.leader->storage->data : follower.storage->mirror);
    }
    ledger_unlock();
    for (size_t begin = 0, end = 0; begin < plan->member_count; begin = end) {
        XMem *pool = plan->origins[begin].vacates;
        while (end < plan->member_count && plan->origins[end].vacates == pool)
            end++;
        if (pool)
            free_vacated(plan, pool, begin, end);
    }
    free(plan->members);
}
