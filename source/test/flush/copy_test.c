/* xm_copy_many. */
#include <string.h>

#include "test/support/window.h"

SUITE("flush/copy_many", ON_ALL);

/* Some of the axes as they are, others of length 1, and maybe the first few left out. */
static XShape shape_that_broadcasts_to(XShape shape) {
    int dropped = (int)random_below((size_t)shape.rank + 1);
    XShape smaller = {.rank = shape.rank - dropped};
    for (int axis = 0; axis < smaller.rank; axis++)
        smaller.dim[axis] = random_below(3) == 0 ? 1 : shape.dim[dropped + axis];
    return smaller;
}

/* Where a pool is NULL, each pair takes one at random. */
static void copy_random_views(XMem *from, XMem *to) {
    enum { PAIRS = 12 };
    List targets = samples_with_room(PAIRS);
    XTensor *dst[PAIRS];
    XTensor *src[PAIRS];
    for (size_t i = 0; i < PAIRS; i++) {
        XDType dtype = sample_dtypes[random_below(SAMPLE_DTYPES)];
        XShape shape = any_shape(400);
        Sample source;
        Sample target;
        Window read = window_into_sample(from ? from : pool_at(random_below(PLACES)), dtype,
                                         i % 3 == 0 ? shape_that_broadcasts_to(shape) : shape, &source);
        Window written = window_into_sample(to ? to : pool_at(random_below(PLACES)), dtype, shape, &target);
        Window expanded = window_expand(&read, shape);
        window_write(&written, target.values, window_read(&expanded, source.values));
        samples_add(&targets, target);
        src[i] = i % 2 ? read.tensor : expanded.tensor;
        dst[i] = written.tensor;
    }
    CHECK_OK(xm_copy_many(dst, src, PAIRS));
    for (size_t i = 0; i < PAIRS; i++)
        CHECK_SAMPLE(targets.samples[i]);
}

TEST(transposed_sliced_and_broadcast_views_in_every_direction) {
    for (int round = 0; round < 4; round++)
        for_each_direction(copy_random_views);
}

TEST(one_call_may_copy_in_all_directions_at_once) {
    for (int round = 0; round < 20; round++) {
        test_context("round %d", round);
        XScope scope = xm_scope_begin();
        copy_random_views(NULL, NULL);
        xm_scope_end(scope);
    }
}

static void copy_whole_tensors(XMem *from, XMem *to) {
    List sources = samples_scattered(from, 50, 700, 700);
    List targets = samples_scattered(to, 50, 700, 700);
    uintptr_t address = address_of(targets.tensors[7]);
    Traffic before = traffic_now();
    CHECK_OK(xm_copy_many(targets.tensors, sources.tensors, 50));
    CHECK_EQUAL(traffic_since(before).bytes[direction_between(from, to)], sources.bytes);

    for (size_t i = 0; i < 50; i++)
        memcpy(targets.samples[i].values, sources.samples[i].values, 700);
    samples_rewrite(&sources);
    CHECK_EQUAL(address_of(targets.tensors[7]), address);
    CHECK_LIST(targets, to);
    CHECK_LIST(sources, from);
}

TEST(both_sides_stay_where_they_are_and_independent) {
    for_each_direction(copy_whole_tensors);
}

static uint64_t bytes_over_the_bus(XTensor *dst, XTensor *src) {
    Traffic before = traffic_now();
    CHECK_OK(copy_one(dst, src));
    Traffic traffic = traffic_since(before);
    return traffic.bytes[XM_HOST_TO_GPU] + traffic.bytes[XM_GPU_TO_HOST];
}

