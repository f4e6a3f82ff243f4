#include <pthread.h>

#include "test/support/by_hand.h"
#include "test/support/sample.h"

SUITE("device/stream", ON_DEVICES);

TEST(a_thread_starts_on_the_default_stream) {
    XStream *standard = xm_stream_default(test_device());
    CHECK_MADE(standard);
    CHECK(xm_stream_current(test_device()) == standard);
    CHECK(xm_stream_handle(standard) == NULL);
    CHECK_FAILS(xm_stream_free(standard), XM_ERR_ARGUMENT, "xm_stream_free", "default");
}

static void check_on_default_stream(size_t index, void *context) {
    (void)index;
    (void)context;
    CHECK(xm_stream_current(test_device()) == xm_stream_default(test_device()));
}

TEST(the_current_stream_belongs_to_one_thread_and_one_device) {
    XStream *stream = extra_stream();
    CHECK_MADE(xm_stream_handle(stream));
    CHECK_EQUAL(xm_stream_dev_id(stream), test_device());
    CHECK_EQUAL(xm_stream_dev_id(NULL), XM_NO_DEVICE);
    CHECK_OK(xm_stream_set_current(stream));
    CHECK(xm_stream_current(test_device()) == stream);
    run_threads(1, check_on_default_stream, NULL);
    if (peer_device() != test_device())
        CHECK(xm_stream_current(peer_device()) == xm_stream_default(peer_device()));
}

TEST(freeing_the_current_stream_returns_to_the_default_one) {
    XStream *stream = xm_stream_new(test_device());
    CHECK_OK(xm_stream_set_current(stream));
    CHECK_OK(xm_stream_free(stream));
    check_on_default_stream(0, NULL);
}

static void try_to_free(size_t index, void *stream) {
    (void)index;
    CHECK_FAILS(xm_stream_free(stream), XM_ERR_IN_USE, "xm_stream_free");
}

static void use_and_exit(size_t index, void *stream) {
    (void)index;
    CHECK_OK(xm_stream_set_current(stream));
}

TEST(a_stream_cannot_be_freed_while_another_thread_uses_it) {
    XStream *stream = xm_stream_new(test_device());
    CHECK_OK(xm_stream_set_current(stream));
    run_threads(1, try_to_free, stream);
    CHECK(xm_stream_current(test_device()) == stream);

    run_threads(2, use_and_exit, stream);
    CHECK_OK(xm_stream_free(stream));
}

typedef struct {
    pthread_t caller;
    uint64_t digits;
} Log;

static void append_digit(Log *log, uint64_t digit) {
    log->digits = log->digits * 10 + (pthread_equal(pthread_self(), log->caller) ? 0 : digit);
}

static void append_one(void *log) {
    append_digit(log, 1);
}

static void append_two(void *log) {
    append_digit(log, 2);
}

static Log *log_new(void) {
    Log *log = test_buffer(sizeof *log);
    log->caller = pthread_self();
    return log;
}

TEST(calls_run_in_order_on_another_thread) {
    Log *log = log_new();
    XStream *stream = extra_stream();
    CHECK_OK(xm_stream_call(stream, append_one, log));
    CHECK_OK(xm_stream_call(stream, append_two, log));
    CHECK_OK(xm_stream_sync(stream));
    CHECK_EQUAL(log->digits, 12);

    CHECK_OK(xm_stream_call(stream, append_one, log));
    CHECK_OK(xm_stream_sync(stream));
    CHECK_EQUAL(log->digits, 121);
    CHECK_FAILS(xm_stream_call(stream, NULL, log), XM_ERR_ARGUMENT, "xm_stream_call");
}

TEST(the_work_of_a_freed_stream_still_runs) {
    Log *log = log_new();
    XStream *stream = xm_stream_new(test_device());
    CHECK_OK(xm_stream_set_current(stream));
    queue_slow_work();
    CHECK_OK(xm_stream_call(stream, append_two, log));
    CHECK_OK(xm_stream_free(stream));
    CHECK_OK(xm_sync(XM_CPU));
    CHECK_EQUAL(log->digits, 2);
}

TEST(a_sync_of_the_host_waits_for_a_call_on_a_wrapped_stream_that_is_current_nowhere) {
    Log *log = log_new();
    Queue own = own_queue_new();
    XStream *stream = xm_stream_wrap(test_device(), own.handle);
    CHECK_OK(xm_stream_call(stream, append_two, log));
    CHECK_OK(xm_sync(XM_CPU));
    CHECK_EQUAL(log->digits, 2);
    CHECK_OK(xm_stream_free(stream));
    own_queue_destroy(own);
}

TEST(a_tensor_outlives_the_stream_that_wrote_it) {
    Sample sample = sample_new(test_pool(), 5000);
    Sample dropped = sample_new(test_pool(), 5000);
    XStream *first = xm_stream_new(test_device());
    CHECK_OK(xm_stream_set_current(first));
    sample_rewrite_slowly(&sample);
    sample_rewrite_slowly(&dropped);
    CHECK_OK(xm_stream_free(first));

    CHECK_OK(xm_stream_set_current(extra_stream()));
    xm_release(dropped.tensor);
    Sample next = sample_new(test_pool(), 5000);
    CHECK_SAMPLE(next);
    CHECK_SAMPLE(sample);
    CHECK_OK(xm_sync(test_device()));
    CHECK_SAMPLE(next);
}

/* More streams in all than can be open at once. */
TEST_WITH(streams_can_come_and_go_without_end, ON_SIM) {
    Sample sample = sample_new(test_pool(), 64);
    for (int round = 0; round < 5000; round++) {
        XStream *stream = xm_stream_new(test_device());
        CHECK_OK(xm_stream_set_current(stream));
        sample_rewrite(&sample);
        CHECK_OK(xm_stream_free(stream));
    }
    CHECK_SAMPLE(sample);
}
