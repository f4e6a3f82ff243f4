#include "tensor/element.h"
#include "test/core/reference.h"

SUITE("core/to_sparse", ON_ALL);

static void check_round_trip(XDType dtype, XShape shape, double density) {
    XTensor *dense = scattered_view(dtype, shape);
    size_t size = xm_dtype_size(dtype);
    size_t count = (size_t)xm_element_count(dense);
    unsigned char *bytes = test_buffer(count * size + 1);
    int64_t entries = 0;
    for (size_t i = 0; i < count; i++) {
        if (random_unit() < density) {
            bytes[i * size + random_below(size)] = 1; /* in a float, as little as the least subnormal */
            entries++;
        }
    }
    CHECK_OK(xm_write(dense, bytes, count * size));
    XTensor *sparse = xm_to_sparse(dense);
    CHECK(xm_is_sparse(sparse) && xm_pool_of(sparse) == test_pool());
    CHECK_EQUAL(xm_stored_count(sparse), entries);
    CHECK_SAME(sparse, dense);
    CHECK_SAME(xm_to_dense(sparse), dense);
}

TEST(views_of_every_dtype_keep_their_values) {
    for (XDType scalar = XM_BOOL; scalar <= XM_C128; scalar++) {
        for (int rank = 0; rank < 4; rank++) {
            XDType dtype = XM_VEC(scalar, rank % 2 ? 3 : 1);
            test_context("%s, rank %d", dtype_text(dtype).text, rank);
            check_round_trip(dtype, random_shape(rank, 9), random_unit());
        }
    }
}

TEST(none_some_or_all_of_many_tiles_are_stored) {
    check_round_trip(XM_F32, XM_SHAPE(5, 0), 1);
    check_round_trip(XM_F32, XM_SHAPE(71, 93), 0);
    check_round_trip(XM_F32, XM_SHAPE(71, 93), 1);
    check_round_trip(XM_U8, XM_SHAPE(701, 933), 0.01);
}

TEST(nan_is_stored_and_negative_zero_is_not) {
    XTensor *sparse = xm_to_sparse(f32_tensor(XM_SHAPE(3), (float[]){-0.0F, NAN, 0}));
    CHECK_EQUAL(xm_stored_count(sparse), 1);
    CHECK_SAME(sparse, f32_tensor(XM_SHAPE(3), (float[]){0, NAN, 0}));
}

TEST(a_sparse_tensor_is_cloned) {
    XTensor *sparse = xm_sparse(test_pool(), XM_F32, XM_SHAPE(2), 1, (int64_t[]){1}, (float[]){2});
    XTensor *clone = xm_to_sparse(sparse);
    CHECK_OK(xm_write(sparse, (float[]){7, 8}, 2 * sizeof(float)));
    CHECK_SAME(clone, f32_tensor(XM_SHAPE(2), (float[]){0, 2}));
}

TEST_WITH(only_the_count_crosses_the_bus, ON_DEVICES) {
    XTensor *dense = random_view(XM_F32, XM_SHAPE(50, 50));
    uint64_t before = xm_bytes_moved(XM_GPU_TO_HOST) + xm_bytes_moved(XM_HOST_TO_GPU);
    CHECK_MADE(xm_to_sparse(dense));
    CHECK_EQUAL(xm_bytes_moved(XM_GPU_TO_HOST) + xm_bytes_moved(XM_HOST_TO_GPU) - before, sizeof(int64_t));
}
