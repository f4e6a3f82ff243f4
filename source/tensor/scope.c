/* Each thread keeps the tensors of all its scopes in one ring, in the order of their making, so a scope
 * cannot fail to begin. */
#include "tensor/scope.h"

#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "tensor/shard.h"

/* An XScope is a serial number above the depth of the nesting. A thread's numbers rise, and it takes them
 * from the process in batches, so no two scopes are equal. */
static const uint64_t ONE_BEGUN = UINT64_C(1) << 20;
static const uint64_t ONE_BATCH = UINT64_C(1) << 28;
static _Atomic uint64_t next_batch;

static _Thread_local struct {
    Ring ring;
    uint64_t scope; /* the thread's present state */
    uint8_t shard;  /* whose lock guards the ring */
} own;

/* The open scopes by depth, which tell one that has ended from a later one as deep. One that found no memory
 * there is 0 or missing, and passes for any. */
enum { SHALLOW = 32 };
static _Thread_local struct {
    XScope shallow[SHALLOW];
    XScope *deep;
    size_t deep_room;
    uint64_t private_depth; /* of the outermost private one, or 0 */
} open_scopes;

static uint64_t depth_of(uint64_t scope) {
    return scope % ONE_BEGUN;
}

static XScope *open_scope_at(uint64_t depth) {
    if (depth < SHALLOW)
        return &open_scopes.shallow[depth];
    return depth - SHALLOW < open_scopes.deep_room ? &open_scopes.deep[depth - SHALLOW] : NULL;
}

__attribute__((cold)) static XScope *make_room_at(uint64_t depth) {
    size_t room = 2 * depth;
    XScope *deep = realloc(open_scopes.deep, room * sizeof *deep);
    if (deep) {
        memset(deep + open_scopes.deep_room, 0, (room - open_scopes.deep_room) * sizeof *deep);
        open_scopes.deep = deep;
        open_scopes.deep_room = room;
    }
    return open_scope_at(depth);
}

static bool is_open(XScope scope) {
    uint64_t depth = depth_of(scope);
    const XScope *open = open_scope_at(depth);
    return depth > 0 && depth <= depth_of(own.scope) && (!open || *open == 0 || *open == scope);
}

static void end_all(void *unused) {
    (void)unused;
    if (is_open(open_scopes.shallow[1]))
        xm_scope_end(open_scopes.shallow[1]);
    free(open_scopes.deep);
    open_scopes.deep = NULL;
    open_scopes.deep_room = 0;
}

static ExitHook exit_hook = {end_all, PTHREAD_ONCE_INIT};

XScope xm_scope_begin(void) {
    if (own.scope == 0) {
        (void)at_thread_exit(&exit_hook); /* without it they would only outlast the thread */
        ring_init(&own.ring);
    }
    if (own.scope == 0 || (own.scope + ONE_BEGUN) % ONE_BATCH < ONE_BEGUN)
        own.scope = atomic_fetch_add(&next_batch, ONE_BATCH) + depth_of(own.scope);
    own.scope += ONE_BEGUN + 1;
    XScope *open = open_scope_at(depth_of(own.scope));
    if (open || (open = make_room_at(depth_of(own.scope))))
        *open = own.scope;
    return own.scope;
}

XScope scope_begin_private(void) {
    XScope scope = xm_scope_begin();
    if (open_scopes.private_depth == 0)
        open_scopes.private_depth = depth_of(scope);
    return scope;
}

/* The oldest go first, so the results, which a program is the likeliest to hold on to, are the last to leave
 * the quarantine. */
static void release_owned(XScope scope) {
    uint64_t depth = depth_of(scope);
    Storage *dead = NULL;
    shard_lock(own.shard);
    Ring *first = &own.ring;
    while (first->older != &own.ring && ((XTensor *)first->older)->scope >= scope - depth)
        first = first->older;
    for (Ring *link = first, *newer = NULL; link != &own.ring; link = newer) {
        newer = link->newer;
        if (depth_of(((XTensor *)link)->scope) >= depth)
            handle_release((XTensor *)link, &dead);
    }
    shard_unlock(own.shard);
    storages_destroy(dead);
}

void xm_scope_end(XScope scope) {
    if (!is_open(scope)) {
        if (scope != 0)
            (void)REPORT(fail(XM_ERR_ARGUMENT, "the scope has ended, or is another thread's"));
        return;
    }
    release_owned(scope);
    uint64_t depth = depth_of(scope);
    if (depth <= open_scopes.private_depth)
        open_scopes.private_depth = 0;
    own.scope += depth - 1 - depth_of(own.scope);
}

XTensor *tensor_deliver(const char *call, XTensor *tensor) {
    if (!tensor)
        return report_result(call, NULL);
    tensor->is_users = depth_of(own.scope) == 0 || open_scopes.private_depth == 0;
    tensor->shard = own.shard ? own.shard : (own.shard = shard_join());
    if (depth_of(own.scope) > 0) {
        tensor->scope = own.scope;
        shard_lock(own.shard);
        ring_append(&own.ring, &tensor->link);
        shard_unlock(own.shard);
    }
    return tensor;
}

XTensor *xm_keep(XTensor *tensor) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    shard_lock(tensor->shard);
    if (depth_of(tensor->scope) > 1)
        tensor->scope--;
    else
        handle_leave_scope(tensor);
    shard_unlock(tensor->shard);
    return tensor;
}

XTensor *xm_detach(XTensor *tensor) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    shard_lock(tensor->shard);
    handle_leave_scope(tensor);
    shard_unlock(tensor->shard);
    return tensor;
}
