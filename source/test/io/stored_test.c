/* Files that a release wrote, which every later one must load. Add to them, and never change one.
 * ties_test.c has version1.safetensors and ties.safetensors. */
#include <string.h>

#include "test/support/folder.h"
#include "test/support/sample.h"

SUITE("io/stored", ON_ALL);

#define STORED(name) "source/test/io/stored/" name

static const char BYTES[] = "\1\0\3\4\5\6\7\10\11\12\13\14\15\16\17\20";
static const char *const dtype_names[] = {"bool", "i8",      "u8",      "i16", "u16",  "i32", "u32", "i64",
                                          "u64",  "f8_e4m3", "f8_e5m2", "f16", "bf16", "f32", "f64", "c64"};
static const char *const sparse_names[] = {"turned", "flat", "waves"};
static const double WAVE[] = {1, -2, 3, -4};
static const float MATRIX[] = {0.5F, -1, 2, 3, 1e30F, -0.0F};
enum { DTYPES = COUNT_OF(dtype_names), SPARSES = COUNT_OF(sparse_names) };

static void check_is_stored(const char *path, const char *stored_path) {
    Contents written = contents_of(path);
    Contents stored = contents_of(stored_path);
    CHECK_EQUAL(written.bytes, stored.bytes);
    CHECK_BYTES(written.data, stored.data, stored.bytes);
}

TEST(saves_write_the_stored_bytes) {
    const char *path = path_of("stored");
    XTensor *dense[DTYPES];
    for (XDType i = 0; i < DTYPES; i++)
        dense[i] = xm_from_host(test_pool(), XM_BOOL + i, XM_SHAPE(2), BYTES);
    CHECK_OK(xm_save_safetensors(path, dtype_names, dense, DTYPES, NULL));
    check_is_stored(path, STORED("dtypes.safetensors"));

    XTensor *matrix = xm_sparse(test_pool(), XM_I32, XM_SHAPE(2, 3), 2, (int64_t[]){1, 3}, (int32_t[]){7, 8});
    XTensor *sparse[] = {xm_transpose(matrix, 0, 1), xm_reshape(matrix, XM_SHAPE(6)),
                         xm_sparse(test_pool(), XM_VEC(XM_C128, 2), XM_SHAPE(1), 1, (int64_t[]){0}, WAVE)};
    CHECK_OK(xm_save_safetensors(path, sparse_names, sparse, SPARSES, NULL));
    check_is_stored(path, STORED("sparse-ties.safetensors"));

    CHECK_OK(xm_save_npy(path, xm_from_host(test_pool(), XM_F32, XM_SHAPE(2, 3), MATRIX)));
    check_is_stored(path, STORED("matrix.npy"));
}

static void check_dtypes_in(const char *path) {
    XTensor *loaded[DTYPES];
    CHECK_OK(load_from(path, dtype_names, DTYPES, test_pool(), loaded));
    for (XDType i = 0; i < DTYPES; i++) {
        CHECK_EQUAL(xm_dtype(loaded[i]), XM_BOOL + i);
        CHECK_SHAPE(loaded[i], XM_SHAPE(2));
        CHECK_HOLDS(loaded[i], BYTES, 2 * xm_dtype_size(XM_BOOL + i));
    }
}

static void check_sparse_in(const char *path) {
    XTensor *loaded[SPARSES];
    CHECK_OK(load_from(path, sparse_names, SPARSES, test_pool(), loaded));
    CHECK(xm_is_sparse(loaded[0]) && xm_is_sparse(loaded[1]) && xm_is_sparse(loaded[2]));
    CHECK_SHAPE(loaded[0], XM_SHAPE(3, 2));
    CHECK_I32(loaded[0], 0, 8, 7, 0, 0, 0);
    CHECK_I32(loaded[1], 0, 7, 0, 8, 0, 0);
    CHECK_OK(xm_write(loaded[1], (int32_t[]){0, 0, 9, 0, 0, 0}, 6 * sizeof(int32_t)));
    CHECK_I32(loaded[0], 0, 0, 0, 0, 9, 0);
    CHECK_EQUAL(xm_dtype(loaded[2]), XM_VEC(XM_C128, 2));
    CHECK_HOLDS(loaded[2], WAVE, sizeof WAVE);
}

TEST(the_stored_safetensors_load) {
    check_dtypes_in(STORED("dtypes.safetensors"));
    check_sparse_in(STORED("sparse.safetensors"));
    check_sparse_in(STORED("sparse-ties.safetensors"));
}

TEST(the_stored_index_loads_as_its_shards) {
    check_dtypes_in(STORED("index.json"));
    check_sparse_in(STORED("index.json"));
    XFile *file = xm_file_open(STORED("index.json"));
    CHECK_EQUAL(xm_file_count(file), DTYPES + SPARSES);
    CHECK_TEXT(xm_file_metadata(file)[0], "total_size");
    CHECK_TEXT(xm_file_metadata(file)[1], "178");
    xm_file_close(file);
}

TEST(the_stored_npy_loads) {
    XTensor *matrix = xm_load_npy(STORED("matrix.npy"), test_pool());
    CHECK_EQUAL(xm_dtype(matrix), XM_F32);
    CHECK_SHAPE(matrix, XM_SHAPE(2, 3));
    CHECK_HOLDS(matrix, MATRIX, sizeof MATRIX);
}

/* A copy of a stored file, in which the byte after `mark` is another. */
static const char *put_with_version(const char *stored_path, const char *mark, char version) {
    Contents contents = contents_of(stored_path);
    char *found = memmem(contents.data, contents.bytes, mark, strlen(mark));
    CHECK_MADE(found);
    found[strlen(mark)] = version;
    return put_file("later", contents.data, contents.bytes);
}

TEST_WITH(a_later_version_is_refused_by_its_number, ON_CPU) {
    const char *shard = put_with_version(STORED("sparse.safetensors"), "version\\\":", '2');
    CHECK_NULL(xm_file_open(shard), XM_ERR_FILE, "version 2", "reads only up to 1");
    CHECK_NULL(xm_file_open(put_json("index", "{'weight_map':{'flat':'later'}}")), XM_ERR_FILE,
               "index: later: ", "version 2");
    CHECK_NULL(xm_file_open(put_with_version(STORED("matrix.npy"), "NUMPY", 4)), XM_ERR_FILE,
               "npy version is 4.0");
}
