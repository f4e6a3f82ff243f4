/* Each thread keeps the tensors of all its scopes in one ring, in the order of their making, so a scope needs
 * no memory and cannot fail to begin. */
#include "tensor/scope.h"

#include "base/thread.h"
#include "xmem/scope.h"

/* An XScope is the number of scopes that the thread has begun, above the depth of the nesting. */
static const uint64_t ONE_BEGUN = UINT64_C(1) << 20;

static _Thread_local ScopeLink ring; /* its `scope` is the thread's present state */

/* The open scopes of the first depths, which tell a scope that has ended from a later one as deep. */
static _Thread_local XScope open_scopes[32];

static uint64_t depth_of(uint64_t scope) {
    return scope % ONE_BEGUN;
}

static void end_all(void *unused) {
    (void)unused;
    xm_scope_end(open_scopes[1]);
}

static Farewell farewell = {end_all, PTHREAD_ONCE_INIT};

XScope xm_scope_begin(void) {
    if (ring.scope == 0) {
        (void)at_thread_exit(&farewell); /* without it they would only outlast the thread */
        ring.older = ring.newer = &ring;
    }
    ring.scope += ONE_BEGUN + 1;
    if (depth_of(ring.scope) < COUNT_OF(open_scopes))
        open_scopes[depth_of(ring.scope)] = ring.scope;
    return ring.scope;
}

void xm_scope_end(XScope scope) {
    uint64_t depth = depth_of(scope);
    if (depth == 0 || depth > depth_of(ring.scope) ||
        (depth < COUNT_OF(open_scopes) && open_scopes[depth] != scope))
        return;
    ledger_lock();
    for (ScopeLink *link = ring.older, *older = NULL; link != &ring && link->scope >= scope - depth;
         link = older) {
        older = link->older;
        if (depth_of(link->scope) >= depth)
            tensor_drop((XTensor *)link);
    }
    ledger_unlock();
    ring.scope += depth - 1 - depth_of(ring.scope);
}

XTensor *tensor_deliver(const char *call, XTensor *tensor) {
    if (tensor && depth_of(ring.scope) > 0) {
        ledger_lock();
        tensor->link = (ScopeLink){ring.older, &ring, ring.scope};
        ring.older->newer = &tensor->link;
        ring.older = &tensor->link;
        ledger_unlock();
    }
    return report_result(call, tensor);
}

XTensor *xm_keep(XTensor *tensor) {
    if (!tensor)
        return MISSING_RESULT();
    ledger_lock();
    if (depth_of(tensor->link.scope) > 1)
        tensor->link.scope--;
    else
        scope_forget(tensor);
    ledger_unlock();
    return tensor;
}

XTensor *xm_detach(XTensor *tensor) {
    if (!tensor)
        return MISSING_RESULT();
    ledger_lock();
    scope_forget(tensor);
    ledger_unlock();
    return tensor;
}
