/* No request fails while enough is free: pools compact their tensors, and remap pages around what cannot
 * move. */
#include <stdlib.h>

#include "buffer/pool.h"
#include "test/sim/sim.h"
#include "test/support/by_hand.h"
#include "test/support/sample.h"

SUITE("mem/compact", ON_ALL);

#define PAGE (2 * MIB) /* the largest that any device has */

static XMem *paged_pool(size_t limit) {
    return extra_pool(test_device(), XM_POOL_OPTIONS(.limit = limit));
}

static XMem *pinned_segments(size_t limit) {
    return extra_pool(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED, .limit = limit));
}

/* Fills the pool with `count` tensors, releases every other one, and returns the rest. */
static List checkerboard(XMem *pool, size_t count, size_t bytes) {
    List all = samples_new(pool, count, bytes, bytes);
    List kept = samples_with_room(count);
    for (size_t i = 0; i < count; i++) {
        if (i % 2 == 0)
            xm_release(all.tensors[i]);
        else
            samples_add(&kept, all.samples[i]);
    }
    return kept;
}

TEST(compacting_closes_the_gaps_so_that_a_trim_gives_them_back) {
    skip_without_ranges();
    XMem *pool = paged_pool(16 * MIB);
    List list = checkerboard(pool, 64, 256 * KIB);
    XTensor *view = xm_slice(list.tensors[20], 0, 10, 30, 1);
    Sample clone = sample_clone(&list.samples[21]);
    sample_rewrite_slowly(&list.samples[20]);

    CHECK_OK(xm_pool_compact(pool));
    CHECK_OK(xm_pool_trim(pool));
    CHECK_EQUAL(reserved_bytes(pool), 8 * MIB);
    CHECK_EQUAL(live_bytes(pool), 8 * MIB);
    CHECK_EQUAL(live_blocks(pool), list.count);
    CHECK_LIST(list, pool);
    CHECK_HOLDS(view, list.samples[20].values + 10, 20);
    CHECK_SAMPLE(clone);
}

/* Under a sanitizer the pool keeps a note on each block, and gets along without one that it cannot allocate.
 */
TEST_WITH(a_flushed_list_can_be_compacted_whichever_allocation_has_failed, ON_CPU) {
    bool reached = true;
    for (size_t n = 1; reached; n++) {
        XMem *pool = extra_pool(XM_CPU, NULL);
        XTensor *gap = xm_empty(pool, XM_U8, XM_SHAPE(1000));
        List list = samples_new(host_pool(), 2, 100, 100);
        malloc_fail_nth(n);
        XStatus status = xm_flush(list.tensors, list.count, pool);
        reached = malloc_stop_failing();
        xm_release(gap);
        CHECK_OK(xm_pool_compact(pool));
        CHECK_LIST(list, status == XM_OK ? pool : host_pool());
    }
}

TEST(what_the_user_has_the_address_of_stays_put) {
    XMem *pool = extra_pool(XM_CPU, NULL);
    List list = checkerboard(pool, 8, 5000);
    const void *locked = xm_lock(list.tensors[1], XM_READ);
    CHECK_OK(xm_mirror(&list.tensors[2], 1, pool));
    CHECK_OK(flush_one(list.tensors[2], test_pool()));
    const void *mirror = xm_mirror_address(list.tensors[2]);
    uintptr_t last = address_of(list.tensors[3]);

    CHECK_OK(xm_pool_compact(pool));
    CHECK(address_of(list.tensors[3]) < last);
    CHECK(address_of(list.tensors[1]) == (uintptr_t)locked);
    CHECK(xm_mirror_address(list.tensors[2]) == mirror);
    CHECK_BYTES(locked, list.samples[1].values, 5000);
    CHECK_BYTES(mirror, list.samples[2].values, 5000);
    CHECK_OK(xm_unlock(list.tensors[1]));
}

