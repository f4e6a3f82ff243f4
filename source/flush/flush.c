/* The flush: plan, take one block, start the copies, and commit last. All bookkeeping that can wait is done
 * while the copies run. */
#include "xmem/flush.h"

#include "device/profile.h"
#include "flush/flush.h"
#include "flush/plan.h"

typedef struct {
    Plan *plan;
    FlushMode mode;
    Block *block;
    Stamp earlier; /* the work on the block's former contents */
    bool prepared;
} Move;

/* A failure shows when it is tried again. */
static void prepare_meanwhile(void *context) {
    Move *move = context;
    move->prepared = move->prepared || plan_prepare(move->plan, move->block) == XM_OK;
}

static XStream *current_stream_of(const Plan *plan, const Route *route) {
    return stream_current(transfer_device(pool_side(plan->to), route->from));
}

static XStatus start_route(Move *move, size_t index) {
    Plan *plan = move->plan;
    Route *route = &plan->routes[index];
    Transfer transfer = {pool_side(plan->to), route->from, plan->pieces};
    size_t step = pool_traits(plan->to)->step;
    char *to = block_address(move->block);
    for (size_t i = 0; i < plan->member_count; to += round_up(plan->bytes[i++], step))
        if (plan->origins[i].route == index)
            transfer_add(&transfer, (Piece){to, plan->origins[i].address, plan->bytes[i]},
                         plan->origins[i].padding);
    fence_add(&route->earlier, move->earlier);
    if (move->mode == BESIDE_COMPUTATION)
        return transfer_beside(&transfer, &route->earlier, &route->done);
    XStream *stream = current_stream_of(plan, route);
    TRY(fence_wait(stream, &route->earlier));
    transfer.chore = (Chore){prepare_meanwhile, move};
    XStatus status = transfer_run(&transfer, stream);
    route->done = stream_now(stream);
    return status;
}

static XStatus fill_block(Move *move) {
    for (size_t route = 0; route < move->plan->route_count; route++)
        TRY(start_route(move, route));
    return move->prepared ? XM_OK : plan_prepare(move->plan, move->block);
}

static void return_block(const Move *move) {
    const Plan *plan = move->plan;
    Fence uses = {{move->earlier}};
    for (size_t route = 0; route < plan->route_count; route++)
        fence_add(&uses, pool_stamp(plan->to, plan->routes[route].done));
    Stamp last_use = 0;
    (void)fence_collapse(&uses, &last_use); /* the streams took work a moment ago */
    pool_give(plan->to, move->prepared ? plan->blocks : &move->block, move->prepared ? plan->member_count : 1,
              last_use);
}

static XStatus copy_members(Plan *plan, FlushMode mode) {
    for (size_t route = 0; route < plan->route_count; route++)
        TRY(stream_check_ready(current_stream_of(plan, &plan->routes[route])));
    Move move = {plan, mode};
    bool beside = mode == BESIDE_COMPUTATION;
    size_t element_bytes = plan->member_count == 1 ? plan->members[0].storage->element_bytes : 1;
    Request request = {plan->member_count == 1 ? plan->bytes[0] : plan->block_bytes, element_bytes,
                       beside ? NULL : current_stream_of(plan, &plan->routes[0]), beside};
    TRY(pool_take(plan->to, &request, &move.block, &move.earlier));
    XStatus status = fill_block(&move);
    if (status != XM_OK)
        return_block(&move);
    return status;
}

XStatus flush_tensors(XTensor *const *tensors, size_t count, XMem *to, FlushMode mode) {
    if (count == 0)
        return XM_OK;
    Plan plan;
    TRY(plan_make(&plan, tensors, count, to));
    XStatus status = plan.member_count > 0 ? copy_members(&plan, mode) : XM_OK;
    if (status == XM_OK) {
        plan_commit(&plan);
        return XM_OK;
    }
    bool overflows = pool_overflows(to, status, plan.member_count);
    plan_abandon(&plan);
    return overflows ? flush_overflowing(tensors, count, to, mode) : status;
}

XStatus xm_flush(XTensor *const *tensors, size_t count, XMem *to) {
    TRY(to ? list_check_present(__func__, tensors, count) : MISSING());
    return REPORT(PROFILED("xmem flush", flush_tensors(tensors, count, to, ON_CURRENT_STREAM)));
}

XStatus xm_prefetch(XTensor *const *tensors, size_t count, XMem *to) {
    TRY(to ? list_check_present(__func__, tensors, count) : MISSING());
    return REPORT(PROFILED("xmem prefetch", flush_tensors(tensors, count, to, BESIDE_COMPUTATION)));
}