TEST_WITH(only_the_elements_in_view_travel, ON_DEVICES) {
    for (size_t place = PAGEABLE; place <= PINNED; place++) {
        XTensor *on_host = xm_slice(counting_tensor(pool_at(place), XM_SHAPE(100, 100)), 1, 3, 4, 1);
        XTensor *on_gpu = xm_slice(counting_tensor(test_pool(), XM_SHAPE(100, 100)), 1, 5, 6, 1);
        CHECK_EQUAL(bytes_over_the_bus(on_gpu, on_host), 100 * sizeof(int32_t));
        CHECK_EQUAL(bytes_over_the_bus(on_host, on_gpu), 100 * sizeof(int32_t));
    }
}

TEST(a_destination_parts_from_its_clones) {
    XTensor *original = counting_tensor(test_pool(), XM_SHAPE(4));
    XTensor *clone = xm_clone(original);
    CHECK_OK(copy_one(xm_slice(clone, 0, 0, 3, 1), xm_slice(original, 0, 1, 4, 1)));
    CHECK_I32(clone, 1, 2, 3, 3);
    CHECK_I32(original, 0, 1, 2, 3);
}

TEST(nothing_to_copy_is_a_success) {
    CHECK_OK(xm_copy_many(NULL, NULL, 0));
    XTensor *hollow = xm_empty(test_pool(), XM_I32, XM_SHAPE(0, 3));
    CHECK_OK(copy_one(hollow, counting_tensor(host_pool(), XM_SHAPE(3))));
    CHECK_OK(copy_one(hollow, hollow));
}

TEST(a_pair_that_does_not_fit_keeps_all_from_being_copied) {
    Sample first = sample_of(test_pool(), XM_I32, XM_SHAPE(4));
    XTensor *dst[] = {first.tensor, xm_zeros(test_pool(), XM_I32, XM_SHAPE(2, 3))};
    XTensor *src[] = {counting_tensor(host_pool(), XM_SHAPE(4)),
                      counting_tensor(host_pool(), XM_SHAPE(3, 2))};
    CHECK_FAILS(xm_copy_many(dst, src, 2), XM_ERR_SHAPE, "xm_copy_many", "[3, 2]", "[2, 3]");
    src[1] = counting_tensor(host_pool(), XM_SHAPE(2, 2, 3));
    CHECK_FAILS(xm_copy_many(dst, src, 2), XM_ERR_SHAPE, "[2, 2, 3]");
    src[1] = xm_zeros(host_pool(), XM_F32, XM_SHAPE(2, 3));
    CHECK_FAILS(xm_copy_many(dst, src, 2), XM_ERR_ARGUMENT, "f32", "i32");

    src[1] = counting_tensor(host_pool(), XM_SHAPE(2, 2, 3));
    dst[1] = xm_expand(dst[1], XM_SHAPE(2, 2, 3));
    CHECK_FAILS(xm_copy_many(dst, src, 2), XM_ERR_ARGUMENT, "xm_copy_many");
    CHECK_SAMPLE(first);
}

/* A view of the same shape elsewhere: on random axes of a flat tensor, which need not nest as slices do. */
static Window random_grid(const Window *flat, XShape shape) {
    int64_t pitch = random_between(shape.dim[1] * 3, 30);
    int64_t rows = shape.dim[0] * 3;
    int64_t start = random_between(0, 20);
    Window view = window_slice(flat, 0, start, start + rows * pitch, 1);
    view = window_reshape(&view, XM_SHAPE(rows, pitch));
    for (int axis = 0; axis < 2; axis++) {
        int64_t step = random_between(1, 3);
        start = random_between(0, view.shape.dim[axis] - shape.dim[axis] * step);
        view = window_slice(&view, axis, start, start + shape.dim[axis] * step, step);
    }
    return view;
}

static Window random_grid_either_way(const Window *flat, XShape shape) {
    if (random_below(2) == 0)
        return random_grid(flat, shape);
    Window turned = random_grid(flat, XM_SHAPE(shape.dim[1], shape.dim[0]));
    return window_permute(&turned, (int[]){1, 0});
}

