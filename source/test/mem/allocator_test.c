/* The user's own allocator, as a pool's source and in place of its placement; and default pools. */
#include <string.h>

#include "test/support/recorder.h"
#include "test/support/sample.h"

SUITE("mem/allocator", ON_ALL);

typedef enum { SOURCE, PLACEMENT } Form;

static XMemOptions options_for(Form form, const XAllocator *allocator) {
    return *XM_POOL_OPTIONS(.source = form == SOURCE ? allocator : NULL,
                            .placement = form == PLACEMENT ? allocator : NULL);
}

static XMem *pool_over(Form form, const Recorder *recorder) {
    XMemOptions options = options_for(form, &recorder->allocator);
    return extra_pool(xm_pool_dev_id(recorder->beneath), &options);
}

/* The stream of the thread's later requests. */
static XStream *switch_stream(void) {
    if (test_backend() == ON_CPU)
        return NULL;
    XStream *stream = extra_stream();
    CHECK_OK(xm_stream_set_current(stream));
    return stream;
}

/* A test whose body runs for each form, with a new recorder on the device under test. */
#define TEST_BOTH_FORMS(name)                             \
    static void name##_as(Form form, Recorder *recorder); \
    TEST(name) {                                          \
        test_context("a source");                         \
        name##_as(SOURCE, recorder_new(test_pool()));     \
        test_context("a placement");                      \
        name##_as(PLACEMENT, recorder_new(test_pool()));  \
    }                                                     \
    static void name##_as(Form form, Recorder *recorder)

TEST_BOTH_FORMS(an_allocator_starts_with_its_pool_and_shuts_down_with_all_its_memory_back) {
    XAllocator copy = recorder->allocator;
    XMemOptions options = options_for(form, &copy);
    XMem *pool = xm_pool_new(test_device(), &options);
    copy = (XAllocator){0};
    CHECK_EQUAL(recorder->starts, 1);
    CHECK_EQUAL(recorder->dev_id, test_device());

    Sample sample = sample_new(pool, 5000);
    CHECK_FAILS(xm_pool_free(pool), XM_ERR_IN_USE);
    CHECK_SAMPLE(sample);
    sample_rewrite_slowly(&sample);
    xm_release(sample.tensor);
    CHECK_EQUAL(recorder->shutdowns, 0);
    CHECK_OK(xm_pool_free(pool));
    CHECK_EQUAL(recorder->shutdowns, 1);
    CHECK_EQUAL(recorder->frees, 1);
}

TEST_BOTH_FORMS(an_allocator_that_cannot_start_makes_no_pool) {
    recorder->start_status = XM_ERR_FILE;
    XMemOptions options = options_for(form, &recorder->allocator);
    CHECK_NULL(xm_pool_new(test_device(), &options), XM_ERR_FILE, "xm_pool_new");
    CHECK_EQUAL(recorder->requests + recorder->shutdowns, 0);
}

TEST_BOTH_FORMS(allocate_and_free_are_all_that_an_allocator_needs) {
    XAllocator least = *XM_ALLOCATOR(.payload = recorder, .allocate = recorder->allocator.allocate);
    XMemOptions options = options_for(form, &least);
    CHECK_NULL(xm_pool_new(test_device(), &options), XM_ERR_ARGUMENT, "xm_pool_new", "free");

    least.free = recorder->allocator.free;
    recorder->starts = 1;
    XMem *pool = extra_pool(test_device(), &options);
    Sample sample = sample_new(pool, 5000);
    CHECK(address_of(sample.tensor) != 0);
    CHECK_BETWEEN(reserved_bytes(pool), 5000, recorder->last_request.bytes);
    CHECK_NEAR(xm_pool_pressure(pool), 0, 1e-3);
    CHECK_OK(xm_pool_trim(pool));
    CHECK_SAMPLE(sample);
}

TEST_BOTH_FORMS(a_trim_reaches_the_allocator_and_leaves_it_nothing_that_is_idle) {
    XMem *pool = pool_over(form, recorder);
    Sample sample = sample_new(pool, 5000);
    sample_rewrite_slowly(&sample);
    xm_release(sample.tensor);
    CHECK_OK(xm_pool_trim(pool));
    CHECK_EQUAL(recorder->trims, 1);
    CHECK_EQUAL(recorder->grant_count, 0);
    CHECK_EQUAL(reserved_bytes(pool), 0);
}

