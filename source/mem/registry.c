/* All pools of the process. */
#include "base/fork.h"
#include "device/pinned.h"
#include "mem/pool_record.h"

static struct {
    pthread_mutex_t lock;
    pthread_cond_t visit_ended;
    XMem *first;
} registry = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void lock_all(void) {
    pthread_mutex_lock(&registry.lock);
    for (XMem *pool = registry.first; pool; pool = pool->next_pool)
        latch_lock(&pool->lock);
}

static void unlock_all(void) {
    for (XMem *pool = registry.first; pool; pool = pool->next_pool)
        latch_unlock(&pool->lock);
    pthread_mutex_unlock(&registry.lock);
}

XStatus fail_lost_memory(void) {
    return fail(XM_ERR_DEVICE,
                "pinned and managed memory cannot be used in a forked child: keep what it needs in "
                "a plain pool on the host");
}

static void lose_memory(XMem *pool) {
    pool->traits.lost = true;
    for (uint32_t i = 0; pool->traits.pinned && !pool->allocator.allocate && i < pool->range_count; i++)
        if (pool->ranges[i].first)
            pinned_fence_off(pool->ranges[i].memory, pool->ranges[i].bytes);
}

static void forget_other_threads(void) {
    pthread_cond_init(&registry.visit_ended, NULL);
    for (XMem *pool = registry.first; pool; pool = pool->next_pool) {
        pool->lock.sleepers = 0;
        pool->growing = false;
        pool->allocator_calls = 0;
        pool->visitors = 0;
        if (device_is_host(pool->traits.device) && pool->options.kind != XM_PLAIN)
            lose_memory(pool);
    }
    unlock_all();
}

AT_FORK(FORK_POOLS, lock_all, unlock_all, forget_other_threads)

void registry_add(XMem *pool) {
    pthread_mutex_lock(&registry.lock);
    pool->next_pool = registry.first;
    registry.first = pool;
    pthread_mutex_unlock(&registry.lock);
}

void registry_remove(XMem *pool) {
    pthread_mutex_lock(&registry.lock);
    while (pool->visitors > 0)
        pthread_cond_wait(&registry.visit_ended, &registry.lock);
    XMem **link = &registry.first;
    while (*link != pool)
        link = &(*link)->next_pool;
    *link = pool->next_pool;
    pthread_mutex_unlock(&registry.lock);
}

void pools_visit(void (*visit)(XMem *pool, void *context), void *context) {
    pthread_mutex_lock(&registry.lock);
    for (XMem *pool = registry.first; pool; pool = pool->next_pool) {
        pool->visitors++;
        pthread_mutex_unlock(&registry.lock);
        visit(pool, context);
        pthread_mutex_lock(&registry.lock);
        pool->visitors--;
        pthread_cond_broadcast(&registry.visit_ended);
    }
    pthread_mutex_unlock(&registry.lock);
}

typedef struct {
    const XMem *needy;
    bool compact;
} Appeal;

/* A pool with an allocator is passed over if the request comes from an allocator, which may be its own. */
static void trim_if_neighbour(XMem *pool, void *context) {
    const Appeal *appeal = context;
    if (pool == appeal->needy || pool_device(pool) != pool_device(appeal->needy) ||
        (pool->allocator.free && user_is_calling()))
        return;
    if (appeal->compact)
        (void)pool_compact(pool);
    (void)pool_trim(pool);
}

void registry_trim_others(XMem *pool, bool compact) {
    pools_visit(trim_if_neighbour, &(Appeal){pool, compact});
}
