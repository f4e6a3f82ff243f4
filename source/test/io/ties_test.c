/* Tied and sparse tensors, lanes and c128: what the convention adds to safetensors. */
#include <string.h>

#include "io/ties.h"
#include "test/support/folder.h"
#include "test/support/sample.h"

SUITE("io/ties", ON_ALL);

enum { MOST = 8 };
static const char *const letters[MOST] = {"a", "b", "c", "d", "e", "f", "g", "h"};

static void check_same(const XTensor *actual, const XTensor *expected) {
    CHECK_SHAPE(actual, xm_shape(expected));
    CHECK_EQUAL(xm_dtype(actual), xm_dtype(expected));
    CHECK_EQUAL(xm_is_sparse(actual), xm_is_sparse(expected));
    CHECK_EQUAL(xm_stored_count(actual), xm_stored_count(expected));
    size_t bytes = tensor_bytes(expected);
    void *values = test_buffer(bytes);
    CHECK_OK(xm_read(expected, values, bytes));
    CHECK_HOLDS(actual, values, bytes);
}

/* Returns the bytes of data in the file. */
static size_t round_trip(XTensor *const *saved, size_t count, XTensor **loaded) {
    const char *path = path_of("ties");
    CHECK_OK(xm_save_safetensors(path, letters, saved, count, NULL));
    CHECK_OK(load_from(path, letters, count, test_pool(), loaded));
    for (size_t i = 0; i < count; i++)
        check_same(loaded[i], saved[i]);
    Contents contents = contents_of(path);
    return contents.bytes - sizeof(uint64_t) - *(uint64_t *)contents.data;
}

/* A write through each tensor must show in the others exactly as it does among those that were saved. */
static void check_tied_alike(XTensor *const *saved, XTensor *const *loaded, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (tensor_repeats(saved[i]))
            continue;
        size_t bytes = tensor_bytes(saved[i]);
        void *values = test_buffer(bytes);
        random_fill(values, bytes);
        CHECK_OK(xm_write(saved[i], values, bytes));
        CHECK_OK(xm_write(loaded[i], values, bytes));
        for (size_t j = 0; j < count; j++)
            check_same(loaded[j], saved[j]);
    }
}

static size_t own_bytes(const XTensor *tensor) {
    size_t key_bytes = xm_is_sparse(tensor) ? sizeof(int64_t) : 0;
    size_t bytes = (size_t)xm_stored_count(tensor) * (tensor->element_bytes + key_bytes);
    return xm_dtype(tensor) == XM_F6_E2M3 ? bytes * 6 / 8 : bytes;
}

/* Returns the bytes of memory that the loaded tensors take. The file has each whole, and nothing else. */
static size_t loaded_bytes(XTensor *const *saved, size_t count) {
    XTensor *loaded[MOST];
    size_t in_file = round_trip(saved, count, loaded);
    size_t in_memory = 0;
    for (size_t i = 0; i < count; i++) {
        in_file -= own_bytes(saved[i]);
        size_t first = 0;
        while (loaded[first]->storage != loaded[i]->storage)
            first++;
        if (first == i)
            in_memory += xm_is_sparse(loaded[i]) ? own_bytes(loaded[i]) : loaded[i]->storage->bytes;
    }
    CHECK_EQUAL(in_file, 0);
    check_tied_alike(saved, loaded, count);
    return in_memory;
}

#define LOADED_BYTES(...) loaded_bytes((XTensor *[]){__VA_ARGS__}, COUNT_OF(((XTensor *[]){__VA_ARGS__})))

