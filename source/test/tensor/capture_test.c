/* Releasing data whose work cannot be waited for, because its streams are being captured. */
#include "device/stream.h"
#include "test/harness.h"
#include "test/sim/sim.h"

SUITE("tensor/capture", ON_SIM);

static XTensor *scalar_of(XMem *pool, float value) {
    return xm_from_host(pool, XM_F32, XM_SCALAR, &value);
}

TEST(a_block_that_two_captured_streams_read_is_not_reused) {
    XMem *other = extra_pool(test_device(), NULL);
    XTensor *zero = scalar_of(other, 0);
    XTensor *one = scalar_of(test_pool(), 1);
    CHECK_OK(xm_sync(test_device()));
    XStream *readers[] = {extra_stream(), extra_stream()};
    XTensor *sums[2];
    for (int i = 0; i < 2; i++) {
        CHECK_OK(xm_stream_set_current(readers[i]));
        sums[i] = xm_add(zero, one);
    }
    for (int i = 0; i < 2; i++)
        sim_set_capturing(stream_queue(readers[i]), true);
    xm_release(one);
    for (int i = 0; i < 2; i++)
        sim_set_capturing(stream_queue(readers[i]), false);

    CHECK_OK(xm_stream_set_current(extra_stream()));
    CHECK_HOLDS(scalar_of(test_pool(), 77), &(float){77}, sizeof(float));
    for (int i = 0; i < 2; i++)
        CHECK_HOLDS(sums[i], &(float){1}, sizeof(float));
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_LIVE_BLOCKS), 1);
}

static void count_call(void *calls) {
    ++*(int *)calls;
}

TEST(a_deleter_is_put_off_until_the_capture_has_ended) {
    XStream *stream = extra_stream();
    CHECK_OK(xm_stream_set_current(stream));
    void *memory = xm_alloc(test_pool(), sizeof(float));
    int *calls = test_buffer(sizeof *calls);
    XTensor *wrapped = xm_wrap(test_device(), XM_F32, XM_SCALAR, NULL, memory, count_call, calls);
    CHECK_OK(xm_write(wrapped, &(float){3}, sizeof(float)));

    sim_set_capturing(stream_queue(stream), true);
    xm_release(wrapped);
    sim_set_capturing(stream_queue(stream), false);
    CHECK_EQUAL(*calls, 0);
    CHECK_OK(xm_pool_trim(test_pool()));
    CHECK_EQUAL(*calls, 1);
    CHECK_OK(xm_free(test_pool(), memory));
}

TEST(a_list_over_several_devices_is_refused_before_its_first_write) {
    XTensor *written[] = {xm_zeros(host_pool(), XM_F32, XM_SHAPE(1)),
                          xm_zeros(test_pool(), XM_F32, XM_SHAPE(1))};
    XTensor *ones[] = {xm_full(host_pool(), XM_F32, XM_SHAPE(1), 1),
                       xm_full(test_pool(), XM_F32, XM_SHAPE(1), 1)};
    XTensor *on_host[] = {written[0], xm_zeros(host_pool(), XM_F32, XM_SHAPE(1))};
    XStream *stream = extra_stream();
    CHECK_OK(xm_stream_set_current(stream));
    sim_set_capturing(stream_queue(stream), true);
    CHECK_FAILS(xm_sgd(written, ones, NULL, 2, (XSgd){.rate = 1}), XM_ERR_UNSUPPORTED, "captured");
    CHECK_HOLDS(written[0], &(float){0}, sizeof(float));
    CHECK_FAILS(xm_copy_many(written, ones, 2), XM_ERR_UNSUPPORTED, "captured");
    CHECK_FAILS(xm_copy_many(on_host, ones, 2), XM_ERR_UNSUPPORTED, "captured");
    CHECK_HOLDS(written[0], &(float){0}, sizeof(float));
    sim_set_capturing(stream_queue(stream), false);
}
