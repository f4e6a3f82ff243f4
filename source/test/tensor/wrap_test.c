/* Tensors over the caller's own memory. Here that is mostly a raw block of some pool. */
#include <string.h>

#include "test/support/by_hand.h"
#include "test/support/sample.h"

SUITE("tensor/wrap", ON_ALL);

enum { COUNT = 12, BYTES = COUNT * 4 };

static const int32_t counting[COUNT] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};

typedef struct {
    XMem *pool;
    int32_t *data;
    int deletions;
    int32_t last_values[COUNT]; /* as the deleter found them */
} Memory;

static Memory *memory_new(XMem *pool) {
    Memory *memory = test_buffer(sizeof *memory);
    *memory = (Memory){pool, xm_alloc(pool, BYTES)};
    raw_write(current_queue(xm_pool_dev_id(pool)), memory->data, counting, BYTES);
    return memory;
}

/* Looks at the memory and spoils it, on a stream that waits for nothing. */
static void delete_memory(void *payload) {
    Memory *memory = payload;
    bool on_host = xm_pool_dev_id(memory->pool) == XM_CPU;
    Queue queue = on_host ? current_queue(XM_CPU) : own_queue_new();
    raw_read(queue, memory->data, memory->last_values, BYTES);
    raw_fill(queue, memory->data, 0xee, BYTES);
    if (!on_host) {
        CHECK_OK(queue.device->backend->stream_sync(queue));
        own_queue_destroy(queue);
    }
    CHECK_OK(xm_free(memory->pool, memory->data));
    memory->deletions++;
}

static XTensor *wrap(Memory *memory, XShape shape, const int64_t *strides) {
    XTensor *tensor =
        xm_wrap(xm_pool_dev_id(memory->pool), XM_I32, shape, strides, memory->data, delete_memory, memory);
    CHECK_MADE(tensor);
    return tensor;
}

TEST(a_wrapped_tensor_is_the_callers_memory_and_counts_in_no_pool) {
    XMem *standard = xm_pool(test_device());
    size_t live = live_bytes(standard);
    Memory *memory = memory_new(test_pool());
    XTensor *tensor = wrap(memory, XM_SHAPE(3, 4), NULL);
    CHECK(xm_pool_of(tensor) == standard);
    CHECK_EQUAL(xm_dev_id(tensor), test_device());
    CHECK_EQUAL(live_bytes(standard), live);
    CHECK_HOLDS(tensor, counting, BYTES);

    CHECK_OK(xm_pool_compact(standard));
    CHECK(address_of(tensor) == (uintptr_t)memory->data);
    CHECK_OK(xm_write(xm_slice(tensor, 1, 1, 2, 1), (int32_t[]){-1, -5, -9}, 3 * sizeof(int32_t)));
    CHECK_RAW(current_queue(test_device()), memory->data,
              ((int32_t[]){0, -1, 2, 3, 4, -5, 6, 7, 8, -9, 10, 11}), BYTES);
}

TEST(strides_may_transpose_skip_and_repeat) {
    CHECK_I32(wrap(memory_new(test_pool()), XM_SHAPE(3, 2), (int64_t[]){1, 3}), 0, 3, 1, 4, 2, 5);
    CHECK_I32(wrap(memory_new(test_pool()), XM_SHAPE(2, 2), (int64_t[]){9, 2}), 0, 2, 9, 11);
    XTensor *repeating = wrap(memory_new(test_pool()), XM_SHAPE(2, 3), (int64_t[]){0, 1});
    CHECK_I32(repeating, 0, 1, 2, 0, 1, 2);
    CHECK_FAILS(xm_write(repeating, counting, 6 * sizeof(int32_t)), XM_ERR_ARGUMENT, "xm_write");

    XTensor *sliding = wrap(memory_new(test_pool()), XM_SHAPE(2, 3), (int64_t[]){1, 1});
    CHECK_I32(sliding, 0, 1, 2, 1, 2, 3);
    CHECK_FAILS(xm_write(sliding, counting, 6 * sizeof(int32_t)), XM_ERR_ARGUMENT, "xm_write");
}