TEST(shared_elements_are_loaded_once_and_others_not_at_all) {
    XTensor *matrix = sample_of(test_pool(), XM_U8, XM_SHAPE(6, 10)).tensor;
    XTensor *left = xm_slice(matrix, 1, 0, 4, 1);
    CHECK_EQUAL(LOADED_BYTES(matrix, matrix), 60);
    CHECK_EQUAL(LOADED_BYTES(xm_transpose(matrix, 0, 1), left, matrix), 60);
    CHECK_EQUAL(LOADED_BYTES(left), 24);
    CHECK_EQUAL(LOADED_BYTES(left, left, xm_transpose(left, 0, 1), xm_slice(left, 0, 1, 6, 2)), 24);
    CHECK_EQUAL(LOADED_BYTES(left, xm_slice(matrix, 1, 4, 6, 1)), 36);
    CHECK_EQUAL(LOADED_BYTES(xm_slice(matrix, 0, 1, 3, 1), xm_slice(matrix, 0, 2, 5, 1)), 40);
    CHECK_EQUAL(LOADED_BYTES(matrix, xm_expand(matrix, XM_SHAPE(9, 6, 10)), xm_slice(matrix, 0, 3, 3, 1)),
                60);
}

TEST(gaps_repeats_and_packed_values_come_back_tied) {
    XTensor *matrix = sample_of(test_pool(), XM_U8, XM_SHAPE(6, 10)).tensor;
    XTensor *row = xm_select(matrix, 0, 2);
    CHECK_EQUAL(LOADED_BYTES(row, xm_select(matrix, 1, 3)), 51);
    CHECK_EQUAL(LOADED_BYTES(xm_expand(row, XM_SHAPE(3, 10)), xm_expand(row, XM_SHAPE(2, 10))), 10);
    XTensor *narrow = xm_from_host(test_pool(), XM_F6_E2M3, XM_SHAPE(5), "\1\2\3\4\5");
    CHECK_EQUAL(LOADED_BYTES(xm_slice(narrow, 0, 1, 5, 1), xm_slice(narrow, 0, 0, 4, 1)), 5);
}

static bool are_tied(const XTensor *a, const XTensor *b) {
    return a->storage == b->storage;
}

/* The last byte of the file is changed, as by a program that keeps the metadata. */
TEST(stored_values_that_differ_undo_a_tie) {
    XTensor *matrix = sample_of(test_pool(), XM_U8, XM_SHAPE(1100, 1000)).tensor;
    XTensor *corner = xm_slice(xm_slice(matrix, 0, 0, 3, 1), 1, 0, 4, 1);
    XTensor *sparse = xm_sparse(test_pool(), XM_U8, XM_SHAPE(2, 2), 1, (int64_t[]){1}, "x");
    XTensor *pairs[][2] = {{matrix, matrix},
                           {xm_slice(matrix, 0, 1, 3, 1), xm_slice(matrix, 0, 0, 2, 1)},
                           {corner, xm_transpose(corner, 0, 1)},
                           {corner, xm_expand(corner, XM_SHAPE(2, 3, 4))},
                           {sparse, sparse}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        test_context("pair %zu", i);
        XTensor *loaded[2];
        round_trip(pairs[i], 2, loaded);
        CHECK(are_tied(loaded[0], loaded[1]));
        Contents contents = contents_of(path_of("ties"));
        contents.data[contents.bytes - 1] ^= 1;
        const char *path = put_file("changed", contents.data, contents.bytes);
        CHECK_OK(load_from(path, letters, 2, test_pool(), loaded));
        CHECK(!are_tied(loaded[0], loaded[1]));
        check_same(loaded[0], pairs[i][0]);
        size_t bytes = tensor_bytes(loaded[1]);
        if (xm_is_sparse(loaded[1]))
            CHECK_HOLDS(loaded[1], "\0y\0\0", bytes);
        else
            CHECK_HOLDS(loaded[1], contents.data + contents.bytes - bytes, bytes);
    }
}

TEST(clones_and_the_members_of_a_pack_are_not_tied) {
    XTensor *members[] = {sample_new(test_pool(), 5).tensor, sample_new(test_pool(), 7).tensor};
    XTensor *clone = xm_clone(members[0]);
    CHECK_MADE(xm_lock(clone, XM_READ));
    CHECK_MADE(xm_lock(members[0], XM_READ));
    CHECK_EQUAL(round_trip((XTensor *[]){members[0], clone}, 2, (XTensor *[2]){0}), 10);
    CHECK(xm_unlock(clone) == XM_OK && xm_unlock(members[0]) == XM_OK);
    XTensor *flat = xm_pack(members, 2);
    CHECK_EQUAL(LOADED_BYTES(members[0], members[1]), 12);
    CHECK_EQUAL(LOADED_BYTES(members[1], flat), xm_element_count(flat));
    CHECK_EQUAL(LOADED_BYTES(xm_slice(members[1], 0, 1, 4, 1), xm_slice(members[1], 0, 3, 6, 1)), 5);
}

