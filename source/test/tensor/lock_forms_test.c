/* The locks that give a view's strides and a sparse tensor's entries. */
#include "test/support/by_hand.h"
#include "test/support/window.h"

SUITE("tensor/lock_forms", ON_ALL);

static size_t offset_of(size_t element, XShape shape, const int64_t *strides) {
    size_t offset = 0;
    for (int axis = shape.rank; axis-- > 0; element /= (size_t)shape.dim[axis])
        offset += element % (size_t)shape.dim[axis] * (size_t)strides[axis];
    return offset;
}

TEST(the_address_and_strides_of_any_view_lead_to_its_elements) {
    for (int round = 0; round < 50; round++) {
        Sample sample = sample_of(test_pool(), sample_dtypes[random_below(SAMPLE_DTYPES)], any_shape(200));
        size_t element_bytes = xm_dtype_size(xm_dtype(sample.tensor));
        Window whole = window_whole(sample.tensor);
        Window view = window_random(&whole);
        size_t live = live_bytes(test_pool());

        int64_t strides[XM_MAX_RANK];
        uintptr_t first = (uintptr_t)xm_lock_strided(view.tensor, XM_READ_WRITE, strides);
        uintptr_t base = address_of(sample.tensor);
        for (size_t i = 0; i < view.count; i++)
            CHECK_EQUAL(first + offset_of(i, view.shape, strides) * element_bytes,
                        base + view.elements[i] * element_bytes);
        CHECK_EQUAL(live_bytes(test_pool()), live);
        CHECK_FAILS(flush_one(sample.tensor, host_pool()), XM_ERR_IN_USE);
        CHECK_OK(xm_unlock(view.tensor));
    }
}

TEST(a_write_through_a_strided_lock_spares_a_clone) {
    XTensor *matrix = counting_tensor(test_pool(), XM_SHAPE(2, 3));
    XTensor *clone = xm_clone(matrix);
    XTensor *column = xm_slice(matrix, 1, 1, 2, 1);
    int64_t strides[2];
    int32_t *first = xm_lock_strided(column, XM_WRITE, strides);
    CHECK_MADE(first);
    raw_fill(current_queue(test_device()), first + strides[0], 0xff, sizeof *first);
    CHECK_OK(xm_unlock(column));
    CHECK_I32(matrix, 0, 1, 2, 3, -1, 5);
    CHECK_I32(clone, 0, 1, 2, 3, 4, 5);
}

TEST(a_view_that_repeats_elements_is_locked_only_for_reading) {
    XTensor *expanded = xm_expand(counting_tensor(test_pool(), XM_SHAPE(3)), XM_SHAPE(4, 3));
    int64_t strides[2];
    CHECK_NULL(xm_lock_strided(expanded, XM_WRITE, strides), XM_ERR_ARGUMENT, "xm_lock_strided");
    CHECK_MADE(xm_lock_strided(expanded, XM_READ, strides));
    CHECK_BYTES(strides, ((int64_t[]){0, 1}), sizeof strides);
    CHECK_OK(xm_unlock(expanded));
}

/* [[0, 10, 0], [30, 0, 50]] */
static XTensor *sparse_matrix(void) {
    return xm_sparse(test_pool(), XM_I32, XM_SHAPE(2, 3), 3, (int64_t[]){5, 1, 3}, (int32_t[]){50, 10, 30});
}

TEST(a_sparse_lock_gives_rising_keys_and_their_values) {
    Queue queue = current_queue(test_device());
    XTensor *sparse = sparse_matrix();
    XTensor *clone = xm_clone(sparse);
    XEntries entries;
    CHECK_OK(xm_lock_sparse(sparse, XM_READ_WRITE, &entries));
    CHECK_EQUAL(entries.count, 3);
    CHECK_RAW(queue, entries.keys, ((int64_t[]){1, 3, 5}), 3 * sizeof(int64_t));
    CHECK_RAW(queue, entries.values, ((int32_t[]){10, 30, 50}), 3 * sizeof(int32_t));

    raw_fill(queue, entries.values, 0xff, sizeof(int32_t));
    CHECK_OK(xm_unlock(sparse));
    CHECK_I32(sparse, 0, -1, 0, 30, 0, 50);
    CHECK_I32(clone, 0, 10, 0, 30, 0, 50);
}

TEST(locked_entries_are_neither_moved_nor_replaced) {
    XTensor *sparse = sparse_matrix();
    const int32_t others[] = {1, 2, 3, 4, 0, 0};
    XEntries entries;
    CHECK_OK(xm_lock_sparse(sparse, XM_READ, &entries));
    CHECK_FAILS(flush_one(sparse, host_pool()), XM_ERR_IN_USE);
    CHECK_FAILS(xm_write(sparse, others, sizeof others), XM_ERR_IN_USE, "xm_write");
    CHECK_FAILS(copy_one(sparse, sparse_matrix()), XM_ERR_IN_USE, "xm_copy_many");
    CHECK_I32(sparse, 0, 10, 0, 30, 0, 50);

    CHECK_OK(xm_unlock(sparse));
    CHECK_OK(xm_write(sparse, others, sizeof others));
    CHECK_HOLDS(sparse, others, sizeof others);
}

TEST(a_sparse_tensor_without_entries_can_be_locked) {
    XTensor *sparse = xm_sparse(test_pool(), XM_F32, XM_SHAPE(9), 0, NULL, NULL);
    XEntries entries = {.count = 1};
    CHECK_OK(xm_lock_sparse(sparse, XM_READ_WRITE, &entries));
    CHECK_EQUAL(entries.count, 0);
    CHECK_OK(xm_unlock(sparse));
}

TEST(each_form_refuses_the_other_layout_and_a_missing_place_for_its_answer) {
    XTensor *dense = counting_tensor(test_pool(), XM_SHAPE(2, 3));
    XTensor *sparse = sparse_matrix();
    int64_t strides[2];
    XEntries entries;
    CHECK_NULL(xm_lock_strided(sparse, XM_READ, strides), XM_ERR_UNSUPPORTED, "xm_lock_strided");
    CHECK_NULL(xm_lock_strided(dense, XM_READ, NULL), XM_ERR_ARGUMENT, "NULL");
    CHECK_NULL(xm_lock_strided(dense, 8, strides), XM_ERR_ARGUMENT, "8");
    CHECK_FAILS(xm_lock_sparse(dense, XM_READ, &entries), XM_ERR_UNSUPPORTED, "xm_lock_sparse");
    CHECK_FAILS(xm_lock_sparse(xm_transpose(sparse, 0, 1), XM_READ, &entries), XM_ERR_UNSUPPORTED);
    CHECK_FAILS(xm_lock_sparse(sparse, XM_READ, NULL), XM_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(xm_unlock(dense), XM_ERR_ARGUMENT);
    CHECK_FAILS(xm_unlock(sparse), XM_ERR_ARGUMENT);
}