TEST_BOTH_FORMS(an_allocator_that_has_no_memory_is_trimmed_before_the_request_fails) {
    XMem *pool = pool_over(form, recorder);
    recorder->requests_left = 0;
    CHECK_NULL(xm_alloc(pool, 5000), XM_ERR_NO_MEMORY, "xm_alloc", "5000");
    CHECK(recorder->trims > 0);
    CHECK_EQUAL(live_blocks(pool) + reserved_bytes(pool), 0);

    recorder->trim_helps = true;
    Sample sample = sample_new(pool, 5000);
    CHECK_SAMPLE(sample);
}

TEST_BOTH_FORMS(memory_aligned_to_16_bytes_will_do) {
    recorder->skew = 16;
    XMem *pool = pool_over(form, recorder);
    List list = samples_new(host_pool(), 5, 1, 3000);
    CHECK_OK(xm_flush(list.tensors, list.count, pool));
    Sample large = sample_new(pool, 4 * MIB);
    CHECK_LIST(list, pool);
    CHECK_SAMPLE(large);
    CHECK_EQUAL(address_of(large.tensor) % (form == SOURCE ? STEP : 16), 0);
}

TEST(a_placement_that_aligns_to_less_gets_its_block_back) {
    Recorder *recorder = recorder_new(test_pool());
    recorder->skew = 8;
    XMem *pool = pool_over(PLACEMENT, recorder);
    CHECK_NULL(xm_zeros(pool, XM_C128, XM_SHAPE(10)), XM_ERR_ARGUMENT, "xm_zeros", "16");
    CHECK_EQUAL(recorder->grant_count, 0);
    CHECK_EQUAL(live_blocks(pool) + reserved_bytes(pool), 0);
}

TEST_BOTH_FORMS(a_limit_holds_over_an_allocator) {
    XMemOptions options = options_for(form, &recorder->allocator);
    options.limit = MIB;
    XMem *pool = extra_pool(test_device(), &options);
    Sample sample = sample_new(pool, 600 * KIB);
    CHECK_NULL(xm_alloc(pool, 600 * KIB), XM_ERR_NO_MEMORY, "614400", "1048576");
    CHECK_BETWEEN(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES), 600 * KIB, MIB);
    CHECK_SAMPLE(sample);
}

TEST_BOTH_FORMS(memory_goes_back_behind_the_work_of_every_stream_that_used_it) {
    XMem *pool = pool_over(form, recorder);
    Sample source = sample_new(pool, 5000);
    XTensor *copies[2];
    for (size_t i = 0; i < COUNT_OF(copies); i++) {
        switch_stream();
        copies[i] = xm_empty(test_pool(), XM_U8, XM_SHAPE(5000));
        queue_slow_work();
        CHECK_OK(copy_one(copies[i], source.tensor));
    }
    switch_stream();
    xm_release(source.tensor);
    Sample successors[] = {sample_new(pool, 5000), sample_new(test_pool(), 5000)};
    CHECK_SAMPLE(successors[0]);
    CHECK_SAMPLE(successors[1]);
    CHECK_HOLDS(copies[0], source.values, source.bytes);
    CHECK_HOLDS(copies[1], source.values, source.bytes);
}

TEST_BOTH_FORMS(a_report_has_the_allocators_own_lines) {
    XMem *pool = pool_over(form, recorder);
    CHECK_MADE(xm_empty(pool, XM_U8, XM_SHAPE(1)));
    char *text = test_buffer(4 * KIB);
    FILE *file = fmemopen(text, 4 * KIB - 1, "w");
    XStatus status = xm_pool_report(pool, file);
    fclose(file);
    CHECK_OK(status);
    CHECK_MADE(strstr(text, "the recorder has given 1 blocks\n"));
}

TEST(a_pool_takes_one_allocator_with_a_size) {
    XAllocator *allocator = &recorder_new(test_pool())->allocator;
    CHECK_NULL(xm_pool_new(test_device(), XM_POOL_OPTIONS(.source = allocator, .placement = allocator)),
               XM_ERR_ARGUMENT, "source", "placement");
    allocator->struct_size = 0;
    CHECK_NULL(xm_pool_new(test_device(), XM_POOL_OPTIONS(.source = allocator)), XM_ERR_ARGUMENT,
               "struct_size");
}

