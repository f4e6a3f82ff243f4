/* Streams that the caller owns, raw blocks on a named stream, and streams that are being captured. */
#include <sched.h>
#include <semaphore.h>
#include <unistd.h>

#include "test/sim/sim.h"
#include "test/support/by_hand.h"
#include "test/support/sample.h"

SUITE("device/own_stream", ON_DEVICES);

enum { BYTES = 5000 };

static XStream *use_wrapped(Queue queue) {
    XStream *stream = xm_stream_wrap(test_device(), queue.handle);
    CHECK_OK(xm_stream_set_current(stream));
    return stream;
}

TEST(a_wrapped_stream_orders_the_callers_work_with_the_librarys_and_stays_the_callers) {
    Sample sample = sample_new(test_pool(), BYTES);
    sample_rewrite_slowly(&sample);
    Queue own = own_queue_new();
    XStream *stream = use_wrapped(own);
    CHECK(xm_stream_handle(stream) == own.handle);

    void *address = xm_lock(sample.tensor, XM_READ_WRITE);
    CHECK_RAW(own, address, sample.values, BYTES);
    queue_slow_work();
    raw_fill(own, address, 7, BYTES);
    CHECK_OK(xm_unlock(sample.tensor));
    CHECK_OK(xm_stream_free(stream));
    CHECK_HOLDS(sample.tensor, bytes_of(7, BYTES), BYTES);

    CHECK_OK(own.device->backend->stream_sync(own));
    own_queue_destroy(own);
}

TEST(a_wrapped_stream_may_be_destroyed_once_it_is_current_nowhere) {
    Sample kept = sample_new(test_pool(), BYTES);
    Sample dropped = sample_new(test_pool(), BYTES);
    Queue own = own_queue_new();
    XStream *stream = use_wrapped(own);
    sample_rewrite_slowly(&kept);
    sample_rewrite_slowly(&dropped);
    CHECK_OK(xm_stream_set_current(extra_stream()));
    own_queue_destroy(own);

    xm_release(dropped.tensor);
    Sample next = sample_new(test_pool(), BYTES);
    CHECK_SAMPLE(next);
    CHECK_SAMPLE(kept);
    CHECK_OK(xm_pool_trim(test_pool()));
    CHECK_OK(xm_sync(XM_CPU));
    CHECK_OK(xm_stream_free(stream));
    CHECK_SAMPLE(next);
}

typedef struct {
    XStream *stream;
    Sample sample;
} Task;

static void rewrite_and_exit(size_t index, void *context) {
    (void)index;
    const Task *task = context;
    CHECK_OK(xm_stream_set_current(task->stream));
    sample_rewrite_slowly(&task->sample);
}

TEST(a_wrapped_stream_may_be_destroyed_after_its_thread_has_ended) {
    Queue own = own_queue_new();
    Task task = {xm_stream_wrap(test_device(), own.handle), sample_new(test_pool(), BYTES)};
    run_threads(1, rewrite_and_exit, &task);
    own_queue_destroy(own);
    CHECK_SAMPLE(task.sample);
    CHECK_OK(xm_stream_free(task.stream));
}

/* Two threads on one core, of which the leaver gives way whenever the asker can run. */
typedef struct {
    XStream *stream;
    bool by_exit;
    cpu_set_t core;
    sem_t is_recording;
    Stamp stamp;
} Parting;

static void let_the_asker_queue_up(void *context) {
    sem_post(&((Parting *)context)->is_recording);
    usleep(2000);
}

static void leave_or_ask(size_t index, void *context) {
    Parting *parting = context;
    (void)sched_setaffinity(0, sizeof parting->core, &parting->core);
    if (index == 0) {
        sem_wait(&parting->is_recording);
        parting->stamp = stream_now_by_number(stamp_stream_number(stream_now(parting->stream)));
        return;
    }
    (void)sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0});
    sim_before_next(SIM_RECORD, let_the_asker_queue_up, parting);
    CHECK_OK(xm_stream_set_current(parting->stream));
    if (!parting->by_exit)
        CHECK_OK(xm_stream_set_current(xm_stream_default(test_device())));
}

TEST_WITH(a_stamp_taken_while_a_wrapped_stream_is_left_needs_no_later_event, ON_SIM) {
    for (int round = 0; round < 8; round++) {
        Queue own = own_queue_new();
        Parting parting = {xm_stream_wrap(test_device(), own.handle), round % 2};
        CPU_SET((size_t)sched_getcpu(), &parting.core);
        sem_init(&parting.is_recording, 0, 0);
        run_threads(2, leave_or_ask, &parting);
        own_queue_destroy(own);
        CHECK_OK(stream_wait(NULL, parting.stamp));
        CHECK_OK(xm_stream_free(parting.stream));
    }
}

TEST(only_one_stream_of_a_gpu_can_be_wrapped) {
    void *per_thread = (void *)2; /* cudaStreamPerThread */
    CHECK_NULL(xm_stream_wrap(test_device(), per_thread), XM_ERR_UNSUPPORTED, "cudaStreamPerThread");
    CHECK_NULL(xm_stream_wrap(XM_CPU, NULL), XM_ERR_UNSUPPORTED, "xm_stream_wrap");
    CHECK_NULL(xm_stream_wrap(99, NULL), XM_ERR_DEVICE, "99");
}

