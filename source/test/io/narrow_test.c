/* The types of safetensors that are stored and moved, and never computed in. */
#include <string.h>

#include "io/packing.h"
#include "tensor/tensor.h"
#include "test/support/folder.h"
#include "test/support/sample.h"

SUITE("io/narrow", ON_ALL);

static void check_data_is(const char *path, const void *data, size_t bytes) {
    Contents contents = contents_of(path);
    CHECK_EQUAL(contents.bytes, sizeof(uint64_t) + *(uint64_t *)contents.data + bytes);
    CHECK_BYTES(contents.data + contents.bytes - bytes, data, bytes);
}

TEST(each_type_is_loaded_flushed_and_saved_bit_for_bit) {
    static const char STORED[] = "\x21\x43\xe5";
    static const struct {
        const char *description;
        XDType dtype;
        int64_t rows, columns;
        const char *values;
    } cases[] = {
        {"'dtype':'F8_E8M0','shape':[1,3]", XM_F8_E8M0, 1, 3, STORED},
        {"'dtype':'F8_E4M3FNUZ','shape':[1,3]", XM_F8_E4M3FNUZ, 1, 3, STORED},
        {"'dtype':'F8_E5M2FNUZ','shape':[1,3]", XM_F8_E5M2FNUZ, 1, 3, STORED},
        {"'dtype':'F4','shape':[3,2]", XM_F4_E2M1X2, 3, 1, STORED},
        {"'dtype':'F4','shape':[2,3]", XM_F4_E2M1, 2, 3, "\1\2\3\4\5\16"},
        {"'dtype':'F6_E2M3','shape':[1,4]", XM_F6_E2M3, 1, 4, "\x21\x0c\x14\x39"},
        {"'dtype':'F6_E3M2','shape':[4,1]", XM_F6_E3M2, 4, 1, "\x21\x0c\x14\x39"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        test_context("%s", cases[i].description);
        char header[100];
        sprintf(header, "{'a':{%s,'data_offsets':[0,3]}}", cases[i].description);
        XTensor *tensor = load_one(put_safetensors("theirs", header, STORED, 3), "a", test_pool());
        CHECK_EQUAL(xm_dtype(tensor), cases[i].dtype);
        CHECK_SHAPE(tensor, XM_SHAPE(cases[i].rows, cases[i].columns));
        CHECK_OK(save_one(path_of("ours"), "a", tensor));
        check_data_is(path_of("ours"), STORED, 3);
        CHECK_MADE(strstr(contents_of(path_of("ours")).data + 8,
                          contents_of(put_json("expected", header + 1)).data));
        CHECK_OK(xm_flush(&tensor, 1, pinned_pool()));
        CHECK_HOLDS(tensor, cases[i].values, strlen(cases[i].values));
    }
}

static XTensor *random_values(XDType dtype, int64_t rows, int64_t columns) {
    size_t bytes = (size_t)(rows * columns) * xm_dtype_size(dtype);
    uint8_t *values = test_buffer(bytes);
    random_fill(values, bytes);
    for (size_t i = 0; packed_bits(dtype) > 0 && i < bytes; i++)
        values[i] = (uint8_t)(values[i] >> (8 - packed_bits(dtype)));
    return xm_from_host(test_pool(), dtype, XM_SHAPE(rows, columns), values);
}

static void check_comes_back(XTensor *saved) {
    CHECK_OK(save_one(path_of("narrow"), "a", saved));
    XTensor *loaded = load_one(path_of("narrow"), "a", test_pool());
    CHECK_EQUAL(xm_dtype(loaded), xm_dtype(saved));
    CHECK_SHAPE(loaded, xm_shape(saved));
    void *values = test_buffer(tensor_bytes(saved));
    CHECK_OK(xm_read(saved, values, tensor_bytes(saved)));
    CHECK_HOLDS(loaded, values, tensor_bytes(saved));
}

TEST(views_lanes_and_sparse_tensors_come_back_as_they_were) {
    for (XDType scalar = XM_F8_E8M0; scalar <= XM_F6_E3M2; scalar++) {
        test_context("%s", xm_dtype_name(scalar));
        check_comes_back(xm_transpose(random_values(scalar, 4, 5), 0, 1));
        check_comes_back(random_values(XM_VEC(scalar, 2), 2, 3));
        check_comes_back(random_values(scalar, 0, 3));
        check_comes_back(xm_sparse(test_pool(), scalar, XM_SHAPE(9), 4, (int64_t[]){0, 3, 4, 8}, "\1\2\3\4"));
    }
}

/* Its first slab ends within a byte. */
TEST(a_large_tensor_is_packed_across_its_parts) {
    check_comes_back(xm_slice(random_values(XM_F6_E3M2, 8400, 1002), 1, 0, 999, 1));
}

TEST(what_the_format_cannot_hold_is_refused_with_its_cause) {
    CHECK_FAILS(save_one(path_of("odd"), "a", random_values(XM_F6_E2M3, 2, 3)), XM_ERR_SHAPE,
                "whole number of bytes");
    CHECK_FAILS(save_one(path_of("odd"), "a", xm_zeros(test_pool(), XM_F4_E2M1X2, XM_SCALAR)), XM_ERR_SHAPE,
                "no last axis");
    CHECK_NULL(xm_file_open(
                   put_safetensors("odd", "{'a':{'dtype':'F4','shape':[3],'data_offsets':[0,2]}}", "xy", 2)),
               XM_ERR_FILE, "whole number of bytes");
    CHECK_FAILS(xm_save_npy(path_of("odd"), random_values(XM_F8_E8M0, 1, 1)), XM_ERR_UNSUPPORTED, "f8_e8m0");
}