/* ---- a source ---- */

TEST(a_pool_divides_and_caches_the_segments_of_its_source) {
    Recorder *recorder = recorder_new(test_pool());
    XMem *pool = pool_over(SOURCE, recorder);
    for (int round = 0; round < 3; round++) {
        List list = samples_new(pool, 100, 1, 5000);
        CHECK_LIST(list, pool);
        CHECK_EQUAL(live_bytes(pool), list.whole_steps);
        samples_release(&list);
    }
    CHECK_EQUAL(recorder->requests, 1);
    CHECK_EQUAL(recorder->frees, 0);
    CHECK_EQUAL(recorder->last_request.element_bytes, 1);
    CHECK_EQUAL(reserved_bytes(pool), recorder->last_request.bytes);
}

/* ---- a placement ---- */

static void check_request(const Recorder *recorder, size_t bytes, size_t element_bytes,
                          const XStream *stream) {
    CHECK_EQUAL(recorder->last_request.bytes, bytes);
    CHECK_EQUAL(recorder->last_request.element_bytes, element_bytes);
    CHECK_EQUAL(recorder->last_request.alignment, STEP);
    CHECK(recorder->last_request.stream == stream);
}

TEST(a_placement_sees_the_exact_bytes_element_size_and_stream_of_each_request) {
    Recorder *recorder = recorder_new(test_pool());
    XMem *pool = pool_over(PLACEMENT, recorder);
    XStream *stream = switch_stream();
    for (size_t i = 0; i < SAMPLE_DTYPES; i++) {
        size_t element_bytes = xm_dtype_size(sample_dtypes[i]);
        Sample sample = sample_of(pool, sample_dtypes[i], XM_SHAPE(3, 7));
        check_request(recorder, 21 * element_bytes, element_bytes, stream);
        Sample clone = sample_clone(&sample);
        CHECK_EQUAL(recorder->requests, 2 * i + 1);
        sample_rewrite(&clone);
        check_request(recorder, 21 * element_bytes, element_bytes, stream);

        xm_release(sample.tensor);
        xm_release(clone.tensor);
        CHECK_EQUAL(recorder->frees, 2 * i + 2);
    }
    void *block = xm_alloc(pool, 1001);
    check_request(recorder, 1001, 1, stream);
    CHECK(block == recorder->grants[0].block);
    CHECK_OK(xm_free(pool, block));
    CHECK(recorder->last_free_stream == stream);
    CHECK_FAILS(xm_free(pool, block), XM_ERR_ARGUMENT);
    CHECK_OK(xm_free(pool, xm_alloc(pool, 0)));
}

TEST_WITH(a_placement_sees_the_stream_that_a_raw_block_names, ON_DEVICES) {
    Recorder *recorder = recorder_new(test_pool());
    XMem *pool = pool_over(PLACEMENT, recorder);
    XStream *first = extra_stream();
    XStream *last = extra_stream();
    void *block = xm_alloc_on(pool, 100, first);
    check_request(recorder, 100, 1, first);
    CHECK_OK(xm_free_on(pool, block, last));
    CHECK(recorder->last_free_stream == last);
}

TEST(a_packed_block_is_one_request_and_goes_with_its_last_member) {
    Recorder *recorder = recorder_new(test_pool());
    XMem *pool = pool_over(PLACEMENT, recorder);
    List list = samples_new(host_pool(), 7, 1, 3000);
    CHECK_OK(xm_flush(list.tensors, list.count, pool));
    CHECK_EQUAL(recorder->requests, 1);
    CHECK_EQUAL(recorder->last_request.element_bytes, 1);
    CHECK_PACKED(list, STEP);
    CHECK_LIST(list, pool);
    for (size_t i = 0; i < list.count; i++) {
        CHECK_EQUAL(live_blocks(pool), list.count - i);
        CHECK_EQUAL(recorder->frees, 0);
        xm_release(list.tensors[(i + 1) * 3 % list.count]);
    }
    CHECK_EQUAL(recorder->frees, 1);
}

