#include "test/support/window.h"

SUITE("tensor/clone", ON_ALL);

/* A write to part of a vector, which has to keep the rest. */
static void write_one_byte(const Sample *sample, int64_t at) {
    sample->values[at]++;
    XTensor *byte = xm_slice(sample->tensor, 0, at, at + 1, 1);
    CHECK_OK(xm_write(byte, &sample->values[at], 1));
    xm_release(byte);
}

TEST(a_clone_takes_no_memory_until_either_is_written) {
    for (size_t written = 0; written < 2; written++) {
        Sample original = sample_new(test_pool(), 4 * STEP);
        Sample clone = sample_clone(&original);
        CHECK_SAMPLE(clone);
        CHECK(xm_pool_of(clone.tensor) == test_pool());
        CHECK_EQUAL(live_bytes(test_pool()), 4 * STEP);

        write_one_byte(written ? &clone : &original, 700);
        CHECK_EQUAL(live_bytes(test_pool()), 8 * STEP);
        CHECK_SAMPLE(original);
        CHECK_SAMPLE(clone);
        xm_release(original.tensor);
        xm_release(clone.tensor);
    }
}

TEST(many_writes_copy_once) {
    Sample original = sample_new(test_pool(), 4 * STEP);
    Sample clone = sample_clone(&original);
    for (int64_t at = 0; at < 100; at++)
        write_one_byte(at % 2 ? &original : &clone, at);
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES), 8 * STEP);
    CHECK_SAMPLE(original);
    CHECK_SAMPLE(clone);
}

TEST(the_last_sharer_is_written_in_place) {
    Sample original = sample_new(test_pool(), STEP);
    Sample clone = sample_clone(&original);
    xm_release(original.tensor);
    write_one_byte(&clone, 3);
    CHECK_SAMPLE(clone);
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES), STEP);
}

TEST(clones_of_clones_part_one_at_a_time) {
    Sample chain[5];
    for (size_t i = 0; i < COUNT_OF(chain); i++)
        chain[i] = i == 0 ? sample_new(test_pool(), STEP) : sample_clone(&chain[i - 1]);
    for (size_t i = 0; i < COUNT_OF(chain); i++) {
        write_one_byte(&chain[(i * 2 + 1) % COUNT_OF(chain)], (int64_t)i);
        CHECK_EQUAL(live_blocks(test_pool()), min_size(i + 2, COUNT_OF(chain)));
        for (size_t j = 0; j < COUNT_OF(chain); j++)
            CHECK_SAMPLE(chain[j]);
    }
}

TEST(views_stay_with_their_own_side_of_a_split) {
    XTensor *original = counting_tensor(test_pool(), XM_SHAPE(4));
    XTensor *clone = xm_clone(original);
    XTensor *original_tail = xm_slice(original, 0, 2, 4, 1);
    XTensor *clone_tail = xm_slice(clone, 0, 2, 4, 1);

    CHECK_OK(xm_write(original, (int32_t[]){5, 6, 7, 8}, 4 * sizeof(int32_t)));
    CHECK_I32(original_tail, 7, 8);
    CHECK_I32(clone_tail, 2, 3);
}

TEST(the_clone_of_a_random_view_is_an_independent_value) {
    for (int round = 0; round < 100; round++) {
        test_context("round %d", round);
        XScope scope = xm_scope_begin();
        Sample sample = sample_of(test_pool(), XM_I16, any_shape(500));
        Window whole = window_whole(sample.tensor);
        Window view = window_random(&whole);
        Sample clone = {xm_clone(view.tensor), window_read(&view, sample.values), window_bytes(&view)};
        CHECK_SHAPE(clone.tensor, view.shape);
        CHECK_EQUAL(live_blocks(test_pool()), 1);

        sample_rewrite(round % 2 ? &sample : &clone);
        CHECK_SAMPLE(sample);
        CHECK_SAMPLE(clone);
        xm_scope_end(scope);
    }
}

TEST(the_clone_of_an_expanded_view_is_an_independent_value) {
    XTensor *row = counting_tensor(test_pool(), XM_SHAPE(2));
    XTensor *clone = xm_clone(xm_expand(row, XM_SHAPE(2, 2)));
    CHECK_OK(xm_write(row, (int32_t[]){5, 6}, 2 * sizeof(int32_t)));
    CHECK_I32(clone, 0, 1, 0, 1);
}

TEST(a_clone_has_the_values_of_work_that_is_still_queued) {
    Sample original = sample_new(test_pool(), 3000);
    sample_rewrite_slowly(&original);
    Sample clone = sample_clone(&original);
    if (test_backend() != ON_CPU)
        CHECK_OK(xm_stream_set_current(extra_stream()));
    write_one_byte(&clone, 1);
    CHECK_SAMPLE(clone);
    CHECK_SAMPLE(original);
}

TEST(a_write_that_finds_no_room_for_the_copy_changes_nothing) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 2 * MIB));
    Sample original = sample_new(pool, 1536 * KIB);
    Sample clone = sample_clone(&original);
    CHECK_FAILS(xm_write(clone.tensor, test_buffer(clone.bytes), clone.bytes), XM_ERR_NO_MEMORY, "xm_write",
                "1572864");
    CHECK_NULL(xm_lock(original.tensor, XM_WRITE), XM_ERR_NO_MEMORY, "xm_lock");
    CHECK_SAMPLE(original);
    CHECK_SAMPLE(clone);

    xm_release(original.tensor);
    sample_rewrite(&clone);
    CHECK_SAMPLE(clone);
}
