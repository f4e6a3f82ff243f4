#include "tensor/shard.h"

#include "base/environment.h"
#include "base/records.h"
#include "base/thread.h"

_Static_assert(sizeof(XTensor) + sizeof(int64_t[2][XM_MAX_RANK]) <= LARGEST_RECORD, "a handle is a record");

Shard shards[SHARDS];

/* ---- threads ---- */

static _Thread_local uint8_t own;

static void leave(void *unused) {
    (void)unused;
    shards[own].threads--;
}

static ExitHook exit_hook = {leave, PTHREAD_ONCE_INIT};

/* It takes over the quarantine of a thread that has ended, if there is one. */
uint8_t shard_join(void) {
    for (unsigned sharers = 0; own == 0; sharers++)
        for (uint8_t shard = 1; shard < SHARDS && own == 0; shard++)
            if (atomic_compare_exchange_strong(&shards[shard].threads, &(unsigned){sharers}, sharers + 1))
                own = shard;
    (void)at_thread_exit(&exit_hook); /* without it the shard would only be shared sooner */
    return own;
}

static void before_fork(void) {
    for (Shard *shard = shards; shard < shards + SHARDS; shard++)
        latch_wait(&shard->lock);
}

static void in_parent(void) {
    for (Shard *shard = shards; shard < shards + SHARDS; shard++)
        latch_unlock(&shard->lock);
}

static void in_child(void) {
    for (Shard *shard = shards; shard < shards + SHARDS; shard++) {
        shard->threads = shard == &shards[own];
        latch_unlock_in_child(&shard->lock);
    }
}

AT_FORK(LOCK_LEAF, before_fork, in_parent, in_child)

/* ---- the quarantine. Its handles belong to no scope, so their links' `newer` is free for it ---- */

/* A pass over a list may look ahead into a handle's storage before it reaches the handle. */
static Storage no_storage;

static void append(Quarantine *queue, Ring *link) {
    *(queue->newest ? &queue->newest->newer : &queue->oldest) = link;
    queue->newest = link;
}

/* The first handle finds its queue short, and fills it up with blank records that will leave before it. */
__attribute__((cold, noinline)) static void admit_to_short(Quarantine *queue, Ring *link, size_t bytes) {
    append(queue, link);
    while (++queue->length < QUARANTINE_LENGTH) {
        Ring *blank = malloc(record_size(bytes));
        if (!blank)
            return;
        blank->newer = queue->oldest;
        queue->oldest = blank;
    }
}

/* Under XMEM_DEBUG the two other queues stay empty. */
static void admit(XTensor *tensor) {
    Shard *shard = &shards[tensor->shard];
    Quarantine *queue = tensor->rank <= SMALL_HANDLE_RANK ? &shard->small : &shard->large;
    bool is_short = queue->length < QUARANTINE_LENGTH;
    bool is_debugged =
        storage_root(tensor->storage)->pool->traits.debug || (is_short && environment_asks_for("XMEM_DEBUG"));
    tensor->storage = &no_storage;
    if (is_debugged) {
        append(&shard->debugged, &tensor->link);
    } else if (is_short) {
        admit_to_short(queue, &tensor->link, handle_bytes(tensor->rank));
    } else {
        Ring *leaving = queue->oldest;
        queue->newest = queue->newest->newer = &tensor->link;
        queue->oldest = leaving->newer;
        /* The next to leave has waited long enough to drop out of the first cache. */
        __builtin_prefetch(queue->oldest, 1);
        __builtin_prefetch((const char *)queue->oldest + CACHE_LINE, 1);
        record_give(leaving, handle_bytes(tensor->rank));
    }
}

void handle_release(XTensor *tensor, Storage **dead) {
    handle_leave_scope(tensor);
    tensor->released = true;
    if (tensor->locks > 0)
        return;
    Storage *storage = tensor->storage;
    if (tensor->is_users)
        admit(tensor);
    else
        record_give(tensor, handle_bytes(tensor->rank));
    storage_drop(storage, dead);
}

void quarantine_forget_debugged(void) {
    for (Shard *shard = shards; shard < shards + SHARDS; shard++) {
        latch_lock(&shard->lock);
        for (Ring *link = shard->debugged.oldest, *newer = NULL; link; link = newer) {
            newer = link->newer;
            free(link);
        }
        shard->debugged = (Quarantine){0};
        latch_unlock(&shard->lock);
    }
}