static XTensor *random_view(XTensor *tensor) {
    for (size_t steps = random_below(4); steps > 0; steps--) {
        int axis = (int)random_below(3);
        if (random_below(3) == 0)
            tensor = xm_transpose(tensor, axis, (int)random_below(3));
        else
            tensor = xm_slice(tensor, axis, random_between(0, 2), random_between(2, 6), random_between(1, 2));
    }
    return tensor;
}

TEST(random_views_come_back_tied_as_they_were) {
    for (int round = 0; round < 60; round++) {
        test_context("round %d", round);
        XScope scope = xm_scope_begin();
        XTensor *whole =
            sample_of(test_pool(), sample_dtypes[random_below(SAMPLE_DTYPES)], XM_SHAPE(3, 4, 5)).tensor;
        XTensor *views[4] = {random_view(whole)};
        for (size_t i = 1; i < COUNT_OF(views); i++)
            views[i] =
                random_view(random_below(4) ? views[random_below(i)] : xm_reshape(whole, XM_SHAPE(5, 6, 2)));
        loaded_bytes(views, COUNT_OF(views));
        CHECK_OK(xm_save_safetensors(path_of("ties"), letters, views, COUNT_OF(views), NULL));
        XTensor *some[2];
        CHECK_OK(load_from(path_of("ties"), NAMES("d", "b"), 2, test_pool(), some));
        check_tied_alike((XTensor *[]){views[3], views[1]}, some, 2);
        xm_scope_end(scope);
    }
}

/* Pair by pair, each of these lists would take seconds. */
TEST_WITH(long_lists_of_views_of_one_matrix_are_tied_rightly, ON_CPU) {
    enum { COUNT = 20000 };
    XTensor *matrix = counting_tensor(test_pool(), XM_SHAPE(2, COUNT));
    XTensor **views = test_buffer(COUNT * sizeof(XTensor *));
    Tie *ties = test_buffer(COUNT * sizeof(Tie));
    for (int64_t width = 1; width <= 2; width++) {
        for (int64_t i = 0; i < COUNT; i++)
            views[i] = xm_slice(matrix, 1, i, i + width, 1);
        memset(ties, 0, COUNT * sizeof(Tie));
        CHECK_OK(ties_find(views, COUNT, ties));
        for (size_t i = 0; i < COUNT; i++)
            CHECK_EQUAL(ties[i].leader, width == 1 ? i : 0);
    }
    XTensor *halves[] = {xm_slice(matrix, 1, 0, COUNT, 2), xm_slice(matrix, 1, 1, COUNT, 2)};
    for (size_t i = 0; i < COUNT; i++)
        views[i] = halves[i % 2];
    memset(ties, 0, COUNT * sizeof(Tie));
    CHECK_OK(ties_find(views, COUNT, ties));
    for (size_t i = 0; i < COUNT; i++)
        CHECK(ties[i].leader == i % 2 && ties[i].shares);
}

static XTensor *random_box(XTensor *tensor) {
    for (int axis = 0; axis < 3; axis++) {
        int64_t start = random_between(0, 5);
        tensor = xm_slice(tensor, axis, start, start + random_between(1, 6), random_between(1, 3));
    }
    return tensor;
}

static void join_earlier(XTensor *const *views, size_t *groups, size_t last) {
    groups[last] = last;
    for (size_t j = 0; j < last; j++)
        if (tensors_overlap(views[last], views[j]))
            for (size_t k = 0, old = groups[j]; k < last; k++)
                groups[k] = groups[k] == old ? last : groups[k];
}

