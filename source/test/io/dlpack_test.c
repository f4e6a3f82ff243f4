#include <string.h>

#include "device/stream.h"
#include "io/dlpack_abi.h"
#include "test/core/reference.h"
#include "test/sim/sim.h"

SUITE("io/dlpack", ON_ALL);

/* A producer: raw memory on the device under test with the f32 values 0, 1, 2 and so on from an offset. */
typedef struct {
    DLManagedTensorVersioned managed;
    XTensor *bytes;
    int64_t shape[2], strides[2];
    int deletions;
} Producer;

static void count_deletion(DLManagedTensorVersioned *managed) {
    ((Producer *)managed->context)->deletions++;
}

static Producer *produce(size_t offset) {
    Producer *producer = test_buffer(sizeof *producer);
    char values[64] = {0};
    memcpy(values + offset, (float[]){0, 1, 2, 3, 4, 5}, 24);
    *producer = (Producer){.bytes = xm_from_host(test_pool(), XM_U8, XM_SHAPE(sizeof values), values),
                           .shape = {2, 3},
                           .strides = {1, 2}};
    DLDevice device = test_device() == XM_CPU ? (DLDevice){DL_CPU} : (DLDevice){DL_CUDA, test_device()};
    DLTensor tensor = {
        xm_lock(producer->bytes, XM_READ_WRITE), device, 2, {DL_FLOAT, 32, 1}, producer->shape, NULL, offset};
    producer->managed = (DLManagedTensorVersioned){1, 3, producer, count_deletion, 0, tensor};
    CHECK_OK(xm_unlock(producer->bytes)); /* nothing here moves it */
    return producer;
}

static float first_value(const Producer *producer) {
    float value = 0;
    int64_t offset = (int64_t)producer->managed.tensor.byte_offset;
    CHECK_OK(xm_read(xm_slice(producer->bytes, 0, offset, offset + 4, 1), &value, sizeof value));
    return value;
}

#define MATRIX(...) f32_tensor(XM_SHAPE(2, 3), (float[]){__VA_ARGS__})

TEST(a_byte_offset_null_strides_and_a_null_deleter_are_taken) {
    Producer *producer = produce(12);
    DLManagedTensor legacy = {producer->managed.tensor};
    XTensor *tensor = xm_from_dlpack_legacy(&legacy);
    CHECK_SAME(tensor, MATRIX(0, 1, 2, 3, 4, 5));
    CHECK_OK(xm_fill(tensor, 7));
    xm_release(tensor);
    CHECK(first_value(producer) == 7);
}

TEST(the_deleter_is_called_once_after_the_last_view_or_a_flush) {
    Producer *producer = produce(0);
    producer->managed.tensor.strides = producer->strides;
    XTensor *tensor = xm_from_dlpack(&producer->managed);
    CHECK_SAME(tensor, MATRIX(0, 2, 4, 1, 3, 5));
    XTensor *row = xm_select(tensor, 0, 1);
    xm_release(tensor);
    CHECK_EQUAL(producer->deletions, 0);
    CHECK_OK(xm_flush(&row, 1, pinned_pool()));
    CHECK_EQUAL(producer->deletions, 1);
    CHECK_HOLDS(row, ((float[]){1, 3, 5}), 12);
    xm_release(row);
    CHECK_EQUAL(producer->deletions, 1);
}

TEST(unaligned_data_is_copied) {
    Producer *producer = produce(3);
    XTensor *tensor = xm_from_dlpack(&producer->managed);
    CHECK_EQUAL(producer->deletions, 1);
    CHECK_SAME(xm_scale(tensor, 2), MATRIX(0, 2, 4, 6, 8, 10));
}

static XStatus write_nines(int way, XTensor *row) {
    XTensor *nines = xm_full(way == 1 ? host_pool() : test_pool(), XM_F32, XM_SHAPE(3), 9);
    if (way == 0)
        return xm_write(row, (float[]){9, 9, 9}, 12);
    return way == 1   ? xm_copy_many(&row, &nines, 1)
           : way == 2 ? xm_assign(row, nines)
                      : xm_abs_into(row, nines);
}

