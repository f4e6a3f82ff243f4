/* Transfers that must get ahead of a busy stream. A barrier holds that stream up, and they are read on
 * another.
 */
#include "test/support/by_hand.h"
#include "test/support/sample.h"
#include "transfer/slots.h"

SUITE("flush/overlap", ON_SIM);

enum { BATCH = 256 * 1024, ROUNDS = 200 };

static XStream *compute_stream(void) {
    return xm_stream_default(test_device());
}

static void check_arrives(const Sample *sample, XStream *bystander) {
    CHECK_OK(xm_stream_set_current(bystander));
    CHECK_SAMPLE(*sample);
    CHECK_OK(xm_stream_set_current(compute_stream()));
}

static void free_a_temporary(void) {
    xm_release(xm_zeros(test_pool(), XM_U8, XM_SHAPE(BATCH)));
}

TEST(a_prefetch_does_not_wait_for_slow_work_before_or_after_the_free_of_a_temporary) {
    for (int free_first = 0; free_first < 2; free_first++) {
        Sample sample = sample_new(pinned_pool(), BATCH);
        if (free_first)
            free_a_temporary();
        Barrier *barrier = barrier_close(compute_stream());
        if (!free_first)
            free_a_temporary();
        CHECK_OK(xm_prefetch(&sample.tensor, 1, test_pool()));
        check_arrives(&sample, extra_stream());
        CHECK(barrier_open(barrier));
        CHECK_OK(xm_sync(test_device()));
    }
}

static Sample prefetch_a_batch(void) {
    Sample batch = sample_new(pinned_pool(), BATCH);
    CHECK_OK(xm_prefetch(&batch.tensor, 1, test_pool()));
    return batch;
}

static void consume(const Sample *batch) {
    XTensor *result = xm_add(batch->tensor, batch->tensor);
    CHECK_MADE(result);
    xm_release(result);
    xm_release(batch->tensor);
}

/* The host runs ahead of the device, as far as it is let, and each batch must arrive during the step before
 * its own. */
static void run_training_loop(bool prefetch_first, bool watched) {
    XStream *bystander = extra_stream();
    Sample batch = prefetch_a_batch();
    for (int round = 0; round < ROUNDS; round++) {
        test_context("round %d", round);
        Sample next = prefetch_first ? prefetch_a_batch() : batch;
        Barrier *barrier = watched ? barrier_close(compute_stream()) : NULL;
        consume(&batch);
        batch = prefetch_first ? next : prefetch_a_batch();
        if (watched) {
            check_arrives(&batch, bystander);
            CHECK(barrier_open(barrier));
        }
    }
    CHECK_SAMPLE(batch);
    /* A backlog of 4 MiB, the step's own tensors, and the rest of their pages. */
    CHECK_BETWEEN(xm_pool_stat(test_pool(), XM_PEAK_RESERVED_BYTES), BATCH, 10 * MIB);
}

TEST(a_prefetch_before_each_step_overlaps_it) {
    run_training_loop(true, true);
}

TEST(a_prefetch_after_each_step_is_queued_overlaps_it) {
    run_training_loop(false, true);
}

TEST(a_loop_that_never_waits_stays_bounded_in_either_order) {
    run_training_loop(true, false);
    run_training_loop(false, false);
}

TEST_WITH(a_busy_stream_does_not_hold_up_small_writes_on_another, FRESH) {
    XTensor *busy = xm_empty(test_pool(), XM_U8, XM_SHAPE(16));
    Sample sample = {xm_empty(test_pool(), XM_U8, XM_SHAPE(16)), test_buffer(16), 16};
    Barrier *barrier = barrier_close(compute_stream());
    for (int i = 0; i < SLOTS_A_STREAM; i++)
        CHECK_OK(xm_write(busy, sample.values, 16));

    CHECK_OK(xm_stream_set_current(extra_stream()));
    for (int i = 0; i < 2 * MOST_SLOTS; i++)
        sample_rewrite(&sample);
    CHECK_SAMPLE(sample);
    CHECK(barrier_open(barrier));
}
