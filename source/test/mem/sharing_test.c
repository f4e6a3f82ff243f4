/* Raw blocks that several streams use, and streams that last, as a framework's allocator has them. */
#include "test/sim/sim.h"
#include "test/support/by_hand.h"
#include "test/support/sample.h"

SUITE("mem/sharing", ON_DEVICES);

enum { BYTES = 5000 };

/* The test's one stream that is never destroyed. Every test has the same, since the records last too. */
static XStream *lasting_stream(void) {
    static Queue queues[MAX_DEVICES];
    Queue *queue = &queues[device_index(device_find(test_device()))];
    if (!queue->device)
        *queue = own_queue_new();
    return xm_stream_wrap_lasting(test_device(), queue->handle);
}

static void slow_down(XStream *stream) {
    XStream *before = xm_stream_current(test_device());
    CHECK_OK(xm_stream_set_current(stream));
    queue_slow_work();
    CHECK_OK(xm_stream_set_current(before));
}

/* Takes a block, which may well be the one that was freed last, and checks that no late write lands in it. */
static void check_next_block(XMem *pool, size_t bytes) {
    Queue queue = current_queue(test_device());
    void *block = xm_alloc(pool, bytes);
    CHECK_MADE(block);
    raw_fill(queue, block, 1, bytes);
    CHECK_RAW(queue, block, bytes_of(1, bytes), bytes);
    CHECK_OK(xm_sync(test_device()));
    CHECK_RAW(queue, block, bytes_of(1, bytes), bytes);
    CHECK_OK(xm_free(pool, block));
}

/* The writes are queued after the streams have been named, and before the block is freed. */
static void free_under_late_writes(XMem *pool, size_t bytes, size_t stream_count) {
    char *block = xm_alloc(pool, bytes);
    for (size_t i = 0; i < stream_count; i++) {
        XStream *stream = i == 0 ? lasting_stream() : extra_stream();
        CHECK_OK(xm_used_on(pool, block, stream));
        CHECK_OK(xm_used_on(pool, block, stream));
        CHECK_OK(xm_stream_sync(stream));
        slow_down(stream);
        raw_fill(stream_queue(stream), block + i, 7, 1);
    }
    CHECK_OK(xm_free(pool, block));
    CHECK_EQUAL(live_blocks(pool), 0);
}

TEST(a_block_is_not_reused_under_the_work_of_any_stream_that_uses_it) {
    for (size_t streams = 1; streams <= 5; streams += 2) {
        free_under_late_writes(test_pool(), BYTES, streams);
        check_next_block(test_pool(), BYTES);
    }
}

TEST(a_pool_at_its_limit_waits_for_those_streams) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 2 * MIB));
    free_under_late_writes(pool, 2 * MIB, 4);
    check_next_block(pool, 2 * MIB);
}

TEST(a_trim_waits_for_those_streams) {
    free_under_late_writes(test_pool(), BYTES, 4);
    CHECK_OK(xm_pool_trim(test_pool()));
    CHECK_EQUAL(reserved_bytes(test_pool()), 0);
    CHECK_OK(xm_sync(test_device()));
}

TEST(a_debug_pool_sees_an_overrun_by_such_a_stream) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.debug = true));
    XStream *stream = extra_stream();
    void *block = xm_alloc(pool, BYTES);
    CHECK_OK(xm_sync(test_device()));
    CHECK_OK(xm_used_on(pool, block, stream));
    slow_down(stream);
    raw_fill(stream_queue(stream), block, 7, BYTES + 1);
    CHECK_OK(xm_free(pool, block));
    CHECK_FAILS(xm_pool_check(pool), XM_ERR_ARGUMENT, "xm_pool_check");
}

static void use_and_free_blocks(XStream *reader) {
    for (size_t round = 0; round < 5; round++) {
        void *block = xm_alloc(test_pool(), 4 * MIB);
        CHECK_OK(xm_used_on(test_pool(), block, reader));
        CHECK_OK(xm_free(test_pool(), block));
        CHECK_OK(xm_stream_sync(xm_stream_current(test_device())));
    }
}

