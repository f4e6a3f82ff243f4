#include "tensor/buffer.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/thread.h"

static struct {
    pthread_mutex_t lock;
    Buffer *dead;
    uint64_t mark;
} ledger = {PTHREAD_MUTEX_INITIALIZER};

void ledger_lock(void) {
    lock_briefly(&ledger.lock);
}

void ledger_unlock(void) {
    Buffer *dead = ledger.dead;
    ledger.dead = NULL;
    pthread_mutex_unlock(&ledger.lock);
    for (Buffer *next = NULL; dead; dead = next) {
        next = dead->next_dead;
        fence_join(&dead->reads, &dead->writes);
        pool_give(dead->pool, &dead->block, 1, fence_collapse(&dead->reads));
        free(dead);
    }
}

uint64_t ledger_new_mark(void) {
    return ++ledger.mark;
}

XStatus buffer_new(XMem *pool, size_t bytes, XStream *stream, Buffer **buffer) {
    Buffer *record = malloc(sizeof *record);
    if (!record)
        return fail_records();
    Block *block = NULL;
    Stamp earlier = 0;
    XStatus status = pool_take(pool, bytes, stream, &block, &earlier);
    if (status != XM_OK) {
        free(record);
        return status;
    }
    record->refs = 1;
    buffer_settle(record, pool, block, bytes, earlier);
    *buffer = record;
    return XM_OK;
}

void buffer_bury(Buffer *buffer) {
    buffer->next_dead = ledger.dead;
    ledger.dead = buffer;
}

void buffer_stamp(Buffer *buffer, XAccess access, Stamp use) {
    fence_add(access & XM_WRITE ? &buffer->writes : &buffer->reads, pool_stamp(buffer->pool, use));
    buffer->version++;
}

void buffer_let_go(Hold hold, XAccess access, Stamp use) {
    Buffer *buffer = hold.buffer;
    /* A write has waited for all that was pending, unless another thread has used another view meanwhile. */
    if (access & XM_WRITE && buffer->version == hold.version)
        buffer->writes = buffer->reads = (Fence){0};
    if (access != 0)
        buffer_stamp(buffer, access, use);
    if (--buffer->holds == 0 && buffer->refs == 0)
        buffer_bury(buffer);
}