/* ---- raw blocks on a stream that is not the current one ---- */

static void queue_slow_work_on(XStream *stream) {
    CHECK_OK(xm_stream_set_current(stream));
    queue_slow_work();
    CHECK_OK(xm_stream_set_current(xm_stream_default(test_device())));
}

TEST(a_block_is_ready_for_the_stream_that_it_is_taken_on) {
    Sample earlier = sample_new(test_pool(), BYTES);
    sample_rewrite_slowly(&earlier);
    xm_release(earlier.tensor);

    XStream *stream = extra_stream();
    void *block = xm_alloc_on(test_pool(), BYTES, stream);
    raw_fill(stream_queue(stream), block, 7, BYTES);
    CHECK_OK(xm_stream_sync(stream));
    CHECK_OK(xm_sync(test_device()));
    CHECK_RAW(stream_queue(stream), block, bytes_of(7, BYTES), BYTES);
    CHECK_OK(xm_free_on(test_pool(), block, stream));
}

TEST(a_block_freed_on_a_wrapped_stream_is_not_reused_under_its_work) {
    Queue own = own_queue_new();
    XStream *stream = xm_stream_wrap(test_device(), own.handle);
    void *block = xm_alloc_on(test_pool(), BYTES, stream);
    queue_slow_work_on(stream);
    raw_fill(own, block, 7, BYTES);
    CHECK_OK(xm_free_on(test_pool(), block, stream));
    own_queue_destroy(own);

    Sample next = sample_new(test_pool(), BYTES);
    CHECK_SAMPLE(next);
    CHECK_OK(xm_sync(test_device()));
    CHECK_SAMPLE(next);
    CHECK_OK(xm_stream_free(stream));
}

static void check_last_use_without_an_event(void (*let_go)(void *block, XStream *stream)) {
    Queue own = own_queue_new();
    XStream *stream = xm_stream_wrap(test_device(), own.handle);
    void *block = xm_alloc_on(test_pool(), BYTES, stream);
    raw_fill(own, block, 7, BYTES);
    sim_fail_nth(1U << SIM_RECORD, 1);
    let_go(block, stream);
    CHECK(sim_stop_failing());
    own_queue_destroy(own);

    Sample next = sample_new(test_pool(), BYTES);
    CHECK_OK(xm_sync(test_device()));
    CHECK_SAMPLE(next);
    xm_release(next.tensor);
    CHECK_OK(xm_pool_trim(test_pool()));
    CHECK_OK(xm_stream_free(stream));
}

static void free_on_it(void *block, XStream *stream) {
    CHECK_OK(xm_free_on(test_pool(), block, stream));
}

static void share_with_it(void *block, XStream *stream) {
    CHECK_OK(xm_used_on(test_pool(), block, stream));
    CHECK_OK(xm_free(test_pool(), block));
}

static void free_and_exit(size_t index, void *context) {
    (void)index;
    void **block_and_stream = context;
    CHECK_OK(xm_stream_set_current(block_and_stream[1]));
    CHECK_OK(xm_free(test_pool(), block_and_stream[0]));
}

static void free_on_its_thread(void *block, XStream *stream) {
    run_threads(1, free_and_exit, (void *[]){block, stream});
}

TEST_WITH(a_wrapped_stream_may_be_destroyed_though_its_last_event_has_failed, ON_SIM) {
    check_last_use_without_an_event(free_on_it);
    check_last_use_without_an_event(share_with_it);
    check_last_use_without_an_event(free_on_its_thread);
}

TEST(a_host_block_freed_on_a_stream_is_not_reused_under_its_upload) {
    XStream *stream = extra_stream();
    Queue queue = stream_queue(stream);
    void *on_device = xm_alloc_on(test_pool(), BYTES, stream);
    void *on_host = xm_alloc(pinned_pool(), BYTES);
    raw_fill(current_queue(XM_CPU), on_host, 7, BYTES);
    queue_slow_work_on(stream);
    raw_write(queue, on_device, on_host, BYTES);
    CHECK_OK(xm_free_on(pinned_pool(), on_host, stream));

    CHECK_MADE(xm_zeros(pinned_pool(), XM_U8, XM_SHAPE(BYTES)));
    CHECK_RAW(queue, on_device, bytes_of(7, BYTES), BYTES);
    CHECK_OK(xm_free_on(test_pool(), on_device, stream));
}

TEST_WITH(a_gpus_pool_takes_only_open_streams_of_that_gpu, ON_SIM) {
    XStream *foreign = xm_stream_default(peer_device());
    XStream *freed = xm_stream_new(test_device());
    CHECK_OK(xm_stream_free(freed));
    void *block = xm_alloc(test_pool(), 1);
    CHECK_NULL(xm_alloc_on(test_pool(), 1, foreign), XM_ERR_ARGUMENT, "xm_alloc_on");
    CHECK_FAILS(xm_free_on(test_pool(), block, foreign), XM_ERR_ARGUMENT, "xm_free_on");
    CHECK_NULL(xm_alloc_on(test_pool(), 1, freed), XM_ERR_ARGUMENT, "freed");
    CHECK_FAILS(xm_free_on(test_pool(), block, freed), XM_ERR_ARGUMENT, "freed");
    CHECK_OK(xm_free(test_pool(), block));
}

