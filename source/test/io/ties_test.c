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

static size_t stored_bytes(XTensor *const *saved, size_t count) {
    XTensor *loaded[MOST];
    size_t bytes = round_trip(saved, count, loaded);
    check_tied_alike(saved, loaded, count);
    return bytes;
}

#define STORED_BYTES(...) stored_bytes((XTensor *[]){__VA_ARGS__}, COUNT_OF(((XTensor *[]){__VA_ARGS__})))

TEST(shared_elements_are_stored_once_and_others_not_at_all) {
    XTensor *matrix = sample_of(test_pool(), XM_U8, XM_SHAPE(6, 10)).tensor;
    XTensor *left = xm_slice(matrix, 1, 0, 4, 1);
    CHECK_EQUAL(STORED_BYTES(matrix, matrix), 60);
    CHECK_EQUAL(STORED_BYTES(xm_transpose(matrix, 0, 1), left, matrix), 60);
    CHECK_EQUAL(STORED_BYTES(left), 24);
    CHECK_EQUAL(STORED_BYTES(left, left, xm_transpose(left, 0, 1), xm_slice(left, 0, 1, 6, 2)), 24);
    CHECK_EQUAL(STORED_BYTES(left, xm_slice(matrix, 1, 4, 6, 1)), 36);
    CHECK_EQUAL(STORED_BYTES(xm_slice(matrix, 0, 1, 3, 1), xm_slice(matrix, 0, 2, 5, 1)), 40);
    CHECK_EQUAL(STORED_BYTES(matrix, xm_expand(matrix, XM_SHAPE(9, 6, 10)), xm_slice(matrix, 0, 3, 3, 1)),
                60);
}

TEST(clones_and_the_members_of_a_pack_are_not_tied) {
    XTensor *members[] = {sample_new(test_pool(), 5).tensor, sample_new(test_pool(), 7).tensor};
    XTensor *clone = xm_clone(members[0]);
    CHECK_MADE(xm_lock(clone, XM_READ));
    CHECK_MADE(xm_lock(members[0], XM_READ));
    CHECK_EQUAL(round_trip((XTensor *[]){members[0], clone}, 2, (XTensor *[2]){0}), 10);
    CHECK(xm_unlock(clone) == XM_OK && xm_unlock(members[0]) == XM_OK);
    XTensor *flat = xm_pack(members, 2);
    CHECK_EQUAL(STORED_BYTES(members[0], members[1]), 12);
    CHECK_EQUAL(STORED_BYTES(members[1], flat), xm_element_count(flat));
    CHECK_EQUAL(STORED_BYTES(xm_slice(members[1], 0, 1, 4, 1), xm_slice(members[1], 0, 3, 6, 1)), 5);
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
        stored_bytes(views, COUNT_OF(views));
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
        xm_release(ties[0].span);
        for (size_t i = 0; i < COUNT; i++)
            CHECK_EQUAL(ties[i].leader, width == 1 ? i : 0);
    }
    XTensor *halves[] = {xm_slice(matrix, 1, 0, COUNT, 2), xm_slice(matrix, 1, 1, COUNT, 2)};
    for (size_t i = 0; i < COUNT; i++)
        views[i] = halves[i % 2];
    memset(ties, 0, COUNT * sizeof(Tie));
    CHECK_OK(ties_find(views, COUNT, ties));
    for (size_t i = 0; i < COUNT; i++)
        CHECK(ties[i].leader == i % 2 && !ties[i].span);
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
            xm_release(ties[i].span);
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
    CHECK_EQUAL(STORED_BYTES(turned, matrix, owner), 48);
    CHECK_EQUAL(STORED_BYTES(tail, head), 32);
    XTensor *as_bytes = wrapped(XM_U8, XM_SHAPE(48), NULL, data);
    CHECK_EQUAL(round_trip((XTensor *[]){matrix, as_bytes}, 2, (XTensor *[2]){0}), 96);
    CHECK_EQUAL(round_trip((XTensor *[]){matrix, xm_clone(matrix)}, 2, (XTensor *[2]){0}), 96);
    CHECK_OK(xm_sync(test_device()));
    CHECK_OK(xm_unlock(owner));
}

TEST(sparse_tensors_come_back_sparse_and_tied) {
    XTensor *sparse =
        xm_sparse(test_pool(), XM_I16, XM_SHAPE(3, 1, 4), 3, (int64_t[]){11, 0, 6}, (int16_t[]){1, 2, 3});
    CHECK_EQUAL(STORED_BYTES(xm_transpose(sparse, 0, 2), xm_reshape(sparse, XM_SHAPE(2, 6))), 30);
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
    Contents fixture = contents_of(FIXTURE);
    CHECK_EQUAL(written.bytes, fixture.bytes);
    CHECK_BYTES(written.data, fixture.data, fixture.bytes);
}

TEST(the_fixture_loads_with_its_values_and_ties) {
    XTensor *expected[MOST];
    XTensor *loaded[MOST];
    make_fixture_tensors(expected);
    CHECK_OK(load_from(FIXTURE, fixture_names, MOST, test_pool(), loaded));
    for (size_t i = 0; i < MOST; i++)
        check_same(loaded[i], expected[i]);
    check_tied_alike(expected, loaded, 5);
    CHECK_I32(load_one(FIXTURE, "tail", test_pool()), 3, 5);

    XFile *file = xm_file_open(FIXTURE);
    char *listing = test_buffer(KIB);
    XFileEntry entry;
    for (size_t i = 0; i < xm_file_count(file) && xm_file_entry(file, i, &entry) == XM_OK; i++)
        sprintf(strchr(listing, '\0'), "%s %zu%s%s, ", entry.name, entry.bytes, entry.sparse ? "s" : " ",
                entry.tied_to ? entry.tied_to : "");
    CHECK_TEXT(listing,
               "wave 16 , weight 24 , tied 0 weight, turned 0 weight, head 20 , tail 0 head, few 24s, "
               "pixels 8 , ");
    CHECK(xm_file_metadata(file)[1] && !xm_file_metadata(file)[2]);
    xm_file_close(file);
}
