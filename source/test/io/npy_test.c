/* The npy format, in the forms that NumPy reads but does not write. source/test/numpy/ has the others. */
#include <string.h>

#include "test/support/folder.h"
#include "test/support/sample.h"

SUITE("io/npy", ON_ALL);

static const char *put_npy(char version, const char *dict, const void *data, size_t bytes) {
    size_t length = strlen(dict);
    char *contents = test_buffer(12 + length + bytes);
    char *end = mempcpy(contents, (char[]){'\x93', 'N', 'U', 'M', 'P', 'Y', version, 0}, 8);
    end = mempcpy(end, &length, version == 1 ? 2 : 4);
    end = mempcpy(mempcpy(end, dict, length), data, bytes);
    return put_file("array.npy", contents, (size_t)(end - contents));
}

TEST(a_header_may_be_spelled_in_many_ways) {
    static const char *const dicts[] = {
        "{'descr': '<i4', 'fortran_order': False, 'shape': (1, 2), }\n",
        "{\"shape\":(1,2,),\"fortran_order\":True,\"descr\":\"=i4\"}",
        " { 'fortran_order' : False ,\r\n 'shape' : ( 1L , 2L ) , 'descr' : 'i4' }  \n",
    };
    for (size_t i = 0; i < COUNT_OF(dicts); i++) {
        XTensor *tensor =
            xm_load_npy(put_npy((char)(i + 1), dicts[i], (int32_t[]){7, 8, 9}, 12), test_pool());
        CHECK_SHAPE(tensor, XM_SHAPE(1, 2));
        CHECK_I32(tensor, 7, 8);
    }
}

TEST(big_endian_columns_load_as_a_view) {
    const char *path = put_npy(1, "{'descr':'>u2','fortran_order':True,'shape':(2,3)}", "AaBbCcDdEeFf", 12);
    CHECK_HOLDS(xm_load_npy(path, test_pool()), "aAcCeEbBdDfF", 12);
    CHECK_HOLDS(load_one(path, "", test_pool()), "aAcCeEbBdDfF", 12);
}

TEST_WITH(a_broken_header_is_refused_with_its_cause, ON_CPU) {
    static const char *const lies[][2] = {
        {"{'descr':'<f4','fortran_order':False,'shape':(1000,1000)}", "takes 4000000 bytes"},
        {"{'descr':'<f4','fortran_order':False,'shape':(4611686018427387905,)}", "overflows"},
        {"{'descr':'<f4','fortran_order':False,'shape':(99999999999999999999,)}", "overflows"},
        {"{'descr':'<f4','fortran_order':False,'shape':(-1,)}", "a dimension"},
        {"{'descr':'<f4','fortran_order':0,'shape':()}", "True or False"},
        {"{'descr':'<f4','fortran_order':False}", "lacks one of"},
        {"{'descr':'<f4','descr':'<f4'}", "repeated key"},
        {"{'descr':'<f4' 'shape':()}", "a comma"},
        {"{'descr':'<f4','fortran_order':False,'shape':()}x", "its end"},
        {"{'descr':[('a','<f4'", "a string"},
        {"{'descr\\", "the end of a string"},
        {"{'shape':(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)}", "limit of 32"},
    };
    for (size_t i = 0; i < COUNT_OF(lies); i++)
        CHECK_NULL(xm_load_npy(put_npy(1, lies[i][0], "data", 4), test_pool()), XM_ERR_FILE, lies[i][1]);
    CHECK_NULL(xm_load_npy(put_npy(4, "{}", "", 0), test_pool()), XM_ERR_FILE, "version is 4.0");
    CHECK_NULL(xm_load_npy(put_safetensors("other", "{}", NULL, 0), test_pool()), XM_ERR_FILE,
               "not an npy file");
    CHECK_EQUAL(xm_pool_stat(test_pool(), XM_PEAK_RESERVED_BYTES), 0);
}

TEST(lanes_become_an_axis_and_sparse_tensors_dense) {
    const char *path = path_of("saved.npy");
    CHECK_OK(xm_save_npy(path, xm_from_host(test_pool(), XM_VEC(XM_U8, 3), XM_SHAPE(2), "rgbRGB")));
    CHECK_EQUAL(contents_of(path).bytes, 128 + 6);
    CHECK_SHAPE(xm_load_npy(path, host_pool()), XM_SHAPE(2, 3));
    CHECK_HOLDS(xm_load_npy(path, host_pool()), "rgbRGB", 6);
    CHECK_OK(
        xm_save_npy(path, xm_sparse(test_pool(), XM_I32, XM_SHAPE(3), 1, (int64_t[]){1}, (int32_t[]){5})));
    CHECK_FAILS(xm_save_npy(path, xm_zeros(test_pool(), XM_BF16, XM_SCALAR)), XM_ERR_UNSUPPORTED, "bf16");
    CHECK_I32(xm_load_npy(path, host_pool()), 0, 5, 0);
}

TEST(lanes_that_would_pass_the_greatest_rank_are_not_saved) {
    const char *path = path_of("ranks.npy");
    XShape shape = {XM_MAX_RANK};
    for (int axis = 0; axis < XM_MAX_RANK; axis++)
        shape.dim[axis] = 1;
    CHECK_OK(xm_save_npy(path, xm_zeros(test_pool(), XM_U8, shape)));
    CHECK_FAILS(xm_save_npy(path, xm_zeros(test_pool(), XM_VEC(XM_U8, 2), shape)), XM_ERR_SHAPE, "lanes",
                "32 axes");
    CHECK_SHAPE(xm_load_npy(path, host_pool()), shape);
}