TEST_WITH(tensors_move_behind_the_work_of_every_stream_on_them_and_on_the_gaps, ON_DEVICES) {
    XMem *pool = test_pool();
    List list = samples_new(pool, 3, 5000, 5000);
    XTensor *copies[2];
    for (size_t i = 0; i < COUNT_OF(copies); i++) {
        CHECK_OK(xm_stream_set_current(extra_stream()));
        copies[i] = xm_empty(pinned_pool(), XM_U8, XM_SHAPE(5000));
        queue_slow_work();
        CHECK_OK(copy_one(copies[i], list.tensors[i]));
    }
    CHECK_OK(xm_stream_set_current(extra_stream()));
    sample_rewrite_slowly(&list.samples[2]);
    xm_release(list.tensors[0]);

    CHECK_OK(xm_stream_set_current(extra_stream()));
    CHECK_OK(xm_pool_compact(pool));
    CHECK_OK(xm_stream_set_current(extra_stream()));
    Sample successor = sample_new(pool, 5000);
    CHECK_SAMPLE(successor);
    CHECK_SAMPLE(list.samples[2]);
    CHECK_SAMPLE(list.samples[1]);
    CHECK_HOLDS(copies[0], list.samples[0].values, 5000);
    CHECK_HOLDS(copies[1], list.samples[1].values, 5000);
}

static void check_last_byte_is_served(XMem *pool) {
    List list = checkerboard(pool, 64, 128 * KIB);
    Sample half = sample_new(pool, 4 * MIB);
    CHECK_NULL(xm_alloc(pool, 1), XM_ERR_NO_MEMORY);
    CHECK_LIST(list, pool);
    CHECK_SAMPLE(half);
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES), 8 * MIB);
}

TEST(a_pool_at_its_limit_compacts_by_itself) {
    check_last_byte_is_served(paged_pool(8 * MIB));
    check_last_byte_is_served(pinned_segments(8 * MIB));
}

TEST(an_operation_makes_room_for_its_result_between_its_operands) {
    XMem *pool = paged_pool(4 * MIB);
    List list = checkerboard(pool, 16, 256 * KIB);
    XTensor *zeros = xm_zeros(test_pool(), XM_U8, XM_SHAPE(8, 1));
    XTensor *sum = xm_add(list.tensors[3], zeros);
    CHECK_HOLDS(xm_slice(sum, 0, 7, 8, 1), list.samples[3].values, 256 * KIB);
    CHECK_LIST(list, pool);
}

TEST(idle_pages_between_raw_blocks_are_mapped_where_they_are_needed) {
    skip_without_ranges();
    XMem *pool = paged_pool(8 * PAGE);
    Queue queue = current_queue(test_device());
    void *blocks[8];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        raw_fill(queue, blocks[i] = xm_alloc(pool, PAGE), (uint8_t)i, PAGE);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        CHECK_OK(xm_free(pool, blocks[i]));

    Sample half = sample_new(pool, 4 * PAGE);
    CHECK_SAMPLE(half);
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES), 8 * PAGE);
    for (size_t i = 1; i < COUNT_OF(blocks); i += 2) {
        CHECK_RAW(queue, blocks[i], bytes_of((uint8_t)i, PAGE), PAGE);
        CHECK_OK(xm_free(pool, blocks[i]));
    }
}