TEST(a_write_to_read_only_data_goes_to_a_copy_that_all_views_see) {
    for (int way = 0; way < 4; way++) {
        test_context("way %d", way);
        Producer *producer = produce(8);
        producer->managed.flags = DL_READ_ONLY;
        XTensor *tensor = xm_from_dlpack(&producer->managed);
        XTensor *row = xm_select(tensor, 0, 0);
        CHECK_MADE(xm_lock(tensor, XM_READ));
        CHECK_FAILS(write_nines(way, row), XM_ERR_IN_USE, "read-only");
        CHECK_OK(xm_unlock(tensor));
        CHECK_OK(write_nines(way, row));
        CHECK_SAME(tensor, MATRIX(9, 9, 9, 3, 4, 5));
        CHECK(first_value(producer) == 0);
        CHECK_EQUAL(producer->deletions, 1);
        CHECK_OK(xm_mirror(&tensor, 1, pinned_pool())); /* it is the library's own by now */
    }
}

TEST(what_cannot_be_taken_stays_the_callers) {
    Producer *producer = produce(0);
    DLManagedTensorVersioned *managed = &producer->managed;
    DLManagedTensorVersioned good = *managed;
#define CHECK_REFUSED(change, ...) \
    ((change), CHECK_NULL(xm_from_dlpack(managed), __VA_ARGS__), *managed = good)
    CHECK_REFUSED(managed->major = 2, XM_ERR_UNSUPPORTED, "xm_from_dlpack", "2.3");
    CHECK_REFUSED(managed->tensor.device.type = 10, XM_ERR_UNSUPPORTED, "type 10");
    CHECK_REFUSED((managed->tensor.device = (DLDevice){DL_CUDA, -1}), XM_ERR_UNSUPPORTED, "device -1");
    CHECK_REFUSED((managed->tensor.device = (DLDevice){DL_CUDA, 31}), XM_ERR_DEVICE, "31");
    CHECK_REFUSED((managed->tensor.dtype = (DLDataType){9, 8, 1}), XM_ERR_UNSUPPORTED, "code 9");
    CHECK_REFUSED(managed->tensor.dtype.lanes = 0, XM_ERR_UNSUPPORTED, "0 lanes");
    CHECK_REFUSED(managed->tensor.ndim = 33, XM_ERR_SHAPE, "33");
    CHECK_REFUSED(managed->tensor.shape = NULL, XM_ERR_ARGUMENT, "shape");
    CHECK_REFUSED(managed->tensor.data = NULL, XM_ERR_ARGUMENT, "NULL");
    CHECK_REFUSED((managed->tensor.strides = (int64_t[]){3, -1}), XM_ERR_UNSUPPORTED, "negative");
    CHECK_EQUAL(producer->deletions, 0);
    CHECK(!xm_to_dlpack(xm_to_sparse(producer->bytes), XM_READ) && xm_last_status() == XM_ERR_UNSUPPORTED);
    CHECK(!xm_to_dlpack_legacy(xm_expand(producer->bytes, XM_SHAPE(2, 64))) &&
          xm_last_status() == XM_ERR_ARGUMENT);
}

TEST(views_of_every_dtype_go_out_and_come_back_on_the_same_memory) {
    for (XDType scalar = XM_BOOL; scalar <= XM_C128; scalar++) {
        XDType dtype = XM_VEC(scalar, 1 + scalar % 3);
        XTensor *view = scattered_view(dtype, random_shape((int)scalar % 4, 5));
        CHECK_OK(xm_fill(view, 0));
        XTensor *back = scalar % 2 ? xm_from_dlpack(xm_to_dlpack(view, XM_READ_WRITE))
                                   : xm_from_dlpack_legacy(xm_to_dlpack_legacy(view));
        CHECK_EQUAL(xm_dtype(back), dtype);
        CHECK_OK(xm_fill(back, 1));
        xm_release(back);
        CHECK_SAME(view, xm_full(test_pool(), dtype, xm_shape(view), 1));
    }
}