/* Two pairs within one tensor. Returns whether they were refused. */
static bool copy_within(const Sample *sample, const Window *flat) {
    Window dst[2];
    Window src[2];
    for (size_t i = 0; i < 2; i++) {
        XShape shape = XM_SHAPE(random_between(1, 4), random_between(1, 4));
        dst[i] = random_grid_either_way(flat, shape);
        src[i] = random_grid_either_way(flat, shape);
    }
    bool overlap = windows_overlap(&dst[0], &dst[1]);
    for (size_t i = 0; i < 4; i++)
        overlap = overlap || windows_overlap(&dst[i / 2], &src[i % 2]);

    XStatus status = xm_copy_many((XTensor *[]){dst[0].tensor, dst[1].tensor},
                                  (XTensor *[]){src[0].tensor, src[1].tensor}, 2);
    if (overlap) {
        CHECK_FAILS(status, XM_ERR_ARGUMENT, "xm_copy_many", "overlap");
    } else {
        CHECK_OK(status);
        for (size_t i = 0; i < 2; i++)
            window_write(&dst[i], sample->values, window_read(&src[i], sample->values));
    }
    return overlap;
}

TEST(overlap_is_refused_exactly_where_an_element_is_shared) {
    int rounds = test_backend() == ON_CPU ? 2000 : 300;
    int refusals = 0;
    Sample sample = sample_of(test_pool(), XM_U32, XM_SHAPE(400));
    Window flat = window_whole(sample.tensor);
    for (int round = 0; round < rounds; round++) {
        test_context("round %d", round);
        XScope scope = xm_scope_begin();
        refusals += copy_within(&sample, &flat);
        CHECK_SAMPLE(sample);
        xm_scope_end(scope);
        if (round % 10 == 0)
            sample_rewrite(&sample);
    }
    CHECK_BETWEEN(refusals, rounds / 5, rounds * 4 / 5);
}

TEST(all_columns_of_a_matrix_can_be_destinations_but_none_twice) {
    enum { COLUMNS = 300 };
    XTensor *matrix = xm_empty(test_pool(), XM_I32, XM_SHAPE(2, COLUMNS));
    XTensor *numbers = counting_tensor(host_pool(), XM_SHAPE(2, COLUMNS));
    XTensor *dst[COLUMNS + 1];
    XTensor *src[COLUMNS + 1];
    for (int64_t i = 0; i <= COLUMNS; i++) {
        int64_t column = i * 7 % COLUMNS;
        dst[i] = xm_slice(matrix, 1, column, column + 1, 1);
        src[i] = xm_slice(numbers, 1, column, column + 1, 1);
    }
    CHECK_FAILS(xm_copy_many(dst, src, COLUMNS + 1), XM_ERR_ARGUMENT, "overlap");
    CHECK_OK(xm_copy_many(dst, src, COLUMNS));
    CHECK_HOLDS(matrix, xm_lock(numbers, XM_READ), sizeof(int32_t[2][COLUMNS]));
    CHECK_OK(xm_unlock(numbers));
}

TEST(a_tensor_is_not_copied_onto_itself_or_swapped_with_another) {
    List pair = samples_new(test_pool(), 2, 100, 100);
    CHECK_FAILS(copy_one(pair.tensors[0], pair.tensors[0]), XM_ERR_ARGUMENT, "overlap");
    XTensor *swapped[] = {pair.tensors[1], pair.tensors[0]};
    CHECK_FAILS(xm_copy_many(pair.tensors, swapped, 2), XM_ERR_ARGUMENT, "overlap");
    CHECK_LIST(pair, test_pool());
}

static XTensor *sparse_matrix(XMem *pool, size_t entries) {
    return xm_sparse(pool, XM_I32, XM_SHAPE(2, 2), entries, (int64_t[]){1, 2, 3}, (int32_t[]){7, 8, 9});
}

