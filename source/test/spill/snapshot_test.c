/* A snapshot of data in a pool that spills lies in the tier below. */
#include "tensor/snapshot.h"
#include "tensor/unshare.h"
#include "test/spill/support.h"

SUITE("spill/snapshot", ON_ALL);

TEST(only_what_has_changed_is_copied_and_nothing_comes_back) {
    XMem *pool = pool_spilling_to(pinned_pool());
    List list = parts_in(pool, 2 * (size_t)ROOM);
    size_t spilled = spilled_bytes(pool);
    Moved before = moved_so_far(pool);
    XTensor *kept[2][2 * ROOM];
    for (size_t round = 0; round < 2; round++)
        for (size_t i = 0; i < list.count; i++)
            CHECK_MADE(kept[round][i] = tensor_snapshot(list.tensors[i]));
    CHECK_EQUAL(moved_since(pool, before).out, list.bytes - spilled);
    CHECK_EQUAL(moved_since(pool, before).in, 0);
    CHECK_EQUAL(spilled_bytes(pool), spilled);
    CHECK_EQUAL(live_bytes(pinned_pool()), list.bytes);

    for (size_t i = 0; i < list.count; i++) {
        CHECK(!storage_state(list.tensors[i]->storage).shared);
        CHECK_OK(xm_fill(list.tensors[i], 7));
    }
    crowd_out(pool);
    for (size_t i = 0; i < list.count; i++) {
        CHECK_HOLDS(kept[1][i], list.samples[i].values, PART);
        xm_release(kept[0][i]);
        xm_release(kept[1][i]);
    }
}

TEST_WITH(a_write_through_a_lock_does_not_reach_it, ON_CPU) {
    Sample sample = sample_new(pool_spilling_to(host_pool()), PART);
    uint8_t *data = xm_lock(sample.tensor, XM_READ_WRITE);
    CHECK_MADE(data);
    XTensor *kept = tensor_snapshot(xm_slice(sample.tensor, 0, 5, 9, 1));
    data[6] ^= 1;
    CHECK_OK(xm_unlock(sample.tensor));
    CHECK_HOLDS(kept, sample.values + 5, 4);
    xm_release(kept);
}

TEST(a_step_on_data_that_is_here_only_drops_the_shared_backing) {
    Sample sample = sample_new(pool_spilling_to(pinned_pool()), PART);
    XTensor *kept = tensor_snapshot(sample.tensor);
    const Buffer *own = sample.tensor->storage->data.buffer;
    CHECK_OK(storage_begin_writes(sample.tensor->storage));
    CHECK(sample.tensor->storage->data.buffer == own);
    CHECK_OK(xm_fill(sample.tensor, 7));
    storage_end_writes(sample.tensor->storage);
    CHECK_HOLDS(kept, sample.values, PART);
    xm_release(kept);
}
