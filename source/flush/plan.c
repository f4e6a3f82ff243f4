/* Making a plan takes two passes. The workers can share the first, which takes the usual members: those that
 * have a block to themselves in the first tensor's pool. The second sees to any other tensors, in order. */
#include "flush/plan.h"

#include <stdlib.h>

#include "base/thread.h"
#include "flush/flush.h"
#include "tensor/spill/spill.h"

typedef struct {
    Plan *plan;
    XTensor *const *tensors;
    XMem *usual_pool;
    uint64_t first_mark;  /* a storage's mark is this plus the place in the list that claimed it */
    pthread_mutex_t lock; /* guards the plan's sums in the first pass */
} Planner;

static XStatus allocate_lists(Plan *plan, size_t count) {
    plan->members = malloc(count * (sizeof(Member) + sizeof(Origin) + sizeof(size_t) + sizeof(Block *) +
                                    sizeof(Piece) + sizeof(Follower)));
    if (!plan->members)
        return fail_records();
    plan->origins = (Origin *)(plan->members + count);
    plan->bytes = (size_t *)(plan->origins + count);
    plan->blocks = (Block **)(plan->bytes + count);
    plan->pieces = (Piece *)(plan->blocks + count);
    plan->followers = (Follower *)(plan->pieces + count);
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

/* A record does not pass into or out of a pool that spills. */
static bool vacates(const Plan *plan, const Storage *root, const Buffer *source) {
    return source == root->data.buffer && source->block && buffer_is_private(source) &&
           source->bytes == root->bytes && !source->residence && !pool_traits(plan->to)->spill;
}

/* Returns the bytes that the member takes in the new block. */
static inline size_t set_member(Plan *plan, size_t index, Storage *root, Place from, uint32_t route,
                                Fence *earlier) {
    Buffer *source = from.buffer;
    bool vacated = vacates(plan, root, source);
    const char *address = place_address(from);
    size_t size = round_up(root->bytes, pool_traits(plan->to)->step);
    size_t padding = min_size(buffer_padding(source, address + root->bytes),
                              -root->bytes & pool_traits(plan->to)->padding_mask);
    buffer_hold(source, XM_READ, earlier);
    if (vacated) /* it is freed behind the copy, so the copy waits for its readers too */
        fence_join(earlier, &source->reads);
    plan->members[index] = (Member){root, source, vacated ? source : NULL};
    plan->origins[index] = (Origin){address, vacated ? source->pool : NULL, (uint32_t)padding, route};
    plan->bytes[index] = root->bytes;
    return size;
}

/* Each member stands at its tensor's place in the list, and any other place is left empty. */
static void add_usual(void *context, size_t begin, size_t end) {
    Planner *planner = context;
    Plan *plan = planner->plan;
    Fence earlier = {0};
    size_t members = 0;
    size_t bytes = 0;
    for (size_t i = begin; i < end; i++) {
        list_look_ahead(planner->tensors + i, end - i);
        Storage *root = storage_root(planner->tensors[i]->storage);
        plan->members[i].storage = NULL;
        if (!planner->tensors[i]->released && root->pool == planner->usual_pool && root->locks == 0 &&
            !root->mirror.buffer && vacates(plan, root, root->data.buffer) &&
            storage_claim(root, planner->first_mark, planner->first_mark + i)) {
            bytes += set_member(plan, i, root, root->data, 0, &earlier);
            members++;
        }
    }
    lock_briefly(&planner->lock);
    plan->member_count += members;
    plan->block_bytes += bytes;
    fence_join(&plan->routes[0].earlier, &earlier);
    pthread_mutex_unlock(&planner->lock);
}

static void add_unusual(Plan *plan, Storage *root, uint64_t mark) {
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
        from = place_at_hand(from);
        uint32_t route = route_from(plan, from.buffer->pool);
        plan->all_vacate &= vacates(plan, root, from.buffer);
        plan->block_bytes +=
            set_member(plan, plan->member_count++, root, from, route, &plan->routes[route].earlier);
    }
}

/* Makes the member that stands at `place` the next one. */
static void close_up(Plan *plan, size_t place) {
    Member member = plan->members[place];
    plan->members[place].storage = NULL;
    plan->members[plan->member_count] = member;
    plan->origins[plan->member_count] = plan->origins[place];
    plan->bytes[plan->member_count++] = plan->bytes[place];
}

/* It goes on after a failure, so that all that is held ends up among the members. */
static XStatus add_the_rest(const Planner *planner, size_t count) {
    Plan *plan = planner->plan;
    XStatus status = XM_OK;
    plan->member_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (plan->members[i].storage) {
            close_up(plan, i);
            continue;
        }
        if (planner->tensors[i]->released) {
            status = status == XM_OK ? list_check_live(planner->tensors, count) : status;
            continue;
        }
        Storage *root = storage_root(planner->tensors[i]->storage);
        uint64_t mark = planner->first_mark + i;
        if (root->pool == plan->to || (root->mark >= planner->first_mark && root->mark <= mark))
            continue;
        if (root->mark > mark) /* a worker met a later view of it first */
            close_up(plan, root->mark - planner->first_mark);
        else if (root->locks == 0)
            add_unusual(plan, root, planner->first_mark);
        else if (status == XM_OK)
            status = fail_locked(planner->tensors[i], i, "it cannot move");
        root->mark = mark;
    }
    return status;
}

XStatus plan_make(Plan *plan, XTensor *const *tensors, size_t count, XMem *to) {
    plan->to = to;
    plan->all_vacate = true;
    plan->block_bytes = plan->member_count = plan->follower_count = plan->route_count = 0;
    TRY(list_check_live(tensors, 1));
    TRY(allocate_lists(plan, count));
    XMem *first_pool = tensor_place(tensors[0]);
    Planner planner = {plan, tensors, first_pool == to ? NULL : first_pool,
                       .lock = PTHREAD_MUTEX_INITIALIZER};
    route_from(plan, first_pool);
    ledger_lock();
    planner.first_mark = ledger_new_marks(count);
    list_for(count, add_usual, &planner);
    if (plan->member_count == 0)
        plan->route_count = 0;
    XStatus status = plan->member_count < count ? add_the_rest(&planner, count) : XM_OK;
    ledger_unlock();
    if (status != XM_OK)
        plan_abandon(plan);
    return status;
}
