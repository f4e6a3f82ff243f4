#include <limits.h>

#include "test/support/sample.h"

SUITE("device/device", ON_ALL);

TEST(an_unknown_device_is_refused_by_every_call_that_takes_one) {
    const int unknown[] = {xm_gpu_count(), 4711, XM_NO_DEVICE, INT_MIN, INT_MAX};
    for (size_t i = 0; i < COUNT_OF(unknown); i++) {
        char id[16];
        snprintf(id, sizeof id, "%d", unknown[i]);
        CHECK_FAILS(xm_sync(unknown[i]), XM_ERR_DEVICE, "xm_sync", id);
        CHECK_NULL(xm_pool(unknown[i]), XM_ERR_DEVICE, "xm_pool", id);
        CHECK_NULL(xm_pool_new(unknown[i], NULL), XM_ERR_DEVICE, "xm_pool_new", id);
        CHECK_NULL(xm_stream_new(unknown[i]), XM_ERR_DEVICE, "xm_stream_new", id);
        CHECK_NULL(xm_stream_default(unknown[i]), XM_ERR_DEVICE, "xm_stream_default", id);
        CHECK_NULL(xm_stream_current(unknown[i]), XM_ERR_DEVICE, "xm_stream_current", id);
    }
}

TEST_WITH(the_host_has_no_streams, ON_CPU) {
    CHECK_NULL(xm_stream_new(XM_CPU), XM_ERR_UNSUPPORTED, "xm_stream_new");
}

TEST_WITH(without_a_gpu_every_kind_of_memory_is_plain, ON_CPU | FRESH | BARE) {
    CHECK_EQUAL(xm_gpu_count(), 0);
    CHECK_NULL(xm_pool(0), XM_ERR_DEVICE, "device 0");

    List list = samples_new(host_pool(), 20, 1, 100 * KIB);
    for (XMemKind kind = XM_PLAIN; kind <= XM_MANAGED; kind++) {
        XMem *pool = extra_pool(XM_CPU, XM_POOL_OPTIONS(.kind = kind));
        CHECK_OK(xm_prefetch(list.tensors, list.count, pool));
        CHECK_OK(xm_sync(XM_CPU));
        CHECK_LIST(list, pool);
    }
}

static void raise_flag(void *flag) {
    *(bool *)flag = true;
}

static void check_sync_waits_for_all_streams(int dev_id) {
    bool *ran = test_buffer(2 * sizeof *ran);
    queue_slow_work();
    CHECK_OK(xm_stream_call(xm_stream_current(test_device()), raise_flag, &ran[0]));
    CHECK_OK(xm_stream_set_current(extra_stream()));
    queue_slow_work();
    CHECK_OK(xm_stream_call(xm_stream_current(test_device()), raise_flag, &ran[1]));
    CHECK_OK(xm_stream_set_current(xm_stream_default(test_device())));

    CHECK_OK(xm_sync(dev_id));
    CHECK(ran[0] && ran[1]);
}

TEST_WITH(syncing_a_gpu_waits_for_all_of_its_streams, ON_DEVICES) {
    check_sync_waits_for_all_streams(test_device());
}

TEST_WITH(syncing_the_host_waits_for_everything, ON_DEVICES) {
    check_sync_waits_for_all_streams(XM_CPU);
}