TEST(an_export_is_described_as_the_specification_has_it) {
    _Static_assert(sizeof(DLTensor) == 48 && sizeof(DLManagedTensor) == 64 &&
                       offsetof(DLManagedTensorVersioned, tensor) == 32,
                   "the ABI");
    XTensor *view = xm_transpose(xm_zeros(pinned_pool(), XM_BF16, XM_SHAPE(2, 3)), 0, 1);
    DLManagedTensorVersioned *managed = xm_to_dlpack(view, XM_READ);
    CHECK_MADE(managed);
    const DLTensor *tensor = &managed->tensor;
    CHECK(managed->major == 1 && managed->flags == 1 && tensor->device.type == 1 && tensor->byte_offset == 0);
    CHECK(tensor->dtype.code == 4 && tensor->dtype.bits == 16 && tensor->dtype.lanes == 1 &&
          tensor->ndim == 2);
    CHECK(tensor->shape[0] == 3 && tensor->shape[1] == 2 && tensor->strides[0] == 1 &&
          tensor->strides[1] == 3);
    managed->deleter(managed);
    managed = xm_to_dlpack(xm_zeros(test_pool(), XM_F32, XM_SHAPE(5, 0)), XM_READ_WRITE);
    CHECK(managed && !managed->tensor.data && managed->flags == 0);
    CHECK_EQUAL(xm_shape(xm_from_dlpack(managed)).dim[0], 5);
}

static void delete_it(size_t index, void *managed) {
    (void)index;
    ((DLManagedTensorVersioned *)managed)->deleter(managed);
}

TEST(an_export_stays_put_and_alive_until_any_thread_lets_it_go) {
    XTensor *gap = xm_zeros(test_pool(), XM_U8, XM_SHAPE(4096));
    XTensor *tensor = MATRIX(1, 2, 3, 4, 5, 6);
    DLManagedTensorVersioned *managed = xm_to_dlpack(tensor, XM_READ);
    CHECK_FAILS(xm_flush(&tensor, 1, host_pool()), XM_ERR_IN_USE, "locked");
    xm_release(gap);
    xm_release(tensor);
    CHECK_OK(xm_pool_compact(test_pool()));
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_LIVE_BLOCKS), 1);
    XTensor *seen = xm_wrap(test_device(), XM_F32, XM_SHAPE(6), NULL, managed->tensor.data, NULL, NULL);
    CHECK_HOLDS(seen, ((float[]){1, 2, 3, 4, 5, 6}), 24);
    xm_release(seen);
    run_threads(1, delete_it, managed);
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_LIVE_BLOCKS), 0);
}

/* The consumer's slow work reads the export on its own stream, while the producer's stream reuses the memory.
 */
TEST_WITH(stream_order_is_kept_both_ways, ON_DEVICES) {
    for (int wrapped = 0; wrapped < 2; wrapped++) {
        XStream *producers = xm_stream_default(test_device());
        XStream *own = extra_stream();
        XStream *consumers = wrapped ? xm_stream_wrap(test_device(), xm_stream_handle(own)) : own;
        XTensor *tensor = xm_empty(test_pool(), XM_F32, XM_SHAPE(2, 3));
        XTensor *seen =
            xm_empty(peer_device() == test_device() ? peer_pool() : extra_pool(test_device(), NULL), XM_F32,
                     XM_SHAPE(2, 3));
        queue_slow_work();
        CHECK_OK(xm_fill(tensor, 4));

        CHECK_OK(xm_stream_set_current(consumers));
        DLManagedTensorVersioned *managed = xm_to_dlpack(tensor, XM_READ);
        XTensor *consumed =
            xm_wrap(test_device(), XM_F32, XM_SHAPE(2, 3), NULL, managed->tensor.data, NULL, NULL);
        queue_slow_work();
        CHECK_OK(xm_assign(seen, consumed));
        CHECK_OK(xm_stream_set_current(producers));
        if (wrapped)
            CHECK_OK(xm_stream_free(consumers));
        xm_release(tensor);
        managed->deleter(managed);

        XTensor *next = xm_full(test_pool(), XM_F32, XM_SHAPE(2, 3), -1);
        CHECK_SAME(next, MATRIX(-1, -1, -1, -1, -1, -1));
        CHECK_SAME(seen, MATRIX(4, 4, 4, 4, 4, 4));
    }
}