TEST_WITH(a_steady_loop_over_streams_neither_waits_for_the_device_nor_grows, ON_SIM) {
    Queue own = own_queue_new();
    XStream *streams[] = {xm_stream_wrap(test_device(), own.handle), extra_stream(), extra_stream()};
    XTensor *sum = xm_zeros(test_pool(), XM_I32, XM_SHAPE(50000));
    XTensor *one = xm_from_host(test_pool(), XM_I32, XM_SCALAR, &(int32_t){1});
    size_t syncs = sim_call_count(SIM_DEVICE_SYNC);
    for (size_t round = 0; round < 300; round++) {
        XStream *other = streams[(round + 1) % 3];
        CHECK_OK(xm_stream_set_current(streams[round % 3]));
        void *workspace = xm_alloc_on(test_pool(), 100000, other);
        XTensor *next = xm_add(sum, one);
        xm_release(sum);
        sum = next;
        CHECK_OK(xm_free_on(test_pool(), workspace, other));
    }
    CHECK_EQUAL(sim_call_count(SIM_DEVICE_SYNC), syncs);
    CHECK(xm_pool_stat(test_pool(), XM_PEAK_RESERVED_BYTES) <= 8 * MIB);
    CHECK_I32(xm_slice(sum, 0, -1, INT64_MAX, 1), 300);
    CHECK_OK(xm_stream_free(streams[0]));
    own_queue_destroy(own);
}

/* ---- capture ---- */

#define CHECK_REFUSED(call) CHECK_FAILS(call, XM_ERR_UNSUPPORTED, "captured")
#define CHECK_NOT_MADE(call) CHECK_NULL(call, XM_ERR_UNSUPPORTED, "captured")

TEST_WITH(no_work_is_queued_on_a_stream_that_is_being_captured, ON_SIM) {
    XStream *stream = extra_stream();
    CHECK_OK(xm_stream_set_current(stream));
    List up = samples_new(pinned_pool(), 2, BYTES, BYTES);
    List pageable = samples_new(host_pool(), 2, BYTES, BYTES);
    List down = samples_new(test_pool(), 3, BYTES, BYTES);
    xm_release(down.tensors[0]);
    Sample *sample = &down.samples[1];
    sample_rewrite_slowly(sample);
    Sample clone = sample_clone(sample);

    sim_set_capturing(stream_queue(stream), true);
    CHECK_REFUSED(xm_flush(up.tensors, up.count, test_pool()));
    CHECK_REFUSED(xm_flush(pageable.tensors, pageable.count, test_pool()));
    CHECK_REFUSED(xm_prefetch(up.tensors, up.count, test_pool()));
    CHECK_REFUSED(flush_one(sample->tensor, host_pool()));
    CHECK_REFUSED(xm_copy_many(&down.tensors[1], up.tensors, 2));
    CHECK_REFUSED(xm_mirror(&sample->tensor, 1, host_pool()));
    CHECK_REFUSED(xm_read(sample->tensor, test_buffer(BYTES), BYTES));
    CHECK_REFUSED(xm_write(clone.tensor, test_buffer(BYTES), BYTES));
    CHECK_REFUSED(xm_pool_compact(test_pool()));
    CHECK_REFUSED(xm_stream_sync(stream));
    CHECK_NOT_MADE(xm_pack(&down.tensors[1], 2));
    CHECK_NOT_MADE(xm_zeros(test_pool(), XM_U8, XM_SHAPE(BYTES)));
    CHECK_NOT_MADE(xm_add(sample->tensor, sample->tensor));
    CHECK_NOT_MADE(xm_lock(sample->tensor, XM_READ));
    xm_release(down.tensors[2]);
    sim_set_capturing(stream_queue(stream), false);

    CHECK_EQUAL(live_blocks(test_pool()), 1);
    CHECK_SAMPLE(*sample);
    CHECK_SAMPLE(clone);
    CHECK_LIST(pageable, host_pool());
    CHECK_OK(xm_flush(up.tensors, up.count, test_pool()));
    CHECK_LIST(up, test_pool());
}

TEST_WITH(no_event_is_recorded_on_a_stream_that_is_being_captured, ON_SIM) {
    XStream *captured = extra_stream();
    CHECK_OK(xm_stream_set_current(captured));
    Sample sample = sample_new(test_pool(), BYTES);
    sample_rewrite_slowly(&sample);
    CHECK_OK(xm_stream_set_current(extra_stream()));

    sim_set_capturing(stream_queue(captured), true);
    CHECK_REFUSED(xm_read(sample.tensor, test_buffer(BYTES), BYTES));
    CHECK_REFUSED(xm_sync(test_device()));
    sim_set_capturing(stream_queue(captured), false);
    CHECK_SAMPLE(sample);
}