TEST_WITH(a_real_failure_gives_the_request_live_reserved_limit_and_largest_free_range, ON_DEVICES) {
    XMem *pool = pinned_segments(MIB);
    static const size_t sizes[] = {100 * KIB, 200 * KIB, 300 * KIB, 424 * KIB};
    void *blocks[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        CHECK_MADE(blocks[i] = xm_alloc(pool, sizes[i]));
    CHECK_OK(xm_free(pool, blocks[0]));
    CHECK_OK(xm_free(pool, blocks[2]));

    CHECK_NULL(xm_alloc(pool, 350000), XM_ERR_NO_MEMORY, "350000", "638976", "live", "1048576", "reserved",
               "limit", "307200", "largest free");
    CHECK_OK(xm_free(pool, blocks[1]));
    CHECK_OK(xm_free(pool, blocks[3]));
}

/* ---- random fragmentation ---- */

enum { SLOTS = 48, ROUNDS = 300 };

typedef enum { EMPTY, TENSOR, VIEW, CLONE, LOCKED, RAW } Kind;

typedef struct {
    Kind kind;
    XTensor *tensor, *twin; /* a clone's source */
    void *address;          /* of what cannot move */
    const uint8_t *values;
    size_t bytes;
} Slot;

typedef struct {
    XMem *pool;
    size_t limit, most_fixed;
    bool remaps;
    size_t fixed; /* blocks that cannot move */
    uint8_t *noise;
    XStream *streams[2];
    Slot slots[SLOTS];
} Churn;

static size_t largest_request(const Churn *churn) {
    return churn->limit / 8;
}

/* Compacting leaves at most one gap more than there are fixed blocks. Remapping then loses less than a page
 * at each end of each gap. */
static bool must_fit(const Churn *churn, size_t bytes) {
    size_t idle = churn->limit - live_bytes(churn->pool);
    size_t gaps = churn->fixed + 1;
    size_t size = round_up(bytes, STEP);
    return idle >= gaps * size || (churn->remaps && idle >= size + 2 * gaps * PAGE);
}

static Queue queue_of(const Churn *churn) {
    return current_queue(xm_pool_dev_id(churn->pool));
}

static void fill_slot(Churn *churn, Slot *slot, size_t bytes) {
    Kind kind = (Kind)random_between(TENSOR, churn->fixed < churn->most_fixed ? RAW : CLONE);
    const uint8_t *values = churn->noise + random_below(largest_request(churn));
    bool promised = must_fit(churn, bytes);
    void *address = kind == RAW ? xm_alloc(churn->pool, bytes) : NULL;
    XTensor *tensor = kind == RAW ? NULL : xm_from_host(churn->pool, XM_U8, XM_SHAPE((int64_t)bytes), values);
    if (!address && !tensor) {
        CHECK_THAT(!promised, "%zu bytes are refused beside %zu fixed blocks", bytes, churn->fixed);
        CHECK_EQUAL(xm_last_status(), XM_ERR_NO_MEMORY);
        return;
    }

    *slot = (Slot){kind, tensor, NULL, address, values, bytes};
    churn->fixed += kind >= LOCKED;
    if (kind == VIEW) {
        size_t start = random_below(bytes);
        *slot = (Slot){VIEW, xm_slice(tensor, 0, (int64_t)start, INT64_MAX, 1), .values = values + start,
                       .bytes = bytes - start};
        xm_release(tensor);
    } else if (kind == CLONE) {
        slot->twin = xm_clone(tensor);
    } else if (kind == LOCKED) {
        CHECK_MADE(slot->address = xm_lock(tensor, XM_READ));
    } else if (kind == RAW) {
        raw_write(queue_of(churn), address, values, bytes);
    }
    if (slot->address && churn->streams[0]) /* it will be read by hand, on any stream */
        CHECK_OK(xm_stream_sync(xm_stream_current(test_device())));
}

static void empty_slot(Churn *churn, Slot *slot) {
    if (slot->address)
        CHECK_RAW(queue_of(churn), slot->address, slot->values, slot->bytes);
    if (slot->tensor)
        CHECK_HOLDS(slot->tensor, slot->values, slot->bytes);
    if (slot->twin)
        CHECK_HOLDS(slot->twin, slot->values, slot->bytes);

    if (slot->kind == LOCKED)
        CHECK_OK(xm_unlock(slot->tensor));
    if (slot->kind == RAW)
        CHECK_OK(xm_free(churn->pool, slot->address));
    xm_release(slot->tensor);
    xm_release(slot->twin);
    churn->fixed -= slot->kind >= LOCKED;
    *slot = (Slot){EMPTY};
}

static size_t any_size(const Churn *churn) {
    size_t idle = churn->limit - live_bytes(churn->pool);
    if (idle > 0 && idle <= largest_request(churn) && random_below(2) == 0)
        return idle;
    return 1 + random_below(largest_request(churn) >> random_below(3));
}

static void run_churn(XMem *pool, size_t limit, size_t most_fixed, bool remaps) {
    Churn *churn = test_buffer(sizeof *churn);
    *churn = (Churn){pool, limit, most_fixed, remaps};
    churn->noise = test_buffer(2 * largest_request(churn));
    random_fill(churn->noise, 2 * largest_request(churn));
    for (size_t i = 0; i < COUNT_OF(churn->streams) && test_backend() != ON_CPU; i++)
        churn->streams[i] = extra_stream();

    for (size_t round = 0; round < ROUNDS; round++) {
        test_context("round %zu, with up to %zu fixed blocks", round, most_fixed);
        if (churn->streams[0])
            CHECK_OK(xm_stream_set_current(churn->streams[random_below(COUNT_OF(churn->streams))]));
        Slot *slot = &churn->slots[random_below(SLOTS)];
        empty_slot(churn, slot);
        fill_slot(churn, slot, any_size(churn));
    }
    CHECK_BETWEEN(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), limit / 4 * 3, limit);
    CHECK(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES) <= limit);
    for (size_t i = 0; i < SLOTS; i++)
        empty_slot(churn, &churn->slots[i]);
}

