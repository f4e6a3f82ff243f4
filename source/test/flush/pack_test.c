#include <string.h>

#include "test/support/sample.h"

SUITE("flush/pack", ON_ALL);

/* What the flat tensor should hold: the members at their steps, and zeros between them. */
static uint8_t *image_of(const List *list) {
    uint8_t *image = test_buffer(list->whole_steps);
    size_t offset = 0;
    for (size_t i = 0; i < list->count; i++) {
        memcpy(image + offset, list->samples[i].values, list->samples[i].bytes);
        offset += round_up(list->samples[i].bytes, STEP);
    }
    return image;
}

static XTensor *pack(const List *list) {
    XTensor *flat = xm_pack(list->tensors, list->count);
    CHECK_SHAPE(flat, XM_SHAPE((int64_t)(list->whole_steps / xm_dtype_size(xm_dtype(list->tensors[0])))));
    return flat;
}

TEST(members_lie_as_a_flush_lays_them_with_zeros_between) {
    for (size_t place = 0; place < PLACES; place++) {
        test_context("in %s", place_name(place));
        XMem *pool = pool_at(place);
        xm_release(sample_new(pool, MIB).tensor);
        List list = samples_with_room(40);
        while (list.count < 40)
            samples_add(&list,
                        sample_of(pool, XM_F32, XM_SHAPE(random_between(1, 30), random_between(1, 30))));

        XTensor *flat = pack(&list);
        CHECK(xm_pool_of(flat) == pool && xm_dtype(flat) == XM_F32);
        CHECK_EQUAL(live_bytes(pool), list.whole_steps);
        CHECK_EQUAL(address_of(flat), address_of(list.tensors[0]));
        CHECK_PACKED(list, STEP);
        CHECK_HOLDS(flat, image_of(&list), list.whole_steps);
        CHECK_LIST(list, pool);
    }
}

TEST(the_padding_is_zero_after_a_flush_has_packed_the_list_already) {
    xm_release(sample_new(test_pool(), MIB).tensor);
    xm_release(sample_new(pinned_pool(), MIB).tensor);
    List list = samples_new(pinned_pool(), 20, 1, 1000);
    CHECK_OK(xm_flush(list.tensors, list.count, test_pool()));
    CHECK_HOLDS(pack(&list), image_of(&list), list.whole_steps);
}

TEST(members_and_their_earlier_views_become_views_of_the_flat_tensor) {
    enum { PITCH = STEP / sizeof(int32_t) };
    XTensor *members[] = {counting_tensor(test_pool(), XM_SHAPE(3)),
                          counting_tensor(test_pool(), XM_SHAPE(2, 2))};
    XTensor *turned = xm_transpose(members[1], 0, 1);
    XTensor *clone = xm_clone(members[1]);
    XTensor *flat = xm_pack(members, 2);

    CHECK_OK(copy_one(flat, counting_tensor(host_pool(), XM_SHAPE(2 * (int64_t)PITCH))));
    CHECK_I32(members[1], PITCH, PITCH + 1, PITCH + 2, PITCH + 3);
    CHECK_I32(turned, PITCH, PITCH + 2, PITCH + 1, PITCH + 3);
    CHECK_I32(clone, 0, 1, 2, 3);

    CHECK_OK(xm_write(turned, (int32_t[]){5, 6, 7, 8}, 4 * sizeof(int32_t)));
    CHECK_I32(xm_slice(flat, 0, PITCH, PITCH + 4, 1), 5, 7, 6, 8);
    CHECK_FAILS(copy_one(xm_slice(flat, 0, 2, 5, 1), members[0]), XM_ERR_ARGUMENT, "overlap");
    CHECK_OK(copy_one(xm_slice(flat, 0, 3, 6, 1), members[0]));
}

TEST(the_block_lives_as_long_as_any_view_of_it) {
    List list = samples_new(test_pool(), 3, 1, 1000);
    xm_release(pack(&list));
    xm_release(list.tensors[0]);
    xm_release(list.tensors[2]);
    CHECK_EQUAL(live_bytes(test_pool()), list.whole_steps);
    CHECK_SAMPLE(list.samples[1]);
    xm_release(list.tensors[1]);
    CHECK_EQUAL(live_bytes(test_pool()), 0);
}

TEST(flushing_one_member_moves_them_all) {
    List list = samples_new(test_pool(), 5, 1, 1000);
    XTensor *flat = pack(&list);
    CHECK_OK(flush_one(list.tensors[3], host_pool()));
    CHECK_EQUAL(live_bytes(test_pool()), 0);
    CHECK_LIST(list, host_pool());
    CHECK_HOLDS(flat, image_of(&list), list.whole_steps);
}

