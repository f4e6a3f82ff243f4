#include "tensor/buffer.h"

#include <pthread.h>
#include <sched.h>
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

void ledger_yield(void) {
    ledger_unlock();
    sched_yield();
    ledger_lock();
}

uint64_t ledger_new_marks(size_t count) {
    ledger.mark += count;
    return ledger.mark - count + 1;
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
    record->locks = record->version = record->writes_begun = record->writers = 0;
    record->forsaken = false;
    record->mark = 0;
    buffer_settle(record, pool, block, bytes, earlier);
    *buffer = record;
    return XM_OK;
}

void buffer_bury(Buffer *buffer) {
    buffer->next_dead = ledger.dead;
    ledger.dead = buffer;
}