TEST(a_flush_out_of_a_placement_frees_each_of_its_closely_packed_blocks) {
    Recorder *recorder = recorder_new(extra_pool(test_device(), XM_POOL_OPTIONS(.step = 16)));
    XMem *pool = pool_over(PLACEMENT, recorder);
    List list = samples_new(pool, 50, 1, 600);
    samples_rewrite(&list);
    CHECK_OK(xm_flush(list.tensors, list.count, pinned_pool()));
    CHECK_LIST(list, pinned_pool());
    CHECK_OK(xm_pool_trim(pool));
    CHECK_EQUAL(recorder->grant_count, 0);
}

TEST(a_placement_hears_of_each_lock_and_unlock) {
    Recorder *recorder = recorder_new(test_pool());
    XTensor *tensor = xm_zeros(pool_over(PLACEMENT, recorder), XM_F32, XM_SHAPE(100));
    XTensor *tail = xm_slice(tensor, 0, 50, 100, 1);
    CHECK_MADE(xm_lock(tensor, XM_READ));
    CHECK_MADE(xm_lock(tail, XM_WRITE));
    CHECK_EQUAL(recorder->grants[0].locks, 2);
    CHECK_OK(xm_unlock(tensor));
    CHECK_FAILS(xm_unlock(tensor), XM_ERR_ARGUMENT);
    CHECK_EQUAL(recorder->grants[0].locks, 1);

    xm_release(tensor);
    xm_release(tail);
    CHECK_EQUAL(recorder->frees, 0);
    CHECK_OK(xm_unlock(tail));
    CHECK_EQUAL(recorder->frees, 1);
}

TEST(a_placement_says_what_its_blocks_take_and_how_pressed_it_is) {
    Recorder *recorder = recorder_new(test_pool());
    XMem *pool = pool_over(PLACEMENT, recorder);
    XTensor *small = xm_empty(pool, XM_U8, XM_SHAPE(1));
    CHECK_MADE(xm_empty(pool, XM_U8, XM_SHAPE(RECORDER_BLOCK_UNIT + 1)));
    CHECK_EQUAL(live_bytes(pool), RECORDER_BLOCK_UNIT + 2 * STEP);
    CHECK_EQUAL(reserved_bytes(pool), 3 * RECORDER_BLOCK_UNIT);
    xm_release(small);
    CHECK_EQUAL(reserved_bytes(pool), 2 * RECORDER_BLOCK_UNIT);

    recorder->pressure = 0.625;
    CHECK_NEAR(xm_pool_pressure(pool), 0.625, 0);
}

/* ---- default pools ---- */

TEST(any_pool_can_be_made_the_default_and_unmade) {
    XMem *own = xm_pool(test_device());
    Sample earlier = sample_new(own, 100);
    Recorder *recorder = recorder_new(test_pool());
    XMem *pool = pool_over(PLACEMENT, recorder);
    CHECK_OK(xm_pool_set_default(pool));
    XStatus freed = xm_pool_free(pool);
    Sample later = sample_new(xm_pool(test_device()), 100);
    CHECK_OK(xm_pool_reset_default(test_device()));

    CHECK_EQUAL(freed, XM_ERR_IN_USE);
    CHECK_EQUAL(recorder->requests, 1);
    CHECK(xm_pool(test_device()) == own);
    CHECK(xm_pool_of(earlier.tensor) == own && xm_pool_of(later.tensor) == pool);
    CHECK_SAMPLE(earlier);
    CHECK_SAMPLE(later);
}

TEST(a_default_gives_way_to_the_next_and_is_one_devices_alone) {
    XMem *host = xm_pool(XM_CPU);
    XMem *first = xm_pool_new(test_device(), NULL);
    CHECK_OK(xm_pool_set_default(first));
    CHECK_OK(xm_pool_set_default(test_pool()));
    CHECK_OK(xm_pool_free(first));
    CHECK(xm_pool(XM_CPU) == (test_device() == XM_CPU ? test_pool() : host));
    CHECK_OK(xm_pool_reset_default(test_device()));
    CHECK_OK(xm_pool_reset_default(test_device()));
    CHECK_FAILS(xm_pool_reset_default(99), XM_ERR_DEVICE, "xm_pool_reset_default", "99");
}
