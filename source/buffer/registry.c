/* All pools of the process, and how they survive a fork. */
#include "buffer/buffer.h"

static Latch lock = {LOCK_REGISTRY};
static Ring pools = {&pools, &pools};

void registry_lock(void) {
    latch_lock(&lock);
}

void registry_unlock(void) {
    latch_unlock(&lock);
}

void registry_add(XMem *pool) {
    latch_lock(&lock);
    ring_append(&pools, &pool->link);
    latch_unlock(&lock);
}

void registry_remove(XMem *pool) {
    latch_lock(&lock);
    while (pool->visitors > 0)
        latch_pause(&lock);
    ring_remove(&pool->link);
    latch_unlock(&lock);
}

void registry_visit(void (*visit)(XMem *pool, void *context), void *context) {
    latch_lock(&lock);
    RING_FOR_EACH(XMem, pool, &pools) {
        pool->visitors++;
        latch_unlock(&lock);
        visit(pool, context);
        latch_lock(&lock);
        pool->visitors--;
    }
    latch_unlock(&lock);
}

static void before_fork(void) {
    latch_lock(&lock);
    RING_FOR_EACH(XMem, pool, &pools) {
        latch_wait(&pool->own_lock.latch);
    }
    RING_FOR_EACH(XMem, pool, &pools) {
        arena_before_fork(pool->arena);
    }
}

static void in_parent(void) {
    RING_FOR_EACH(XMem, pool, &pools) {
        arena_after_fork(pool->arena, false);
        latch_unlock(&pool->own_lock.latch);
    }
    latch_unlock(&lock);
}

static void in_child(void) {
    RING_FOR_EACH(XMem, pool, &pools) {
        arena_after_fork(pool->arena, true);
        latch_unlock_in_child(&pool->own_lock.latch);
        pool->traits = *arena_traits(pool->arena);
        pool->visitors = 0;
    }
    RING_FOR_EACH(XMem, pool, &pools) {
        buffers_forget_other_threads(pool);
    }
    latch_unlock_in_child(&lock);
}

AT_FORK(LOCK_REGISTRY, before_fork, in_parent, in_child)
