#include <stdio.h>
#include <string.h>

#include "test/harness.h"

SUITE("tensor/print", ON_ALL);

static const char *printed(const XTensor *tensor) {
    const size_t room = 64 * KIB;
    char *text = test_buffer(room + 1);
    FILE *file = fmemopen(text, room, "w");
    CHECK_MADE(file);
    XStatus status = xm_print(tensor, file);
    fclose(file);
    CHECK_OK(status);
    return text;
}

static const char *values_of(const XTensor *tensor) {
    const char *heading_end = strchr(printed(tensor), '\n');
    CHECK_MADE(heading_end);
    return heading_end + 1;
}

static XTensor *counting(XShape shape, size_t count) {
    int32_t *values = test_buffer(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (int32_t)i;
    return xm_from_host(test_pool(), XM_I32, shape, values);
}

TEST(the_heading_names_dtype_shape_and_device) {
    char expected[64] = "i32[2] on cpu\n[0, 1]\n";
    if (test_device() != XM_CPU)
        snprintf(expected, sizeof expected, "i32[2] on gpu %d\n[0, 1]\n", test_device());
    CHECK_TEXT(printed(counting(XM_SHAPE(2), 2)), expected);
}

TEST(small_tensors_are_shown_whole) {
    CHECK_TEXT(values_of(xm_from_host(test_pool(), XM_F32, XM_SCALAR, (float[]){0.1F})), "0.1\n");
    CHECK_TEXT(values_of(xm_zeros(test_pool(), XM_F32, XM_SHAPE((int64_t)1 << 40, 0))), "[]\n");
    CHECK_TEXT(values_of(counting(XM_SHAPE(8), 8)), "[0, 1, 2, 3, 4, 5, 6, 7]\n");
    CHECK_TEXT(values_of(xm_transpose(counting(XM_SHAPE(2, 3), 6), 0, 1)), "[[0, 3],\n [1, 4],\n [2, 5]]\n");
    CHECK_TEXT(values_of(counting(XM_SHAPE(2, 2, 1), 4)), "[[[0],\n  [1]],\n\n [[2],\n  [3]]]\n");
}

TEST(lanes_are_grouped_and_many_are_cut) {
    CHECK_TEXT(values_of(xm_from_host(test_pool(), XM_VEC(XM_U8, 2), XM_SHAPE(2), (uint8_t[]){1, 2, 3, 4})),
               "[(1, 2), (3, 4)]\n");
    CHECK_TEXT(values_of(xm_from_host(test_pool(), XM_VEC(XM_U8, 20), XM_SCALAR, (uint8_t[20]){1, [19] = 9})),
               "(1, 0, 0, ..., 0, 0, 9)\n");
}

TEST(of_a_large_tensor_only_the_edges_are_read) {
    XTensor *view = xm_slice(counting(XM_SHAPE(100, 100), 10000), 0, 1, 100, 2);
    uint64_t before = xm_bytes_moved(XM_GPU_TO_HOST);
    CHECK_TEXT(values_of(view), "[[100, 101, 102, ..., 197, 198, 199],\n"
                                " [300, 301, 302, ..., 397, 398, 399],\n"
                                " [500, 501, 502, ..., 597, 598, 599],\n"
                                " ...,\n"
                                " [9500, 9501, 9502, ..., 9597, 9598, 9599],\n"
                                " [9700, 9701, 9702, ..., 9797, 9798, 9799],\n"
                                " [9900, 9901, 9902, ..., 9997, 9998, 9999]]\n");
    CHECK_BETWEEN(xm_bytes_moved(XM_GPU_TO_HOST) - before, 0, 36 * sizeof(int32_t));
}

TEST(the_highest_rank_stays_short) {
    XShape shape = {.rank = XM_MAX_RANK};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = 3;
    const char *text = values_of(xm_expand(counting(XM_SHAPE(3), 3), shape));
    CHECK(strstr(text, "[0, 1, 2]") && strstr(text, "...]"));
}

TEST(a_sparse_tensor_shows_its_entries_whatever_its_size) {
    const int64_t side = (int64_t)1 << 30;
    XTensor *sparse = xm_sparse(test_pool(), XM_F32, XM_SHAPE(side, side), 2, (int64_t[]){5 * side + 7, 2},
                                (float[]){1.5F, -1});
    CHECK(strstr(printed(sparse), "sparse f32") && strstr(printed(sparse), "2 entries"));
    CHECK_TEXT(values_of(sparse), "[0, 2] -1\n[5, 7] 1.5\n");
    CHECK_TEXT(values_of(xm_transpose(sparse, 0, 1)), "[2, 0] -1\n[7, 5] 1.5\n");
    CHECK_TEXT(values_of(xm_sparse(test_pool(), XM_F32, XM_SHAPE(side), 0, NULL, NULL)), "");
    CHECK_TEXT(values_of(xm_to_sparse(counting(XM_SHAPE(100), 100))),
               "[1] 1\n[2] 2\n[3] 3\n...\n[97] 97\n[98] 98\n[99] 99\n");
}

TEST(a_file_that_takes_no_output_is_an_error) {
    XTensor *tensor = counting(XM_SHAPE(2), 2);
    CHECK_FAILS(xm_print(tensor, NULL), XM_ERR_ARGUMENT, "xm_print", "NULL");
    const char *const modes[] = {"r", "w"};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        FILE *file = fmemopen(test_buffer(4), 4, modes[i]);
        CHECK_MADE(file);
        XStatus status = xm_print(tensor, file);
        fclose(file);
        CHECK_FAILS(status, XM_ERR_FILE, "cannot write");
    }
}
