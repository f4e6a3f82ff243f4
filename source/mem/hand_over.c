/* Giving blocks back in the background. The caller takes the pool's lock and the other thread lets it go, so
 * to all who use the pool the blocks are back at once. */
#include <stdlib.h>
#include <string.h>

#include "base/workers.h"
#include "mem/pool_record.h"

/* Fewer take hardly longer than waking a thread does. */
static const size_t MANY_BLOCKS = 3000;

typedef struct {
    XMem *pool;
    Stamp last_use;
    size_t count;
    Block *blocks[];
} Returns;

static void take_back(void *argument) {
    Returns *returns = argument;
    XMem *pool = returns->pool;
    unplace_blocks(pool, returns->blocks, returns->count, returns->last_use);
    free(returns);
    latch_unlock(&pool->lock);
}

/* Any other memory is given back while its copies run. And a watch or a placement would call out, on a thread
 * that is not the user's. */
static bool is_worth_handing_over(const XMem *pool, size_t count) {
    return count >= MANY_BLOCKS && device_is_host(pool->traits.device) && !pool->traits.pinned &&
           !pool->instruments && !pool->options.placement && workers_available() > 1;
}

static bool hand_over(XMem *pool, Block *const *blocks, size_t count, Stamp last_use) {
    XStream *helper = stream_beside(device_host(), SIDE_RETURNS);
    Returns *returns = helper ? malloc(sizeof *returns + count * sizeof(Block *)) : NULL;
    if (!returns)
        return false;
    *returns = (Returns){pool, last_use, count};
    memcpy(returns->blocks, blocks, count * sizeof(Block *));
    latch_lock(&pool->lock);
    if (cpu_backend.call(stream_queue(helper), take_back, returns) != XM_OK)
        take_back(returns);
    return true;
}

void pool_give_many(XMem *pool, Block *const *blocks, size_t count, Stamp last_use) {
    if (!is_worth_handing_over(pool, count) || !hand_over(pool, blocks, count, last_use))
        pool_give(pool, blocks, count, last_use);
}