TEST(clones_and_results_lie_in_the_default_pool_at_once) {
    XMem *standard = xm_pool(test_device());
    size_t blocks = live_blocks(standard);
    Memory *memory = memory_new(test_pool());
    XTensor *tensor = wrap(memory, XM_SHAPE(4), NULL);
    XTensor *clone = xm_clone(tensor);
    XTensor *sum = xm_add(tensor, tensor);
    CHECK_EQUAL(live_blocks(standard), blocks + 2);
    raw_fill(current_queue(test_device()), memory->data, 0, BYTES);
    CHECK_I32(tensor, 0, 0, 0, 0);
    CHECK_I32(clone, 0, 1, 2, 3);
    CHECK_I32(sum, 0, 2, 4, 6);
}

TEST(the_deleter_runs_once_when_the_last_view_and_the_last_lock_have_gone) {
    Memory *memory = memory_new(test_pool());
    XTensor *tensor = wrap(memory, XM_SHAPE(COUNT), NULL);
    XTensor *view = xm_slice(tensor, 0, 2, 4, 1);
    CHECK_MADE(xm_clone(tensor));
    xm_release(tensor);
    CHECK_I32(view, 2, 3);
    CHECK_MADE(xm_lock(view, XM_READ));
    xm_release(view);
    CHECK_EQUAL(memory->deletions, 0);
    CHECK_OK(xm_unlock(view));
    CHECK_EQUAL(memory->deletions, 1);
}

TEST(the_deleter_runs_after_pending_writes_and_reads_on_any_stream) {
    Memory *memory = memory_new(test_pool());
    Sample sample = {wrap(memory, XM_SHAPE(COUNT), NULL), test_buffer(BYTES), BYTES};
    XTensor *copy = xm_empty(test_pool(), XM_I32, XM_SHAPE(COUNT));
    sample_rewrite_slowly(&sample);
    if (test_backend() != ON_CPU)
        CHECK_OK(xm_stream_set_current(extra_stream()));
    queue_slow_work();
    CHECK_OK(copy_one(copy, sample.tensor));
    xm_release(sample.tensor);
    CHECK_EQUAL(memory->deletions, 1);
    CHECK_BYTES(memory->last_values, sample.values, BYTES);
    CHECK_HOLDS(copy, sample.values, BYTES);
}

TEST_WITH(on_a_gpu_the_values_are_taken_to_be_ready_on_the_current_stream, ON_DEVICES) {
    Memory *memory = memory_new(test_pool());
    queue_slow_work();
    raw_fill(current_queue(test_device()), memory->data, 7, BYTES);
    XTensor *tensor = wrap(memory, XM_SHAPE(COUNT), NULL);
    CHECK_OK(xm_stream_set_current(extra_stream()));
    CHECK_HOLDS(tensor, bytes_of(7, BYTES), BYTES);
}

static void check_flush(XMem *from, XMem *to) {
    for (int prefetch = 0; prefetch < 2; prefetch++) {
        Memory *memory = memory_new(from);
        XTensor *tensor = wrap(memory, XM_SHAPE(2, 2), (int64_t[]){2, 9});
        XTensor *row = xm_slice(tensor, 0, 1, 2, 1);
        queue_slow_work();
        CHECK_OK((prefetch ? xm_prefetch : xm_flush)(&tensor, 1, to));
        CHECK_EQUAL(memory->deletions, 1);
        CHECK(xm_pool_of(row) == to);
        CHECK_I32(tensor, 0, 9, 2, 11);
        CHECK_I32(row, 2, 11);
        xm_release(tensor);
        xm_release(row);
        CHECK_EQUAL(memory->deletions, 1);
    }
}