/* Two tensors are of one group exactly if a chain of overlaps leads from one to the other. */
TEST_WITH(groups_are_those_that_all_pairs_give, ON_CPU) {
    XTensor *whole = counting_tensor(test_pool(), XM_SHAPE(6, 6, 6));
    for (int round = 0; round < 2000; round++) {
        test_context("round %d", round);
        XScope scope = xm_scope_begin();
        XTensor *views[MOST];
        size_t groups[MOST];
        for (size_t i = 0; i < MOST; i++) {
            views[i] = random_box(random_below(4) ? whole : xm_reshape(whole, XM_SHAPE(9, 3, 8)));
            join_earlier(views, groups, i);
        }
        Tie ties[MOST] = {0};
        CHECK_OK(ties_find(views, MOST, ties));
        for (size_t i = 0; i < MOST; i++) {
            for (size_t j = 0; j < i; j++)
                CHECK_EQUAL(ties[i].leader == ties[j].leader, groups[i] == groups[j]);
        }
        xm_scope_end(scope);
    }
}

static XTensor *wrapped(XDType dtype, XShape shape, const int64_t *strides, char *data) {
    return xm_wrap(test_device(), dtype, shape, strides, data, NULL, NULL);
}

TEST(wrapped_tensors_are_tied_by_their_addresses) {
    XTensor *owner = counting_tensor(test_pool(), XM_SHAPE(12));
    char *data = xm_lock(owner, XM_READ_WRITE);
    XTensor *matrix = wrapped(XM_I32, XM_SHAPE(3, 4), NULL, data);
    XTensor *turned = wrapped(XM_I32, XM_SHAPE(4, 3), (int64_t[]){1, 4}, data);
    XTensor *head = wrapped(XM_I32, XM_SHAPE(5), NULL, data + 4);
    XTensor *tail = wrapped(XM_I32, XM_SHAPE(5), NULL, data + 16);
    CHECK_EQUAL(LOADED_BYTES(turned, matrix, owner), 48);
    CHECK_EQUAL(LOADED_BYTES(tail, head), 32);
    XTensor *as_bytes = wrapped(XM_U8, XM_SHAPE(48), NULL, data);
    CHECK_EQUAL(round_trip((XTensor *[]){matrix, as_bytes}, 2, (XTensor *[2]){0}), 96);
    CHECK_EQUAL(round_trip((XTensor *[]){matrix, xm_clone(matrix)}, 2, (XTensor *[2]){0}), 96);
    CHECK_OK(xm_sync(test_device()));
    CHECK_OK(xm_unlock(owner));
}

TEST(sparse_tensors_come_back_sparse_and_tied) {
    XTensor *sparse =
        xm_sparse(test_pool(), XM_I16, XM_SHAPE(3, 1, 4), 3, (int64_t[]){11, 0, 6}, (int16_t[]){1, 2, 3});
    CHECK_EQUAL(LOADED_BYTES(xm_transpose(sparse, 0, 2), xm_reshape(sparse, XM_SHAPE(2, 6))), 30);
    XTensor *saved[] = {
        xm_sparse(test_pool(), XM_VEC(XM_C128, 2), XM_SHAPE(2), 1, (int64_t[]){1}, (double[]){1, 2, 3, 4}),
        xm_sparse(test_pool(), XM_F32, XM_SHAPE(4, 4), 0, NULL, NULL),
        xm_sparse(test_pool(), XM_F32, XM_SHAPE(4, 0), 0, NULL, NULL),
        xm_sparse(test_pool(), XM_U8, XM_SCALAR, 1, (int64_t[]){0}, "x")};
    CHECK_EQUAL(round_trip(saved, 4, (XTensor *[4]){0}), 49);
}

