/* Raw blocks that several streams use. Such a block is `shared`, and in place of an owner it has a list with
 * a stamp for each stream that xm_used_on has named. */
#include <stdlib.h>

#include "mem/arena_record.h"

typedef struct {
    size_t count;
    Stamp stamps[];
} Uses;

XStatus sharing_add(Block *block, Stamp use) {
    Uses *uses = block->shared ? block->owner : NULL;
    size_t count = uses ? uses->count : 0;
    for (size_t i = 0; i < count; i++) {
        if (same_stream(uses->stamps[i], use)) {
            uses->stamps[i] = later_stamp(uses->stamps[i], use);
            return XM_OK;
        }
    }
    if (!(uses = realloc(uses, sizeof *uses + (count + 1) * sizeof use)))
        return fail_records();
    uses->stamps[count] = use;
    uses->count = count + 1;
    block_set_owner(block, uses);
    block->shared = true;
    return XM_OK;
}

/* Polling records the event now, so that the block does not wait for later work too. The stream that frees
 * the block needs no entry. */
void sharing_close(Block *block, Stamp last_use) {
    Uses *uses = block->owner;
    size_t kept = 0;
    for (size_t i = 0; i < uses->count; i++) {
        Stamp use = uses->stamps[i];
        if (same_stream(use, last_use))
            continue;
        use = later_stamp(use, stream_now_by_number(stamp_stream_number(use)));
        if (!stamp_poll(use))
            uses->stamps[kept++] = use;
    }
    uses->count = kept;
}

bool sharing_settle(Block *block, bool ask) {
    Uses *uses = block->owner;
    for (; uses->count > 0; uses->count--) {
        Stamp use = uses->stamps[uses->count - 1];
        if (!(ask ? stamp_poll(use) : stamp_passed(use)))
            return false;
    }
    free(uses);
    block_set_owner(block, NULL);
    block->shared = false;
    return true;
}

void sharing_fence(const Block *block, Fence *fence) {
    const Uses *uses = block->owner;
    for (size_t i = 0; i < uses->count; i++)
        fence_add(fence, uses->stamps[i]);
}