TEST(a_flush_takes_the_values_into_any_pool_and_lets_the_memory_go) {
    for (size_t place = 0; place < PLACES; place++) {
        test_context("to %s", place_name(place));
        check_flush(test_pool(), pool_at(place));
        check_flush(host_pool(), pool_at(place));
    }
    test_context("to the default pool, in which it seemed to lie");
    check_flush(test_pool(), xm_pool(test_device()));
}

TEST(a_flush_that_fails_leaves_the_memory_with_the_tensor) {
    XMem *full = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 64 * KIB));
    CHECK_MADE(xm_empty(full, XM_U8, XM_SHAPE(64 * KIB)));
    Memory *memory = memory_new(test_pool());
    XTensor *tensor = wrap(memory, XM_SHAPE(COUNT), NULL);
    CHECK_FAILS(flush_one(tensor, full), XM_ERR_NO_MEMORY);
    CHECK_EQUAL(memory->deletions, 0);
    CHECK_HOLDS(tensor, counting, BYTES);
}

TEST(host_memory_of_an_exact_size_and_without_a_deleter_is_left_to_the_caller) {
    uint8_t *odd = (uint8_t *)memcpy(test_buffer(4), "xabc", 4) + 1;
    XTensor *tensor = xm_wrap(XM_CPU, XM_U8, XM_SHAPE(3), NULL, odd, NULL, NULL);
    CHECK_OK(flush_one(tensor, test_pool()));
    CHECK_BYTES(odd, "abc", 3);
    memset(odd, 0, 3);
    CHECK_HOLDS(tensor, "abc", 3);
}

TEST(the_callers_memory_takes_no_mirror) {
    XTensor *tensor = wrap(memory_new(test_pool()), XM_SHAPE(COUNT), NULL);
    CHECK_FAILS(xm_mirror(&tensor, 1, host_pool()), XM_ERR_UNSUPPORTED, "xm_mirror", "caller's own memory");
}

static void count_deletion(void *deletions) {
    ++*(int *)deletions;
}

TEST(a_tensor_without_elements_needs_no_memory) {
    int deletions = 0;
    XTensor *tensor = xm_wrap(test_device(), XM_F32, XM_SHAPE(5, 0), NULL, NULL, count_deletion, &deletions);
    CHECK_SHAPE(tensor, XM_SHAPE(5, 0));
    xm_release(tensor);
    CHECK_EQUAL(deletions, 1);
}

TEST(bad_input_is_refused_and_nothing_is_deleted) {
    int deletions = 0;
    char *data = test_buffer(BYTES);
#define WRAP(dev_id, dtype, shape, strides, data) \
    xm_wrap(dev_id, dtype, shape, strides, data, count_deletion, &deletions)
    CHECK_NULL(WRAP(99, XM_I32, XM_SHAPE(2), NULL, data), XM_ERR_DEVICE, "xm_wrap", "99");
    CHECK_NULL(WRAP(XM_CPU, 77, XM_SHAPE(2), NULL, data), XM_ERR_ARGUMENT, "xm_wrap", "77");
    CHECK_NULL(WRAP(XM_CPU, XM_I32, XM_SHAPE(-2), NULL, data), XM_ERR_SHAPE, "xm_wrap");
    CHECK_NULL(WRAP(XM_CPU, XM_I32, XM_SHAPE(2), NULL, NULL), XM_ERR_ARGUMENT, "xm_wrap", "NULL");
    CHECK_NULL(WRAP(XM_CPU, XM_I32, XM_SHAPE(2), NULL, data + 1), XM_ERR_ARGUMENT, "xm_wrap", "align");
    CHECK_NULL(WRAP(XM_CPU, XM_I32, XM_SHAPE(2), (int64_t[]){-1}, data), XM_ERR_UNSUPPORTED, "xm_wrap", "-1");
    CHECK_NULL(WRAP(XM_CPU, XM_I32, XM_SHAPE(3), (int64_t[]){INT64_MAX / 2}, data), XM_ERR_SHAPE, "xm_wrap");
#undef WRAP
    CHECK_EQUAL(deletions, 0);
}