static void copy_sparse(XMem *from, XMem *to) {
    XTensor *dense = counting_tensor(to, XM_SHAPE(2, 2, 2));
    XTensor *sparse = sparse_matrix(to, 1);
    XTensor *clone = xm_clone(sparse);
    XTensor *turned = xm_transpose(sparse, 0, 1);
    XTensor *source = sparse_matrix(from, 3);
    CHECK_OK(xm_copy_many((XTensor *[]){dense, sparse}, (XTensor *[]){source, source}, 2));
    CHECK_I32(dense, 0, 7, 8, 9, 0, 7, 8, 9);
    CHECK_EQUAL(xm_stored_count(sparse), 3);
    CHECK(xm_pool_of(sparse) == to);
    CHECK_I32(turned, 0, 8, 7, 9);
    CHECK_I32(clone, 0, 7, 0, 0);

    CHECK_OK(copy_one(turned, sparse_matrix(from, 2)));
    CHECK_I32(sparse, 0, 8, 7, 0);
    CHECK_OK(copy_one(sparse, sparse_matrix(from, 0)));
    CHECK_I32(sparse, 0, 0, 0, 0);
}

TEST(a_sparse_source_fills_a_dense_or_a_sparse_destination) {
    for_each_direction(copy_sparse);
}

TEST(a_sparse_destination_needs_a_sparse_source_of_its_shape) {
    XTensor *sparse = sparse_matrix(test_pool(), 1);
    CHECK_FAILS(copy_one(sparse, counting_tensor(host_pool(), XM_SHAPE(2, 2))), XM_ERR_UNSUPPORTED, "sparse");
    CHECK_FAILS(copy_one(sparse, xm_sparse(host_pool(), XM_I32, XM_SHAPE(2), 0, NULL, NULL)), XM_ERR_SHAPE,
                "[2]", "[2, 2]");
    CHECK_FAILS(copy_one(sparse, xm_transpose(sparse, 0, 1)), XM_ERR_ARGUMENT, "overlap");
    CHECK_I32(sparse, 0, 7, 0, 0);
}

static XTensor *wrap_i32(int dev_id, int32_t *first, int64_t count, int64_t stride) {
    return xm_wrap(dev_id, XM_I32, XM_SHAPE(count), &stride, first, NULL, NULL);
}

TEST(an_overlap_is_found_between_separate_tensors_over_the_same_memory) {
    int device = test_device();
    XTensor *owner = counting_tensor(test_pool(), XM_SHAPE(6));
    int32_t *data = xm_lock(owner, XM_READ_WRITE);
    CHECK_MADE(data);
    CHECK_FAILS(copy_one(wrap_i32(device, data + 1, 5, 1), wrap_i32(device, data, 5, 1)), XM_ERR_ARGUMENT,
                "overlaps");
    CHECK_FAILS(copy_one(wrap_i32(device, data, 3, 1), xm_slice(owner, 0, 2, 5, 1)), XM_ERR_ARGUMENT,
                "overlaps");
    XTensor *halves[] = {wrap_i32(device, data, 3, 1), wrap_i32(device, data + 3, 3, 1)};
    XTensor *swapped[] = {wrap_i32(device, data + 3, 3, 1), wrap_i32(device, data, 3, 1)};
    CHECK_FAILS(xm_copy_many(halves, swapped, 2), XM_ERR_ARGUMENT, "overlaps");
    CHECK_I32(owner, 0, 1, 2, 3, 4, 5);

    XTensor *odd = wrap_i32(device, data + 1, 3, 2);
    CHECK_OK(copy_one(wrap_i32(device, data, 3, 2), odd));
    CHECK_I32(odd, 1, 3, 5);
    CHECK_OK(xm_sync(device));
    CHECK_I32(owner, 1, 1, 3, 3, 5, 5);
    CHECK_OK(copy_one(halves[0], halves[1]));
    CHECK_I32(halves[0], 3, 5, 5);
    CHECK_OK(xm_unlock(owner));
}