TEST(a_vast_sparse_tensor_with_a_rival_for_the_name_of_its_keys_comes_back) {
    const int64_t side = INT64_C(1) << 31;
    XTensor *saved[] = {
        xm_sparse(test_pool(), XM_F64, XM_SHAPE(side, side), 1, (int64_t[]){side + 5}, (double[]){9}),
        counting_tensor(test_pool(), XM_SHAPE(2))};
    CHECK_OK(xm_save_safetensors(path_of("vast"), NAMES("s", "s.keys"), saved, 2, NULL));
    double value = 0;
    CHECK_OK(xm_get_element(load_one(path_of("vast"), "s", test_pool()), 2, (int64_t[]){1, 5}, &value, 8));
    CHECK_NEAR(value, 9, 0);
    CHECK_I32(load_one(path_of("vast"), "s.keys", test_pool()), 0, 1);
}

/* ---- version 1, which must load for good ---- */

static const char FIXTURE[] = "source/test/io/version1.safetensors";
static const char FIXTURE_OF_TIES[] = "source/test/io/stored/ties.safetensors";
static const char *const fixture_names[MOST] = {"weight", "tied", "turned", "head",
                                                "tail",   "few",  "pixels", "wave"};

static void make_fixture_tensors(XTensor **tensors) {
    XTensor *weight = counting_tensor(test_pool(), XM_SHAPE(2, 3));
    XTensor *line = counting_tensor(test_pool(), XM_SHAPE(6));
    XTensor *all[MOST] = {
        weight,
        weight,
        xm_transpose(weight, 0, 1),
        xm_slice(line, 0, 1, 4, 1),
        xm_slice(line, 0, 3, 6, 2),
        xm_sparse(test_pool(), XM_F32, XM_SHAPE(3, 4), 2, (int64_t[]){1, 10}, (float[]){0.5F, -2}),
        xm_from_host(test_pool(), XM_VEC(XM_U8, 4), XM_SHAPE(2), "rgbaRGBA"),
        xm_from_host(test_pool(), XM_C128, XM_SHAPE(1), (double[]){1, -1})};
    memcpy(tensors, all, sizeof all);
}

TEST(the_fixture_has_the_bytes_that_a_save_writes) {
    XTensor *tensors[MOST];
    make_fixture_tensors(tensors);
    CHECK_OK(
        xm_save_safetensors(path_of("fixture"), fixture_names, tensors, MOST, NAMES("note", "text", NULL)));
    Contents written = contents_of(path_of("fixture"));
    Contents fixture = contents_of(FIXTURE_OF_TIES);
    CHECK_EQUAL(written.bytes, fixture.bytes);
    CHECK_BYTES(written.data, fixture.data, fixture.bytes);
}

static void check_fixture(const char *path, const char *expected_listing) {
    XTensor *expected[MOST];
    XTensor *loaded[MOST];
    make_fixture_tensors(expected);
    CHECK_OK(load_from(path, fixture_names, MOST, test_pool(), loaded));
    for (size_t i = 0; i < MOST; i++)
        check_same(loaded[i], expected[i]);
    check_tied_alike(expected, loaded, 5);
    CHECK_I32(load_one(path, "tail", test_pool()), 3, 5);

    XFile *file = xm_file_open(path);
    char *listing = test_buffer(KIB);
    XFileEntry entry;
    for (size_t i = 0; i < xm_file_count(file) && xm_file_entry(file, i, &entry) == XM_OK; i++)
        sprintf(strchr(listing, '\0'), "%s %zu%s%s, ", entry.name, entry.bytes, entry.sparse ? "s" : " ",
                entry.tied_to ? entry.tied_to : "");
    for (const char *const *text = xm_file_metadata(file); *text; text++)
        sprintf(strchr(listing, '\0'), "%s;", *text);
    CHECK_TEXT(listing, expected_listing);
    xm_file_close(file);
}

TEST(the_fixtures_load_with_their_values_and_ties) {
    check_fixture(FIXTURE,
                  "wave 16 , weight 24 , tied 0 weight, turned 0 weight, head 20 , tail 0 head, few 24s, "
                  "pixels 8 , note;text;");
    check_fixture(FIXTURE_OF_TIES,
                  "wave 16 , weight 24 , tied 24 weight, turned 24 weight, head 12 , tail 8 head, "
                  "few 24s, pixels 8 , note;text;format;pt;");
}
