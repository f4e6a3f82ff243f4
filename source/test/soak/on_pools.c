/* Actions on pools: raw blocks, trimming, compaction and pressure. */
#include <stdlib.h>
#include <string.h>

#include "buffer/buffer.h"
#include "test/soak/actor.h"

/* ---- raw blocks ---- */

static void fill_raw(RawBlock *block, XStream *stream) {
    block->value = (uint8_t)random_bits();
    raw_fill(stream_queue(stream), block->address, block->value, block->bytes);
}

static bool raw_block_new(const Actor *actor, RawBlock *block) {
    const Home *home = any_home(actor, 1);
    if (!home->may_pin)
        return false;
    *block = (RawBlock){home, .bytes = 1 + random_below(2 * KIB)};
    if (home_device(home) != XM_CPU) {
        XStream *own = actor->streams[random_below(OWN_STREAMS)].stream;
        block->stream =
            xm_stream_dev_id(own) == home_device(home) ? own : xm_stream_default(home_device(home));
    }
    block->address = block->stream ? MADE(xm_alloc_on(home->pool, block->bytes, block->stream))
                                   : MADE(xm_alloc(home->pool, block->bytes));
    if (!block->address)
        return false;
    CHECK_EQUAL((uintptr_t)block->address % home->step, 0);
    fill_raw(block, block->stream);
    return true;
}

static bool give_back(RawBlock *block) {
    XMem *pool = block->home->pool;
    if (block->stream ? !DONE(xm_free_on(pool, block->address, block->stream))
                      : !DONE(xm_free(pool, block->address)))
        return false;
    block->address = NULL;
    return true;
}

/* Half of them go with a write still queued, which would land in whatever took their place too soon. */
bool raw_block_free(RawBlock *block) {
    if (random_below(2) == 0) {
        uint8_t *expected = memset(uncounted_alloc(block->bytes), block->value, block->bytes);
        CHECK_RAW(stream_queue(block->stream), block->address, expected, block->bytes);
        free(expected);
    } else {
        fill_raw(block, block->stream);
    }
    return give_back(block);
}

ACTION(allocate_raw, 50) {
    RawBlock *block = &actor->raw[random_below(MOST_RAW)];
    return !block->address && raw_block_new(actor, block);
}

ACTION(free_raw, 40) {
    RawBlock *block = &actor->raw[random_below(MOST_RAW)];
    return block->address && raw_block_free(block);
}

ACTION_ON(free_raw_that_another_stream_uses, 20, ON_DEVICES) {
    RawBlock *block = &actor->raw[random_below(MOST_RAW)];
    if (!block->address || !block->stream)
        return false;
    XStream *other = xm_stream_current(home_device(block->home));
    Queue queue = stream_queue(block->stream);
    CHECK_OK(queue.device->backend->stream_sync(queue));
    fill_raw(block, other);
    while (!DONE(xm_used_on(block->home->pool, block->address, other)))
        continue;
    while (!give_back(block))
        continue;
    return true;
}

/* ---- whole pools ---- */

ACTION(trim, 3) {
    const Home *home = any_home(actor, 1);
    return DONE(xm_pool_trim(home->pool));
}

/* Other threads are in the middle of their calls. */
ACTION(verify, 10) {
    buffers_verify(any_home(actor, 1)->pool);
    return true;
}

ACTION(compact, 12) {
    const Home *home = any_home(actor, 1);
    return DONE(xm_pool_compact(home->pool));
}

static void *address_now(XTensor *tensor) {
    void *address = MADE(xm_lock(tensor, XM_READ));
    if (address)
        CHECK(DONE(xm_unlock(tensor)));
    return address;
}

/* Only compaction moves a tensor that has no clone, in a pool that does not spill. */
ACTION(compact_and_see_a_tensor_move, 4) {
    const Home *home = any_home(actor, 1);
    Item *gap = home->spills ? NULL : item_make_dense(home, 4 * KIB);
    if (!gap)
        return false;
    Item *item = item_make_dense(home, 4 * KIB);
    item_free(gap);
    if (!actor_take(actor, item))
        return false;
    void *before = address_now(item->views[0].tensor);
    void *after = before && DONE(xm_pool_compact(home->pool)) ? address_now(item->views[0].tensor) : NULL;
    bool moved = after && after != before;
    actor->tally->compacted_bytes += moved ? item->count : 0;
    return moved;
}

/* Takes and overwrites most of what a limit leaves, for which the pool has to compact; or more, if it spills.
 */
ACTION(squeeze, 20) {
    const Home *home = any_home(actor, 1);
    if (home->limit == 0)
        return false;
    size_t live = xm_pool_stat(home->pool, XM_LIVE_BYTES);
    size_t left = home->limit - live;
    size_t bytes =
        home->spills ? left + random_below(live + 1) : left - random_below(min_size(left / 4, live) + 1);
    calls_excuse(XM_ERR_NO_MEMORY);
    XTensor *crowd = MADE(xm_zeros(home->pool, XM_U8, XM_SHAPE((int64_t)bytes)));
    call_release(crowd);
    return crowd != NULL;
}

/* The order in which threads meet does not repeat, so the pool's schedule is bad advice. */
ACTION(step_a_shared_pool, 15) {
    const Home *home = any_home(actor, 1);
    return home->spills && DONE(xm_pool_step(home->pool));
}

ACTION(check_guards, 8) {
    const Home *home = any_home(actor, 1);
    return home->guarded && DONE(xm_pool_check(home->pool));
}

static ssize_t count_bytes(void *count, const char *text, size_t bytes) {
    (void)text;
    *(size_t *)count += bytes;
    return (ssize_t)bytes;
}

ACTION(report, 2) {
    size_t bytes = 0;
    FILE *file = fopencookie(&bytes, "w", (cookie_io_functions_t){.write = count_bytes});
    CHECK_MADE(file);
    const Home *home = any_home(actor, 1);
    bool done = DONE(xm_pool_report(home->pool, file));
    fclose(file);
    CHECK(!done || bytes > 0);
    return done;
}