TEST(tensors_views_and_clones_can_always_fill_a_paged_pool_to_its_last_byte) {
    run_churn(paged_pool(6 * MIB), 6 * MIB, 0, true);
}

TEST(a_paged_pool_works_around_locked_tensors_and_raw_blocks) {
    skip_without_ranges();
    run_churn(paged_pool(32 * MIB), 32 * MIB, 3, true);
}

TEST_WITH(a_pinned_pool_compacts_within_its_segments, ON_DEVICES) {
    run_churn(pinned_segments(2 * MIB), 2 * MIB, 0, false);
    run_churn(pinned_segments(2 * MIB), 2 * MIB, 3, false);
}

TEST_WITH(a_device_without_ranges_compacts_within_its_segments, ON_SIM) {
    sim_set_quirks((SimQuirks){.refuses_ranges = true});
    run_churn(paged_pool(2 * MIB), 2 * MIB, 0, false);
    run_churn(paged_pool(2 * MIB), 2 * MIB, 3, false);
}

/* ---- threads ---- */

enum { THREADS = 4, THREAD_SHARE = 256 * 1024 };

/* Each thread keeps within its share, but other threads' calls hold their tensors in place for a moment. */
static void churn_or_compact(size_t index, void *pool) {
    if (test_backend() != ON_CPU)
        CHECK_OK(xm_stream_set_current(extra_stream()));
    Sample kept = sample_new(pool, 1000);
    for (int round = 0; round < 60; round++) {
        Sample next = sample_new(pool, 1 + random_below(THREAD_SHARE / 2));
        if (index == 0)
            CHECK_OK(xm_pool_compact(pool));
        sample_rewrite(&next);
        CHECK_SAMPLE(kept);
        xm_release(kept.tensor);
        kept = next;
    }
    xm_release(kept.tensor);
}

TEST(threads_that_keep_within_the_limit_are_served_while_one_compacts) {
    XMem *pool = paged_pool((size_t)THREADS * THREAD_SHARE);
    run_threads(THREADS, churn_or_compact, pool);
    CHECK_EQUAL(live_bytes(pool), 0);
}

static size_t count_gaps_of(XMem *pool, size_t bytes) {
    BlockReport *blocks = NULL;
    size_t count = 0;
    size_t gaps = 0;
    CHECK_OK(arena_list_blocks(pool->arena, &blocks, &count));
    for (size_t i = 0; i < count; i++)
        gaps += blocks[i].use == BLOCK_FREE && blocks[i].bytes >= bytes;
    free(blocks);
    return gaps;
}

/* Or refilling a pool would take a search of all its blocks for each request. */
TEST(a_long_search_among_small_holes_makes_room_for_many_requests) {
    enum { BLOCKS = 8192 };
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = BLOCKS * KIB));
    List all = samples_new(pool, BLOCKS, KIB, KIB);
    List kept = samples_with_room(BLOCKS / 2);
    for (size_t i = 0; i < BLOCKS; i += 2) {
        xm_release(all.tensors[i]);
        samples_add(&kept, all.samples[i + 1]);
    }
    CHECK_MADE(xm_empty(pool, XM_U8, XM_SHAPE(2 * KIB)));
    CHECK_BETWEEN(count_gaps_of(pool, 2 * KIB), BLOCKS / 128, BLOCKS / 32);
    CHECK_LIST(kept, pool);
}
