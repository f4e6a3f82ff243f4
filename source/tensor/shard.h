/* A handle that has been delivered belongs to the shard of the thread that made it, and each thread has a
 * shard to itself, up to 63. The shard's lock guards the handle's scope, its locks and its release.
 *
 * A shard also has a quarantine. A handle that the user has released waits there before its memory serves
 * another, so that a call can tell that it is released. */
#ifndef XMEM_TENSOR_SHARD_H
#define XMEM_TENSOR_SHARD_H

#include "tensor/handle.h"

enum { QUARANTINE_LENGTH = 4096, SHARDS = 64 };

/* Handles in the order of their release. */
typedef struct {
    Ring *oldest, *newest;
    size_t length;
} Quarantine;

/* Handles come in two sizes, and each size has a queue. So a handle that enters is traded for a record like
 * it, and a loop needs no malloc however its ranks are mixed. */
typedef struct {
    _Alignas(CACHE_LINE) Latch lock;
    atomic_uint threads;
    Quarantine small, large, debugged;
} Shard;

extern Shard shards[SHARDS];

/* A shard's number for the calling thread, which keeps it. */
uint8_t shard_join(void);

/* Number 0 stands for the handles that only their maker has, and needs no lock. */
static inline void shard_lock(uint8_t shard) {
    if (shard)
        latch_lock(&shards[shard].lock);
}

static inline void shard_unlock(uint8_t shard) {
    if (shard)
        latch_unlock(&shards[shard].lock);
}

/* Under its shard's lock: takes a handle out of its scope, and unless it is locked, lets it and its storage
 * go, as storage_drop does. It stays in quarantine for QUARANTINE_LENGTH more, or in debug mode for good. */
void handle_release(XTensor *tensor, Storage **dead);

/* Frees those that debug mode has kept, for a test that counts memory. */
void quarantine_forget_debugged(void);

#endif
