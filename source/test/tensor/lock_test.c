#include <string.h>

#include "device/stream.h"
#include "test/support/sample.h"

SUITE("tensor/lock", ON_ALL);

/* The caller's own code: a kernel on the current stream of a GPU, and plain stores on the host. */
static void zero_behind_slow_work(void *address, size_t bytes) {
    CHECK_MADE(address);
    Queue queue = stream_queue(stream_current(device_find(test_device())));
    queue_slow_work();
    CHECK_OK(queue.device->backend->fill(queue, address, 0, bytes));
}

TEST(a_lock_gives_the_address_of_the_first_element_in_view) {
    XTensor *matrix = counting_tensor(test_pool(), XM_SHAPE(3, 2));
    XTensor *row = xm_slice(matrix, 0, 1, 2, 1);
    CHECK_EQUAL(address_of(matrix) % STEP, 0);
    CHECK_EQUAL(address_of(row) - address_of(matrix), 2 * sizeof(int32_t));

    zero_behind_slow_work(xm_lock(row, XM_READ_WRITE), 2 * sizeof(int32_t));
    CHECK_OK(xm_unlock(row));
    CHECK_I32(matrix, 0, 1, 0, 0, 4, 5);
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES), STEP);
}

TEST(locks_nest_and_belong_to_one_handle) {
    XTensor *tensor = counting_tensor(test_pool(), XM_SHAPE(4));
    XTensor *view = xm_reshape(tensor, XM_SHAPE(2, 2));
    void *address = xm_lock(tensor, XM_READ);
    CHECK(address && xm_lock(tensor, XM_WRITE) == address);
    CHECK_FAILS(xm_unlock(view), XM_ERR_ARGUMENT, "xm_unlock");

    CHECK_OK(xm_unlock(tensor));
    CHECK_FAILS(flush_one(view, peer_pool()), XM_ERR_IN_USE, "locked");
    CHECK_OK(xm_unlock(tensor));
    CHECK_FAILS(xm_unlock(tensor), XM_ERR_ARGUMENT, "xm_unlock");
    CHECK_OK(flush_one(view, peer_pool()));
}

TEST(other_layouts_and_unknown_accesses_are_refused) {
    XTensor *matrix = counting_tensor(test_pool(), XM_SHAPE(2, 3));
    CHECK_NULL(xm_lock(xm_transpose(matrix, 0, 1), XM_READ), XM_ERR_UNSUPPORTED, "xm_lock");
    CHECK_NULL(xm_lock(xm_slice(matrix, 1, 0, 2, 1), XM_READ), XM_ERR_UNSUPPORTED, "xm_lock");
    CHECK_NULL(xm_lock(xm_expand(matrix, XM_SHAPE(2, 2, 3)), XM_READ), XM_ERR_UNSUPPORTED, "xm_lock");
    CHECK_NULL(xm_lock(xm_to_sparse(matrix), XM_READ), XM_ERR_UNSUPPORTED, "xm_lock", "sparse");
    CHECK_NULL(xm_lock(matrix, 0), XM_ERR_ARGUMENT, "xm_lock");
    CHECK_NULL(xm_lock(matrix, 12), XM_ERR_ARGUMENT, "12");
    CHECK_OK(flush_one(matrix, peer_pool()));
}

TEST(a_tensor_without_elements_can_be_locked) {
    XTensor *hollow = xm_empty(test_pool(), XM_F32, XM_SHAPE(5, 0));
    CHECK_MADE(xm_lock(hollow, XM_READ_WRITE));
    CHECK_OK(xm_unlock(hollow));
}

TEST(memory_outlives_a_release_until_the_last_unlock) {
    XScope scope = xm_scope_begin();
    XTensor *released = xm_empty(test_pool(), XM_U8, XM_SHAPE(STEP));
    XTensor *scoped = xm_empty(test_pool(), XM_U8, XM_SHAPE(STEP));
    CHECK(xm_lock(released, XM_READ) && xm_lock(released, XM_READ) && xm_lock(scoped, XM_WRITE));
    xm_release(released);
    xm_scope_end(scope);
    CHECK_EQUAL(live_bytes(test_pool()), 2 * STEP);

    CHECK_OK(xm_unlock(scoped));
    CHECK_OK(xm_unlock(released));
    CHECK_EQUAL(live_bytes(test_pool()), STEP);
    CHECK_OK(xm_unlock(released));
    CHECK_EQUAL(live_bytes(test_pool()), 0);
}

