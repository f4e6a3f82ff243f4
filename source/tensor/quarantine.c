#include "tensor/quarantine.h"

#include "base/cache.h"
#include "base/environment.h"
#include "base/records.h"

_Static_assert(sizeof(XTensor) + sizeof(int64_t[2][XM_MAX_RANK]) <= LARGEST_RECORD, "a handle is a record");

/* Handles in the order of their release. Each belongs to no scope, so its link's `newer` is free for that. */
typedef struct {
    ScopeLink *oldest, *newest;
    size_t length;
} Line;

static Line small_handles, large_handles, debugged;

/* A pass over a list may look ahead into a handle's storage before it reaches the handle. */
static Storage no_storage;

static void append(Line *line, ScopeLink *link) {
    *(line->newest ? &line->newest->newer : &line->oldest) = link;
    line->newest = link;
}

/* The first handle finds its line short, and fills it up with blank records that will leave before it. Under
 * XMEM_DEBUG the lines stay empty. */
__attribute__((cold, noinline)) static void admit_to_short(Line *line, XTensor *tensor, size_t bytes) {
    if (environment_asks_for("XMEM_DEBUG")) {
        append(&debugged, &tensor->link);
        return;
    }
    append(line, &tensor->link);
    while (++line->length < QUARANTINE_LENGTH) {
        ScopeLink *blank = malloc(record_size(bytes));
        if (!blank)
            return;
        blank->newer = line->oldest;
        line->oldest = blank;
    }
}

/* The next record to leave has waited long enough to drop out of the first cache. */
static void warm_up(const ScopeLink *record) {
    __builtin_prefetch(record, 1);
    __builtin_prefetch((const char *)record + CACHE_LINE, 1);
}

void quarantine_admit(XTensor *tensor) {
    bool in_debug_pool = pool_traits(tensor_place(tensor))->debug;
    tensor->storage = &no_storage;
    Line *line = tensor->rank <= SMALL_HANDLE_RANK ? &small_handles : &large_handles;
    size_t bytes = handle_bytes(tensor->rank);
    if (in_debug_pool) {
        append(&debugged, &tensor->link);
    } else if (line->length < QUARANTINE_LENGTH) {
        admit_to_short(line, tensor, bytes);
    } else {
        ScopeLink *leaving = line->oldest;
        line->newest->newer = &tensor->link;
        line->newest = &tensor->link;
        line->oldest = leaving->newer;
        warm_up(line->oldest);
        record_give(leaving, bytes);
    }
}

void quarantine_forget_debugged(void) {
    ledger_lock();
    for (ScopeLink *link = debugged.oldest, *newer = NULL; link; link = newer) {
        newer = link->newer;
        free(link);
    }
    debugged = (Line){0};
    ledger_unlock();
}
