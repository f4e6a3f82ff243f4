#include "flush/plan.h"

#include <stdlib.h>

#include "flush/flush.h"

/* A long list's records are not in the caches, and each is found through the one before: these many tensors
 * ahead, the plan asks for a tensor, its storage and its buffer. */
enum { TENSOR_LEAD = 24, STORAGE_LEAD = 16, BUFFER_LEAD = 8 };

static void look_ahead(XTensor *const *tensors, size_t left) {
    if (left <= TENSOR_LEAD)
        return;
    __builtin_prefetch(&tensors[TENSOR_LEAD]->storage);
    const Storage *storage = tensors[STORAGE_LEAD]->storage;
    __builtin_prefetch(storage);
    __builtin_prefetch(&storage->mirror);
    const char *buffer = (const char *)tensors[BUFFER_LEAD]->storage->data.buffer;
    if (buffer) {
        __builtin_prefetch(buffer);
        __builtin_prefetch(buffer + offsetof(Buffer, block));
    }
}

static XStatus allocate_lists(Plan *plan, size_t count) {
    size_t bytes_each = sizeof(Member) + sizeof(Follower) + sizeof(size_t) + sizeof(Block *) + sizeof(Piece);
    plan->members = malloc(max_size(count, 1) * bytes_each);
    if (!plan->members)
        return fail_records();
    plan->followers = (Follower *)(plan->members + count);
    plan->bytes = (size_t *)(plan->followers + count);
    plan->blocks = (Block **)(plan->bytes + count);
    plan->pieces = (Piece *)(plan->blocks + count);
    return XM_OK;
}

static uint32_t route_from(Plan *plan, const XMem *pool) {
    Side side = pool_side(pool);
    uint32_t route = 0;
    while (route < plan->route_count && !same_side(plan->routes[route].from, side))
        route++;
    if (route == plan->route_count)
        plan->routes[plan->route_count++] = (Route){side};
    return route;
}

static void add_member(Plan *plan, Storage *root, Place from) {
    Buffer *source = from.buffer;
    bool vacates = source == root->data.buffer && source->refs == 1;
    uint32_t route = route_from(plan, source->pool);
    const char *address = place_address(from);
    size_t size = round_up(root->bytes, pool_traits(plan->to)->step);
    size_t padding = min_size(buffer_padding(source, address + root->bytes), size - root->bytes);
    /* A vacated block is freed behind the copy, so the copy waits for its readers too. */
    buffer_hold(source, vacates ? XM_READ_WRITE : XM_READ, &plan->routes[route].earlier);
    plan->bytes[plan->member_count] = root->bytes;
    plan->members[plan->member_count++] =
        (Member){root, source, vacates ? source : NULL, address, (uint32_t)padding, route};
    plan->block_bytes += size;
}

static void add_storage(Plan *plan, Storage *root, uint64_t mark) {
    Place from = root->mirror.buffer && device_is_host(pool_device(plan->to)) ? root->mirror : root->data;
    Buffer *source = from.buffer;
    bool may_lead = source->refs > 1 && root->bytes == source->bytes;
    if (source->pool == plan->to) {
        plan->followers[plan->follower_count++] = (Follower){root};
    } else if (may_lead && source->mark == mark) {
        plan->followers[plan->follower_count++] = (Follower){root, &plan->members[source->place_in_list]};
    } else {
        if (may_lead) {
            source->mark = mark;
            source->place_in_list = plan->member_count;
        }
        add_member(plan, root, from);
    }
}

static XStatus add_tensors(Plan *plan, XTensor *const *tensors, size_t count) {
    uint64_t mark = ledger_new_mark();
    for (size_t i = 0; i < count; i++) {
        look_ahead(tensors + i, count - i);
        Storage *root = storage_root(tensors[i]->storage);
        if (root->pool == plan->to || root->mark == mark)
            continue;
        if (root->locks > 0)
            return fail_locked(tensors[i], i, "it cannot move");
        root->mark = mark;
        add_storage(plan, root, mark);
    }
    return XM_OK;
}

XStatus plan_make(Plan *plan, XTensor *const *tensors, size_t count, XMem *to) {
    plan->to = to;
    plan->block_bytes = plan->member_count = plan->follower_count = plan->route_count = 0;
    TRY(allocate_lists(plan, count));
    ledger_lock();
    XStatus status = add_tensors(plan, tensors, count);
    ledger_unlock();
    if (status != XM_OK)
        plan_abandon(plan);
    return status;
}

XStatus plan_make_records(Plan *plan) {
    for (size_t i = 0; i < plan->member_count; i++) {
        Member *member = &plan->members[i];
        if (!member->record && !(member->record = calloc(1, sizeof *member->record)))
            return fail_records();
    }
    return XM_OK;
}

static void let_source_go(const Plan *plan, const Member *member) {
    buffer_let_go((Hold){member->source}, XM_READ, plan->routes[member->route].done);
}

void plan_abandon(Plan *plan) {
    ledger_lock();
    for (size_t i = 0; i < plan->member_count; i++) {
        Member *member = &plan->members[i];
        if (member->record != member->source)
            free(member->record);
        let_source_go(plan, member);
    }
    ledger_unlock();
    free(plan->members);
}

/* Trades the member's new block for the one that it vacates, and returns that one's pool, or NULL. */
static XMem *settle_member(const Plan *plan, size_t index, Stamp written) {
    const Member *member = &plan->members[index];
    Buffer *record = member->record;
    Block *block = plan->blocks[index];
    XMem *vacated = record->pool;
    plan->blocks[index] = record->block;
    buffer_settle(record, plan->to, block, plan->bytes[index], written);
    if (vacated) {
        member->storage->data.start = 0;
        member->storage->pool = plan->to;
    } else {
        storage_move(member->storage, (Place){record});
        let_source_go(plan, member);
    }
    return vacated;
}

/* Blocks that left one pool one after another go back in one call. */
static void free_vacated(const Plan *plan, XMem *const *pools) {
    for (size_t first = 0, end = 0; first < plan->member_count; first = end) {
        XMem *pool = pools[first];
        while (end < plan->member_count && pools[end] == pool)
            end++;
        if (pool)
            pool_give(pool, &plan->blocks[first], end - first,
                      pool_stamp(pool, plan->routes[plan->members[first].route].done));
    }
}

void plan_commit(Plan *plan) {
    XMem **vacated = (XMem **)plan->pieces; /* the transfers have finished with those */
    Stamp written[COUNT_OF(plan->routes)];
    for (size_t route = 0; route < plan->route_count; route++)
        written[route] = pool_stamp(plan->to, plan->routes[route].done);
    ledger_lock();
    for (size_t i = 0; i < plan->member_count; i++)
        vacated[i] = settle_member(plan, i, written[plan->members[i].route]);
    for (size_t i = 0; i < plan->follower_count; i++) {
        Follower follower = plan->followers[i];
        storage_move(follower.storage,
                     follower.leader ? follower.leader->storage->data : follower.storage->mirror);
    }
    ledger_unlock();
    free_vacated(plan, vacated);
    free(plan->members);
}