TEST(the_pool_grows_rather_than_wait_for_those_streams_and_reuses_the_blocks_later) {
    skip_without_ranges();
    XStream *busy = extra_stream();
    Barrier *barrier = barrier_close(busy);
    use_and_free_blocks(busy);
    CHECK(barrier_open(barrier));
    CHECK_EQUAL(reserved_bytes(test_pool()), 20 * MIB);
    CHECK_OK(stream_queue(busy).device->backend->stream_sync(stream_queue(busy)));
    use_and_free_blocks(busy);
    CHECK_EQUAL(reserved_bytes(test_pool()), 20 * MIB);
}

TEST(naming_the_stream_that_frees_the_block_changes_nothing) {
    void *block = xm_alloc(test_pool(), BYTES);
    CHECK_OK(xm_used_on(test_pool(), block, xm_stream_current(test_device())));
    queue_slow_work();
    CHECK_OK(xm_free(test_pool(), block));
    CHECK(xm_alloc(test_pool(), BYTES) == block);
    CHECK_OK(xm_free(test_pool(), block));
}

TEST(such_a_stream_may_be_gone_before_the_block_is_freed) {
    void *block = xm_alloc(test_pool(), BYTES);
    XStream *ours = xm_stream_new(test_device());
    CHECK_OK(xm_used_on(test_pool(), block, ours));
    slow_down(ours);
    raw_fill(stream_queue(ours), block, 7, 1);
    CHECK_OK(xm_stream_free(ours));

    Queue own = own_queue_new();
    XStream *wrapped = xm_stream_wrap(test_device(), own.handle);
    slow_down(wrapped);
    raw_fill(own, (char *)block + 1, 7, 1);
    CHECK_OK(xm_used_on(test_pool(), block, wrapped));
    own_queue_destroy(own);

    CHECK_MADE(extra_stream());
    CHECK_OK(xm_free(test_pool(), block));
    check_next_block(test_pool(), BYTES);
    CHECK_OK(xm_stream_free(wrapped));
}

TEST(a_host_block_is_not_reused_under_an_upload_on_such_a_stream) {
    XStream *stream = extra_stream();
    void *on_device = xm_alloc_on(test_pool(), BYTES, stream);
    void *on_host = xm_alloc(pinned_pool(), BYTES);
    raw_fill(current_queue(XM_CPU), on_host, 7, BYTES);
    CHECK_OK(xm_used_on(pinned_pool(), on_host, stream));
    slow_down(stream);
    raw_write(stream_queue(stream), on_device, on_host, BYTES);
    CHECK_OK(xm_free(pinned_pool(), on_host));

    CHECK_MADE(xm_zeros(pinned_pool(), XM_U8, XM_SHAPE(BYTES)));
    CHECK_RAW(stream_queue(stream), on_device, bytes_of(7, BYTES), BYTES);
    CHECK_OK(xm_free_on(test_pool(), on_device, stream));
}

TEST(tensors_are_compacted_around_a_shared_block) {
    Sample dropped = sample_new(test_pool(), BYTES);
    Sample kept = sample_new(test_pool(), BYTES);
    void *block = xm_alloc(test_pool(), BYTES);
    raw_fill(current_queue(test_device()), block, 7, BYTES);
    CHECK_OK(xm_used_on(test_pool(), block, extra_stream()));
    xm_release(dropped.tensor);
    CHECK_OK(xm_pool_compact(test_pool()));
    CHECK_SAMPLE(kept);
    CHECK_RAW(current_queue(test_device()), block, bytes_of(7, BYTES), BYTES);
    CHECK_OK(xm_free(test_pool(), block));
}

TEST(only_a_live_block_and_an_open_stream_can_be_named) {
    XStream *stream = xm_stream_new(test_device());
    char *block = xm_alloc(test_pool(), BYTES);
    CHECK_FAILS(xm_used_on(test_pool(), block + 256, stream), XM_ERR_ARGUMENT, "not a live block");
    CHECK_FAILS(xm_used_on(peer_pool(), block, stream), XM_ERR_ARGUMENT, "not a live block");
    CHECK_FAILS(xm_used_on(test_pool(), block, NULL), XM_ERR_ARGUMENT, "xm_used_on");
    CHECK_OK(xm_stream_free(stream));
    CHECK_FAILS(xm_used_on(test_pool(), block, stream), XM_ERR_ARGUMENT, "freed");
    CHECK_OK(xm_free(test_pool(), block));
}

