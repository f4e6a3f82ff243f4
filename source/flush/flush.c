/* The flush: plan, take one block, start the copies, and commit last. All bookkeeping that can wait is done
 * while the copies run. */
#include "xmem/flush.h"

#include "flush/flush.h"
#include "flush/plan.h"

static XStream *current_stream_of(const Plan *plan, const Route *route) {
    return stream_current(transfer_device(pool_side(plan->to), route->from));
}

static XStatus start_route(Plan *plan, size_t index, char *to, FlushMode mode) {
    Route *route = &plan->routes[index];
    Transfer transfer = {pool_side(plan->to), route->from, plan->pieces};
    size_t step = pool_traits(plan->to)->step;
    for (size_t i = 0; i < plan->member_count; to += round_up(plan->bytes[i++], step))
        if (plan->members[i].route == index)
            transfer_add(&transfer, (Piece){to, plan->members[i].from, plan->bytes[i]},
                         plan->members[i].padding);
    if (mode == BESIDE_COMPUTATION)
        return transfer_beside(&transfer, &route->earlier, &route->done);
    XStream *stream = current_stream_of(plan, route);
    TRY(fence_wait(stream, &route->earlier));
    XStatus status = transfer_run(&transfer, stream);
    route->done = stream_now(stream);
    return status;
}

static XStatus fill_block(Plan *plan, Block *block, Stamp earlier, FlushMode mode) {
    for (size_t route = 0; route < plan->route_count; route++) {
        fence_add(&plan->routes[route].earlier, earlier);
        TRY(start_route(plan, route, block_address(block), mode));
    }
    TRY(plan_make_records(plan));
    return pool_split(plan->to, block, plan->bytes, plan->member_count, plan->blocks);
}

static void return_block(const Plan *plan, Block *block, Stamp earlier) {
    Fence uses = {{earlier}};
    for (size_t route = 0; route < plan->route_count; route++)
        fence_add(&uses, pool_stamp(plan->to, plan->routes[route].done));
    pool_give(plan->to, &block, 1, fence_collapse(&uses));
}

static XStatus copy_members(Plan *plan, FlushMode mode) {
    XStream *first_user = mode == ON_CURRENT_STREAM ? current_stream_of(plan, &plan->routes[0]) : NULL;
    Block *block = NULL;
    Stamp earlier = 0;
    TRY(pool_take(plan->to, plan->block_bytes, first_user, &block, &earlier));
    XStatus status = fill_block(plan, block, earlier, mode);
    if (status != XM_OK)
        return_block(plan, block, earlier);
    return status;
}

XStatus flush_tensors(XTensor *const *tensors, size_t count, XMem *to, FlushMode mode) {
    Plan plan;
    TRY(plan_make(&plan, tensors, count, to));
    XStatus status = plan.member_count > 0 ? copy_members(&plan, mode) : XM_OK;
    if (status == XM_OK)
        plan_commit(&plan);
    else
        plan_abandon(&plan);
    return status;
}

XStatus xm_flush(XTensor *const *tensors, size_t count, XMem *to) {
    TRY(to ? CHECK_LIST(tensors, count) : MISSING());
    return REPORT(flush_tensors(tensors, count, to, ON_CURRENT_STREAM));
}

XStatus xm_prefetch(XTensor *const *tensors, size_t count, XMem *to) {
    TRY(to ? CHECK_LIST(tensors, count) : MISSING());
    return REPORT(flush_tensors(tensors, count, to, BESIDE_COMPUTATION));
}
