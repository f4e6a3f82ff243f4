/* Managed and pinned pools, and vector elements in every kind of memory. */
#include "test/sim/sim.h"
#include "test/support/window.h"

SUITE("mem/kind", ON_ALL);

static XMem *managed_pool(int dev_id) {
    return extra_pool(dev_id, XM_POOL_OPTIONS(.kind = XM_MANAGED));
}

static void check_managed(XMem *managed) {
    List list = samples_new(managed, 5, 1, 5000);
    CHECK_EQUAL(live_bytes(managed), list.whole_steps);
    for (size_t place = 0; place < PLACES; place++) {
        test_context("to and from %s", place_name(place));
        CHECK_OK(xm_flush(list.tensors, list.count, pool_at(place)));
        CHECK_LIST(list, pool_at(place));
        queue_slow_work();
        CHECK_OK(xm_flush(list.tensors, list.count, managed));
        CHECK_LIST(list, managed);
    }
    XTensor *counting = counting_tensor(managed, XM_SHAPE(3));
    XTensor *sum = xm_add(counting, counting);
    CHECK_I32(sum, 0, 2, 4);

    xm_release(sum);
    xm_release(counting);
    samples_release(&list);
    CHECK_OK(xm_pool_trim(managed));
    CHECK_EQUAL(reserved_bytes(managed), 0);
}

TEST(managed_tensors_compute_on_their_pools_device_and_flush_anywhere) {
    check_managed(managed_pool(test_device()));
    check_managed(managed_pool(XM_CPU));
}

TEST(a_managed_pool_refuses_more_than_its_device_has) {
    XMem *managed = managed_pool(test_device());
    CHECK_NULL(xm_alloc(managed, (size_t)1 << 42), XM_ERR_NO_MEMORY, "4398046511104");
    CHECK_EQUAL(xm_pool_stat(managed, XM_PEAK_RESERVED_BYTES), 0);
}

TEST_WITH(without_a_gpu_managed_memory_is_plain, ON_CPU | FRESH | BARE) {
    check_managed(managed_pool(XM_CPU));
}

TEST_WITH(large_pinned_blocks_take_their_own_size_and_no_more, ON_DEVICES) {
    static const size_t sizes[] = {2 * MIB, 3 * MIB + 1, 5 * MIB - 1, 9 * MIB + 100 * KIB};
    XMem *pool = pinned_pool();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t reserved = reserved_bytes(pool);
        size_t pinned = sim_pinned_bytes();
        CHECK_MADE(xm_empty(pool, XM_U8, XM_SHAPE((int64_t)sizes[i])));
        CHECK_BETWEEN(reserved_bytes(pool) - reserved, sizes[i], sizes[i] + STEP + 64 * KIB);
        if (test_backend() == ON_SIM)
            CHECK_EQUAL(sim_pinned_bytes() - pinned, reserved_bytes(pool) - reserved);
    }
}

static void check_vectors(XMem *from, XMem *to) {
    static const XDType dtypes[] = {XM_VEC(XM_U8, 4), XM_VEC(XM_U8, 3), XM_VEC(XM_F32, 3)};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        Sample image = sample_of(from, dtypes[i], XM_SHAPE(6, 7));
        Window whole = window_whole(image.tensor);
        Window part = window_slice(&whole, 1, 1, 6, 2);
        Window turned = window_permute(&part, (int[]){1, 0});
        CHECK_OK(flush_one(turned.tensor, to));
        CHECK_EQUAL(xm_dtype(turned.tensor), dtypes[i]);
        CHECK_SHAPE(turned.tensor, XM_SHAPE(3, 6));
        CHECK_WINDOW(turned, image.values);
        CHECK_SAMPLE(image);
    }
}

TEST(vector_elements_slice_transpose_and_flush_whole) {
    for_each_direction(check_vectors);
}