static void share_and_check(size_t index, void *context) {
    XStream **streams = context;
    CHECK_OK(xm_stream_set_current(streams[2 * index]));
    Queue mine = stream_queue(streams[2 * index]);
    for (size_t round = 0; round < 50; round++) {
        if (index == 0) {
            CHECK_OK(xm_pool_trim(test_pool()));
            continue;
        }
        size_t bytes = 1 + random_below(BYTES);
        void *block = xm_alloc(test_pool(), bytes);
        raw_fill(mine, block, (uint8_t)index, bytes);
        CHECK_RAW(mine, block, bytes_of((uint8_t)index, bytes), bytes);
        CHECK_OK(xm_used_on(test_pool(), block, streams[2 * index + 1]));
        raw_fill(stream_queue(streams[2 * index + 1]), block, 0xee, bytes);
        CHECK_OK(xm_free(test_pool(), block));
    }
}

TEST(threads_share_blocks_between_streams_while_one_trims) {
    CHECK_MADE(test_pool()); /* before the threads ask for it */
    XStream *streams[8];
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        streams[i] = extra_stream();
    run_threads(COUNT_OF(streams) / 2, share_and_check, streams);
    CHECK_EQUAL(live_blocks(test_pool()), 0);
}

/* ---- lasting streams ---- */

TEST(a_handle_has_one_lasting_stream_which_cannot_be_freed) {
    XStream *stream = lasting_stream();
    void *legacy = (void *)1;     /* cudaStreamLegacy */
    void *per_thread = (void *)2; /* cudaStreamPerThread */
    CHECK(xm_stream_wrap_lasting(test_device(), xm_stream_handle(stream)) == stream);
    CHECK(xm_stream_wrap_lasting(test_device(), NULL) == xm_stream_default(test_device()));
    CHECK(xm_stream_wrap_lasting(test_device(), legacy) == xm_stream_default(test_device()));
    CHECK_FAILS(xm_stream_free(stream), XM_ERR_ARGUMENT, "lasting");
    CHECK_NULL(xm_stream_wrap_lasting(test_device(), per_thread), XM_ERR_UNSUPPORTED, "cudaStreamPerThread");
    CHECK_NULL(xm_stream_wrap_lasting(XM_CPU, NULL), XM_ERR_UNSUPPORTED, "xm_stream_wrap_lasting");
}

TEST(a_block_freed_on_a_lasting_stream_is_not_reused_under_its_work) {
    XStream *stream = lasting_stream();
    void *block = xm_alloc_on(test_pool(), BYTES, stream);
    slow_down(stream);
    raw_fill(stream_queue(stream), block, 7, BYTES);
    CHECK_OK(xm_free_on(test_pool(), block, stream));
    check_next_block(test_pool(), BYTES);
}

TEST_WITH(a_loop_on_a_lasting_stream_records_no_event, ON_SIM) {
    XStream *stream = lasting_stream();
    size_t records = sim_call_count(SIM_RECORD);
    for (size_t round = 0; round < 100; round++)
        CHECK_OK(xm_free_on(test_pool(), xm_alloc_on(test_pool(), BYTES, stream), stream));
    CHECK_EQUAL(sim_call_count(SIM_RECORD), records);
}

/* A destructor cannot be told to try again. */
TEST_WITH(a_lasting_stream_that_is_being_captured_gives_no_block_but_takes_them_back, ON_SIM) {
    XStream *stream = lasting_stream();
    void *own = xm_alloc_on(test_pool(), BYTES, stream);
    void *shared = xm_alloc(test_pool(), BYTES);
    raw_fill(stream_queue(stream), own, 7, BYTES);
    raw_fill(stream_queue(stream), shared, 7, BYTES);

    sim_set_capturing(stream_queue(stream), true);
    CHECK_NULL(xm_alloc_on(test_pool(), BYTES, stream), XM_ERR_UNSUPPORTED, "captured");
    CHECK_OK(xm_used_on(test_pool(), shared, stream));
    CHECK_OK(xm_free(test_pool(), shared));
    CHECK_OK(xm_free_on(test_pool(), own, stream));
    sim_set_capturing(stream_queue(stream), false);
    check_next_block(test_pool(), (size_t)2 * BYTES);
}