TEST(the_clone_of_a_member_is_an_independent_value) {
    List list = samples_new(test_pool(), 3, 1, 1000);
    XTensor *flat = pack(&list);
    Sample clone = list.samples[2];
    clone.tensor = xm_clone(clone.tensor);
    CHECK_OK(xm_write(flat, test_buffer(list.whole_steps), list.whole_steps));
    CHECK_SAMPLE(clone);
    CHECK_HOLDS(list.tensors[2], test_buffer(clone.bytes), clone.bytes);
}

TEST(packing_again_loses_no_value) {
    List list = samples_new(test_pool(), 4, 1, 1000);
    CHECK_MADE(xm_pack(list.tensors, 2));
    XTensor *flat = pack(&list);
    CHECK_HOLDS(flat, image_of(&list), list.whole_steps);
    CHECK_HOLDS(pack(&list), image_of(&list), list.whole_steps);
    sample_rewrite(&list.samples[1]);
    CHECK_HOLDS(flat, image_of(&list), list.whole_steps);
    CHECK_EQUAL(live_bytes(test_pool()), list.whole_steps);
}

static void check_members_stay_whole(XDType dtype) {
    List list = samples_with_room(5);
    while (list.count < 5)
        samples_add(&list, sample_of(test_pool(), dtype, XM_SHAPE(random_between(1, 200))));
    XTensor *flat = xm_pack(list.tensors, list.count);
    CHECK_MADE(flat);
    CHECK_LIST(list, test_pool());

    size_t bytes = (size_t)xm_element_count(flat) * xm_dtype_size(dtype);
    const void *zeros = test_buffer(bytes);
    CHECK_OK(xm_write(flat, zeros, bytes));
    for (size_t i = 0; i < list.count; i++) {
        CHECK_EQUAL(address_of(list.tensors[i]) % STEP, 0);
        CHECK_HOLDS(list.tensors[i], zeros, list.samples[i].bytes);
    }
}

TEST(elements_that_do_not_divide_the_step_stay_whole_and_aligned) {
    check_members_stay_whole(XM_VEC(XM_U8, 3));
    check_members_stay_whole(XM_VEC(XM_C128, 17));
    check_members_stay_whole(XM_VEC(XM_F32, 192));
}

TEST(a_pack_waits_for_work_on_other_streams) {
    List list = samples_new(test_pool(), 3, 1, 1000);
    sample_rewrite_slowly(&list.samples[1]);
    if (test_backend() != ON_CPU)
        CHECK_OK(xm_stream_set_current(extra_stream()));
    CHECK_HOLDS(pack(&list), image_of(&list), list.whole_steps);
}

TEST(a_list_that_cannot_be_packed_stays_as_it_is) {
    Sample first = sample_of(test_pool(), XM_F32, XM_SHAPE(5));
    uintptr_t address = address_of(first.tensor);
    XTensor *pair[] = {first.tensor, xm_zeros(test_pool(), XM_F16, XM_SHAPE(5))};
    CHECK_NULL(xm_pack(pair, 2), XM_ERR_ARGUMENT, "xm_pack", "f32", "f16");
    pair[1] = xm_zeros(peer_pool(), XM_F32, XM_SHAPE(5));
    CHECK_NULL(xm_pack(pair, 2), XM_ERR_ARGUMENT, "pool");
    pair[1] = xm_to_sparse(first.tensor);
    CHECK_NULL(xm_pack(pair, 2), XM_ERR_UNSUPPORTED, "sparse");
    CHECK_NULL(xm_pack(pair, 0), XM_ERR_ARGUMENT, "xm_pack");

    pair[1] = xm_zeros(test_pool(), XM_F32, XM_SHAPE(5));
    CHECK_MADE(xm_lock(pair[1], XM_READ));
    CHECK_NULL(xm_pack(pair, 2), XM_ERR_IN_USE, "locked");
    CHECK_OK(xm_unlock(pair[1]));
    CHECK_EQUAL(address_of(first.tensor), address);
    CHECK_SAMPLE(first);
}

TEST(a_full_pool_packs_nothing) {
    XMem *small = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 4 * MIB));
    List list = samples_scattered(small, 3, MIB, MIB);
    CHECK_NULL(xm_pack(list.tensors, list.count), XM_ERR_NO_MEMORY, "xm_pack", "3145728", "4194304");
    CHECK_EQUAL(live_blocks(small), 3);
    CHECK_LIST(list, small);
}
