/* What each thing that a user does with tensors costs, to the byte, in a pool with a step of 1,024. */
#include "test/support/by_hand.h"
#include "test/support/sample.h"

SUITE("mem/accounting", ON_ALL);

enum { SIDE = 100, MATRIX_BYTES = 40960 }; /* i32[SIDE, SIDE] in whole steps */

static XMem *coarse_pool(void) {
    return extra_pool(test_device(), XM_POOL_OPTIONS(.step = KIB));
}

#define CHECK_LIVE(pool, bytes, blocks) \
    (CHECK_EQUAL(live_bytes(pool), bytes), CHECK_EQUAL(live_blocks(pool), blocks))

static size_t peak_live_bytes(const XMem *pool) {
    return xm_pool_stat(pool, XM_PEAK_LIVE_BYTES);
}

static int32_t *values_of(const XTensor *tensor) {
    size_t bytes = (size_t)xm_element_count(tensor) * sizeof(int32_t);
    int32_t *values = test_buffer(bytes);
    CHECK_OK(xm_read(tensor, values, bytes));
    return values;
}

TEST(a_tensor_or_a_raw_block_of_any_dtype_counts_as_whole_steps) {
    static const int64_t counts[] = {1, 5, 1023, 1024, 1025};
    XMem *pool = coarse_pool();
    for (size_t d = 0; d < SAMPLE_DTYPES; d++) {
        for (size_t c = 0; c < COUNT_OF(counts); c++) {
            size_t bytes = (size_t)counts[c] * xm_dtype_size(sample_dtypes[d]);
            test_context("%zu bytes of %s", bytes, xm_dtype_name(sample_dtypes[d]));
            XTensor *tensor = xm_empty(pool, sample_dtypes[d], XM_SHAPE(counts[c]));
            CHECK_LIVE(pool, round_up(bytes, KIB), 1);
            void *block = xm_alloc(pool, bytes);
            CHECK_LIVE(pool, 2 * round_up(bytes, KIB), 2);
            xm_release(tensor);
            CHECK_LIVE(pool, round_up(bytes, KIB), 1);
            CHECK_OK(xm_free(pool, block));
            CHECK_LIVE(pool, 0, 0);
        }
    }
}

TEST(released_memory_stays_cached_until_a_trim) {
    XMem *pool = coarse_pool();
    XTensor *tensor = xm_zeros(pool, XM_F32, XM_SHAPE(5, 5));
    size_t reserved = reserved_bytes(pool);
    CHECK(reserved >= KIB);
    xm_release(tensor);
    CHECK_LIVE(pool, 0, 0);
    CHECK_EQUAL(reserved_bytes(pool), reserved);

    CHECK_OK(xm_pool_trim(pool));
    CHECK_LIVE(pool, 0, 0);
    CHECK_EQUAL(reserved_bytes(pool), 0);
}

TEST(a_loop_that_replaces_a_tensor_stops_growing) {
    XMem *pool = coarse_pool();
    XTensor *tensor = xm_zeros(pool, XM_F32, XM_SHAPE(500, 1000));
    size_t system_calls = 0;
    for (int round = 0; round < 100; round++) {
        XTensor *next = xm_relu(tensor);
        xm_release(tensor);
        tensor = next;
        CHECK_LIVE(pool, round_up(2000000, KIB), 1);
        if (round == 0)
            system_calls = xm_pool_stat(pool, XM_SYSTEM_CALLS);
    }
    CHECK_EQUAL(xm_pool_stat(pool, XM_SYSTEM_CALLS), system_calls);
    CHECK_EQUAL(peak_live_bytes(pool), 2 * round_up(2000000, KIB));
}

TEST(slices_take_nothing_and_leave_their_source_alive) {
    XMem *pool = coarse_pool();
    Sample matrix = sample_of(pool, XM_I32, XM_SHAPE(SIDE, SIDE));
    for (int64_t i = 0; i < SIDE; i++) {
        XTensor *slice = xm_slice(matrix.tensor, (int)i % 2, i, SIDE, 1 + i % 3);
        CHECK_MADE(slice);
        xm_release(slice);
    }
    CHECK_LIVE(pool, MATRIX_BYTES, 1);
    CHECK_EQUAL(peak_live_bytes(pool), MATRIX_BYTES);
    CHECK_SAMPLE(matrix);
}