TEST(locking_for_writing_unshares_a_clone) {
    XTensor *original = counting_tensor(test_pool(), XM_SHAPE(4));
    XTensor *clone = xm_clone(original);
    zero_behind_slow_work(xm_lock(clone, XM_READ_WRITE), 2 * sizeof(int32_t));
    CHECK_OK(xm_unlock(clone));
    CHECK_I32(clone, 0, 0, 2, 3);
    CHECK_I32(original, 0, 1, 2, 3);
}

TEST(cloning_locked_data_copies_it_at_once) {
    XTensor *original = counting_tensor(test_pool(), XM_SHAPE(4));
    void *address = xm_lock(original, XM_WRITE);
    XTensor *clone = xm_clone(original);
    CHECK_EQUAL(live_blocks(test_pool()), 2);
    zero_behind_slow_work(address, 4 * sizeof(int32_t));
    CHECK_OK(xm_unlock(original));
    CHECK_I32(original, 0, 0, 0, 0);
    CHECK_I32(clone, 0, 1, 2, 3);
}

TEST(locked_data_stays_put_when_it_parts_from_a_clone) {
    const int32_t values[] = {5, 6};
    for (int written = 0; written < 2; written++) {
        XTensor *locked = counting_tensor(test_pool(), XM_SHAPE(2));
        XTensor *clone = xm_clone(locked);
        void *address = xm_lock(locked, XM_READ);
        CHECK_OK(xm_write(written ? locked : clone, values, sizeof values));
        CHECK_EQUAL(address_of(locked), (uintptr_t)address);
        CHECK_I32(written ? locked : clone, 5, 6);
        CHECK_I32(written ? clone : locked, 0, 1);
        CHECK_OK(xm_unlock(locked));
    }
}

TEST(on_the_host_a_lock_waits_for_pending_work) {
    Sample sample = sample_new(test_pool(), 5000);
    sample_rewrite_slowly(&sample);
    CHECK_OK(flush_one(sample.tensor, pinned_pool()));
    CHECK_BYTES(xm_lock(sample.tensor, XM_READ), sample.values, sample.bytes);
    CHECK_OK(xm_unlock(sample.tensor));
}

TEST(a_copy_is_done_with_locked_host_memory_when_it_returns) {
    Sample host = sample_new(pinned_pool(), 5000);
    Sample device = sample_new(test_pool(), 5000);
    void *address = xm_lock(host.tensor, XM_READ_WRITE);
    queue_slow_work();
    CHECK_OK(copy_one(host.tensor, device.tensor));
    CHECK_BYTES(address, device.values, device.bytes);

    memcpy(address, host.values, host.bytes);
    queue_slow_work();
    CHECK_OK(copy_one(device.tensor, host.tensor));
    memset(address, 0, host.bytes);
    CHECK_OK(xm_unlock(host.tensor));
    CHECK_HOLDS(device.tensor, host.values, host.bytes);
}

TEST_WITH(a_clone_that_has_moved_aside_for_locked_data_is_ready_on_any_stream, ON_DEVICES) {
    Sample sample = sample_new(test_pool(), 5000);
    XTensor *clone = xm_clone(sample.tensor);
    CHECK_MADE(xm_lock(sample.tensor, XM_READ));
    queue_slow_work();
    CHECK_OK(xm_write(sample.tensor, test_buffer(sample.bytes), sample.bytes));
    CHECK_OK(xm_unlock(sample.tensor));

    CHECK_OK(xm_stream_set_current(extra_stream()));
    CHECK_HOLDS(clone, sample.values, sample.bytes);
}

TEST_WITH(on_a_gpu_lock_and_unlock_are_ordered_on_the_current_stream, ON_DEVICES) {
    Sample sample = sample_new(test_pool(), 5000);
    sample_rewrite_slowly(&sample);

    CHECK_OK(xm_stream_set_current(extra_stream()));
    zero_behind_slow_work(xm_lock(sample.tensor, XM_READ_WRITE), 100);
    CHECK_OK(xm_unlock(sample.tensor));
    memset(sample.values, 0, 100);

    CHECK_OK(xm_stream_set_current(extra_stream()));
    CHECK_SAMPLE(sample);
}

TEST_WITH(a_raw_block_is_not_reused_under_work_on_the_stream_that_freed_it, ON_DEVICES) {
    void *block = xm_alloc(test_pool(), 5000);
    zero_behind_slow_work(block, 5000);
    CHECK_OK(xm_free(test_pool(), block));

    CHECK_OK(xm_stream_set_current(extra_stream()));
    Sample next = sample_new(test_pool(), 5000);
    CHECK_SAMPLE(next);
    CHECK_OK(xm_sync(test_device()));
    CHECK_SAMPLE(next);
}
