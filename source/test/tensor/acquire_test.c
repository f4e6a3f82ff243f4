/* Tensors pass between streams with no call from the user. Each test leaves work pending on one stream, acts
 * on another, and reads that one's result first, so that a missing wait shows. */
#include <string.h>

#include "device/stream.h"
#include "test/sim/sim.h"
#include "test/support/sample.h"

SUITE("tensor/acquire", ON_DEVICES);

enum { BYTES = 10000 };

static void switch_stream(void) {
    CHECK_OK(xm_stream_set_current(extra_stream()));
}

/* A copy that is still queued, behind slow work, on the current stream. */
static Sample slow_copy_of(const Sample *sample) {
    Sample copy = sample_new(test_pool(), sample->bytes);
    queue_slow_work();
    CHECK_OK(copy_one(copy.tensor, sample->tensor));
    memcpy(copy.values, sample->values, sample->bytes);
    return copy;
}

TEST(a_read_waits_for_a_write_on_another_stream) {
    Sample sample = sample_new(test_pool(), BYTES);
    sample_rewrite_slowly(&sample);
    switch_stream();
    Sample copy = slow_copy_of(&sample);
    switch_stream();
    CHECK_SAMPLE(copy);
}

TEST(a_write_waits_for_a_write_on_another_stream) {
    Sample sample = sample_new(test_pool(), BYTES);
    sample_rewrite_slowly(&sample);
    switch_stream();
    sample_rewrite(&sample);
    CHECK_SAMPLE(sample);
    CHECK_OK(xm_sync(test_device()));
    CHECK_SAMPLE(sample);
}

enum { READERS = 5 };

static void start_readers(const Sample *sample, Sample *copies) {
    for (size_t i = 0; i < READERS; i++) {
        switch_stream();
        copies[i] = slow_copy_of(sample);
    }
    switch_stream();
}

TEST(a_write_waits_for_the_readers_on_all_streams) {
    Sample sample = sample_new(test_pool(), BYTES);
    Sample copies[READERS];
    start_readers(&sample, copies);
    sample_rewrite(&sample);
    CHECK_SAMPLE(sample);
    for (size_t i = 0; i < READERS; i++)
        CHECK_SAMPLE(copies[i]);
}

TEST(released_memory_is_not_reused_under_its_readers) {
    Sample sample = sample_new(test_pool(), BYTES);
    Sample copies[READERS];
    start_readers(&sample, copies);
    xm_release(sample.tensor);
    List next = samples_new(test_pool(), 4, BYTES, BYTES);
    CHECK_LIST(next, test_pool());
    for (size_t i = 0; i < READERS; i++)
        CHECK_SAMPLE(copies[i]);
}

TEST(a_raw_block_waits_for_the_readers_of_the_memory_that_it_reuses) {
    Sample sample = sample_new(test_pool(), BYTES);
    CHECK_OK(xm_sync(test_device())); /* or a late upload would repair the damage */
    Sample copy = slow_copy_of(&sample);
    xm_release(sample.tensor);
    switch_stream();
    void *block = xm_alloc(test_pool(), BYTES);
    CHECK_MADE(block);
    XStream *stream = xm_stream_current(test_device());
    Queue queue = stream_queue(stream);
    CHECK_OK(queue.device->backend->fill(queue, block, 0, BYTES));
    CHECK_OK(xm_stream_sync(stream));
    CHECK_OK(xm_free(test_pool(), block));
    CHECK_SAMPLE(copy);
}

TEST(a_clone_that_copies_itself_waits_for_the_readers_of_the_memory_that_it_reuses) {
    Sample original = sample_new(test_pool(), BYTES);
    Sample clone = sample_clone(&original);
    Sample sample = sample_new(test_pool(), BYTES);
    switch_stream();
    Sample copy = slow_copy_of(&sample);
    xm_release(sample.tensor);
    switch_stream();
    CHECK_OK(xm_write(xm_slice(clone.tensor, 0, 0, 1, 1), clone.values, 1));
    CHECK_SAMPLE(clone);
    CHECK_SAMPLE(copy);
}

TEST(the_last_sharer_waits_for_the_readers_of_a_released_clone) {
    Sample sample = sample_new(test_pool(), BYTES);
    Sample clone = sample_clone(&sample);
    Sample copy = slow_copy_of(&clone);
    xm_release(clone.tensor);
    switch_stream();
    sample_rewrite(&sample);
    CHECK_SAMPLE(sample);
    CHECK_SAMPLE(copy);
}

TEST(the_last_sharer_waits_until_a_clone_has_copied_itself) {
    Sample sample = sample_new(test_pool(), BYTES);
    Sample clone = sample_clone(&sample);
    queue_slow_work();
    CHECK_OK(xm_write(xm_slice(clone.tensor, 0, 0, 1, 1), clone.values, 1));
    switch_stream();
    sample_rewrite(&sample);
    CHECK_SAMPLE(sample);
    CHECK_SAMPLE(clone);
}

TEST(released_pinned_memory_is_not_reused_under_an_upload) {
    Sample source = sample_new(pinned_pool(), 3 * MIB);
    Sample copy = slow_copy_of(&source);
    xm_release(source.tensor);
    Sample next = sample_new(pinned_pool(), 3 * MIB);
    CHECK_SAMPLE(copy);
    CHECK_SAMPLE(next);
}

TEST_WITH(a_loop_on_one_stream_reuses_memory_without_events_or_waits, ON_SIM) {
    XTensor *source = xm_zeros(test_pool(), XM_F32, XM_SHAPE(100, 100));
    XTensor *turned = xm_transpose(source, 0, 1);
    xm_release(xm_contiguous(turned));
    const SimCall costly[] = {SIM_ALLOCATE, SIM_RECORD, SIM_WAIT, SIM_SYNC, SIM_DEVICE_SYNC};
    size_t before[COUNT_OF(costly)];
    for (size_t i = 0; i < COUNT_OF(costly); i++)
        before[i] = sim_call_count(costly[i]);

    for (int round = 0; round < 200; round++) {
        XTensor *copy = xm_contiguous(turned);
        CHECK_MADE(copy);
        xm_release(copy);
    }
    for (size_t i = 0; i < COUNT_OF(costly); i++)
        CHECK_EQUAL(sim_call_count(costly[i]), before[i]);
}

TEST_WITH(passing_between_streams_does_not_block_the_host, ON_SIM) {
    XStream *streams[] = {extra_stream(), extra_stream()};
    List pair = samples_new(test_pool(), 2, BYTES, BYTES);
    size_t syncs = sim_call_count(SIM_SYNC) + sim_call_count(SIM_DEVICE_SYNC);
    for (size_t round = 0; round < 20; round++) {
        CHECK_OK(xm_stream_set_current(streams[round % 2]));
        CHECK_OK(copy_one(pair.tensors[round % 2], pair.tensors[1 - round % 2]));
    }
    CHECK_EQUAL(sim_call_count(SIM_SYNC) + sim_call_count(SIM_DEVICE_SYNC), syncs);
    CHECK_HOLDS(pair.tensors[0], pair.samples[1].values, BYTES);
}