TEST(a_slice_is_written_in_place) {
    XMem *pool = coarse_pool();
    XTensor *matrix = counting_tensor(pool, XM_SHAPE(SIDE, SIDE));
    int32_t *expected = values_of(matrix);
    uintptr_t address = address_of(matrix);

    random_fill(&expected[SIDE], sizeof(int32_t[2][SIDE]));
    CHECK_OK(xm_write(xm_slice(matrix, 0, 1, 3, 1), &expected[SIDE], sizeof(int32_t[2][SIDE])));
    CHECK_OK(copy_one(xm_slice(matrix, 1, 7, 8, 1), xm_zeros(peer_pool(), XM_I32, XM_SCALAR)));
    for (size_t row = 0; row < SIDE; row++)
        expected[row * SIDE + 7] = 0;

    CHECK_HOLDS(matrix, expected, sizeof(int32_t[SIDE][SIDE]));
    CHECK_EQUAL(address_of(matrix), address);
    CHECK_LIVE(pool, MATRIX_BYTES, 1);
    CHECK_BETWEEN(peak_live_bytes(pool), MATRIX_BYTES, MATRIX_BYTES + KIB);
}

TEST(a_clone_takes_nothing_and_a_hundred_column_writes_copy_it_once) {
    XMem *pool = coarse_pool();
    Sample original = sample_of(pool, XM_I32, XM_SHAPE(SIDE, SIDE));
    XTensor *clone = xm_clone(original.tensor);
    CHECK_LIVE(pool, MATRIX_BYTES, 1);

    XTensor *source = counting_tensor(test_pool(), XM_SHAPE(SIDE, SIDE));
    uintptr_t address = 0;
    for (int64_t column = 0; column < SIDE; column++) {
        CHECK_OK(
            copy_one(xm_slice(clone, 1, column, column + 1, 1), xm_slice(source, 1, column, column + 1, 1)));
        CHECK_LIVE(pool, 2 * MATRIX_BYTES, 2);
        address = column == 0 ? address_of(clone) : address;
        CHECK_EQUAL(address_of(clone), address);
    }
    CHECK_EQUAL(peak_live_bytes(pool), 2 * MATRIX_BYTES);
    CHECK_HOLDS(clone, values_of(source), original.bytes);
    CHECK_SAMPLE(original);
}

TEST(a_lock_takes_nothing_and_keeps_released_memory_until_the_unlock) {
    XMem *pool = coarse_pool();
    Sample sample = sample_new(pool, 100);
    void *address = xm_lock(sample.tensor, XM_READ_WRITE);
    xm_release(sample.tensor);
    CHECK_LIVE(pool, KIB, 1);
    CHECK_EQUAL(peak_live_bytes(pool), KIB);

    CHECK_OK(xm_pool_trim(pool));
    xm_release(sample_new(pool, 100).tensor);
    CHECK_RAW(current_queue(test_device()), address, sample.values, sample.bytes);
    CHECK_OK(xm_unlock(sample.tensor));
    CHECK_LIVE(pool, 0, 0);
}

TEST(a_window_made_contiguous_has_its_own_address_and_the_right_values) {
    XMem *pool = coarse_pool();
    XTensor *matrix = counting_tensor(pool, XM_SHAPE(SIDE, SIDE));
    XTensor *window = xm_contiguous(xm_slice(xm_slice(matrix, 0, 1, 3, 1), 1, 5, 8, 1));
    CHECK_LIVE(pool, MATRIX_BYTES + KIB, 2);

    const int32_t expected[] = {105, 106, 107, 205, 206, 207};
    void *address = xm_lock(window, XM_READ);
    CHECK_RAW(current_queue(test_device()), address, expected, sizeof expected);
    CHECK((uintptr_t)address - address_of(matrix) >= MATRIX_BYTES);
    CHECK_EQUAL(peak_live_bytes(pool), MATRIX_BYTES + KIB);
    CHECK_OK(xm_unlock(window));
}

TEST(an_absurd_tensor_is_refused_before_anything_is_tried) {
    XMem *pool = coarse_pool();
    xm_release(xm_empty(pool, XM_U8, XM_SHAPE(1)));
    size_t system_calls = xm_pool_stat(pool, XM_SYSTEM_CALLS);
    CHECK_NULL(xm_empty(pool, XM_F32, XM_SHAPE(99999, 99999, 99999)), XM_ERR_NO_MEMORY, "3999880001199996");
    CHECK_LIVE(pool, 0, 0);
    CHECK_EQUAL(xm_pool_stat(pool, XM_SYSTEM_CALLS), system_calls);
}