TEST_WITH(a_deleter_may_run_after_the_librarys_stream_has_been_freed, ON_DEVICES) {
    XTensor *tensor = MATRIX(4, 4, 4, 4, 4, 4);
    XStream *stream = xm_stream_new(test_device());
    CHECK_OK(xm_stream_set_current(stream));
    DLManagedTensorVersioned *managed = xm_to_dlpack(tensor, XM_READ_WRITE);
    queue_slow_work();
    CHECK_OK(xm_fill(xm_wrap(test_device(), XM_F32, XM_SHAPE(6), NULL, managed->tensor.data, NULL, NULL), 5));
    CHECK_OK(xm_stream_free(stream));
    managed->deleter(managed);
    CHECK_SAME(tensor, MATRIX(5, 5, 5, 5, 5, 5));
}

TEST_WITH(a_deleter_that_a_capture_keeps_from_waiting_leaves_the_data_until_later, ON_SIM) {
    XTensor *tensor = MATRIX(4, 4, 4, 4, 4, 4);
    XTensor *seen = xm_empty(extra_pool(test_device(), NULL), XM_F32, XM_SHAPE(2, 3));
    XStream *captured = extra_stream();
    XStream *consumers = xm_stream_wrap(test_device(), xm_stream_handle(extra_stream()));
    CHECK_OK(xm_stream_set_current(consumers));
    DLManagedTensorVersioned *managed = xm_to_dlpack(tensor, XM_READ);
    XTensor *consumed =
        xm_wrap(test_device(), XM_F32, XM_SHAPE(2, 3), NULL, managed->tensor.data, NULL, NULL);
    queue_slow_work();
    CHECK_OK(xm_assign(seen, consumed));
    CHECK_OK(xm_stream_set_current(xm_stream_default(test_device())));
    CHECK_OK(xm_stream_free(consumers));
    xm_release(tensor);

    sim_set_capturing(stream_queue(captured), true);
    managed->deleter(managed);
    sim_set_capturing(stream_queue(captured), false);
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_LIVE_BLOCKS), 1);
    XTensor *next = xm_full(test_pool(), XM_F32, XM_SHAPE(2, 3), -1);
    managed = xm_to_dlpack(next, XM_READ);
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_LIVE_BLOCKS), 1);
    managed->deleter(managed);
    CHECK_SAME(seen, MATRIX(4, 4, 4, 4, 4, 4));
}

TEST(the_types_that_are_only_stored_have_the_codes_of_the_specification) {
    static const struct {
        XDType dtype;
        DLDataType type;
        bool padded;
    } cases[] = {{XM_F8_E8M0, {14, 8, 1}},
                 {XM_F8_E4M3FNUZ, {11, 8, 1}},
                 {XM_F8_E5M2FNUZ, {13, 8, 1}},
                 {XM_F4_E2M1X2, {17, 4, 2}},
                 {XM_VEC(XM_F4_E2M1X2, 2), {17, 4, 4}},
                 {XM_VEC(XM_F4_E2M1, 2), {17, 4, 2}, true},
                 {XM_F6_E2M3, {15, 6, 1}, true},
                 {XM_F6_E3M2, {16, 6, 1}, true}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        XTensor *tensor = xm_from_host(test_pool(), cases[i].dtype, XM_SHAPE(2), "\1\2\3\4");
        DLManagedTensorVersioned *managed = xm_to_dlpack(tensor, XM_READ_WRITE);
        CHECK_BYTES(&managed->tensor.dtype, &cases[i].type, sizeof(DLDataType));
        CHECK_EQUAL(managed->flags, cases[i].padded ? DL_IS_PADDED : 0);
        XTensor *back = xm_from_dlpack(managed);
        CHECK_EQUAL(xm_dtype(back), cases[i].dtype);
        CHECK_HOLDS(back, "\1\2\3\4", 2 * xm_dtype_size(cases[i].dtype));
        xm_release(back);
    }
    CHECK_NULL(xm_to_dlpack_legacy(xm_zeros(test_pool(), XM_F6_E2M3, XM_SHAPE(4))), XM_ERR_UNSUPPORTED,
               "f6_e2m3");
}
