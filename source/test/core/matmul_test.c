#include <sys/mman.h>

#include "core/blas.h"
#include "test/core/reference.h"

SUITE("core/matmul", ON_ALL);

static const XDType DTYPES[] = {XM_F16, XM_BF16, XM_F32, XM_F64, XM_C64, XM_C128};

static XShape append_dim(XShape shape, int64_t dim) {
    shape.dim[shape.rank++] = dim;
    return shape;
}

static XShape matrices(XShape batch, int64_t rows, int64_t columns) {
    return append_dim(append_dim(batch, rows), columns);
}

static XShape batch_of(XShape shape) {
    shape.rank = shape.rank > 2 ? shape.rank - 2 : 0;
    return shape;
}

static XShape common_batch(XShape a, XShape b) {
    XShape batch = a.rank > b.rank ? a : b;
    XShape shorter = a.rank > b.rank ? b : a;
    for (int back = 1; back <= shorter.rank; back++)
        if (shorter.dim[shorter.rank - back] != 1)
            batch.dim[batch.rank - back] = shorter.dim[shorter.rank - back];
    return batch;
}

static Array reference_product(Array a, Array b) {
    int64_t m = a.shape.rank > 1 ? a.shape.dim[a.shape.rank - 2] : 1;
    int64_t k = a.shape.dim[a.shape.rank - 1];
    int64_t n = b.shape.rank > 1 ? b.shape.dim[b.shape.rank - 1] : 1;
    XShape batch = common_batch(batch_of(a.shape), batch_of(b.shape));
    XShape shape = a.shape.rank > 1 ? append_dim(batch, m) : batch;
    Array c = array_zeros(b.shape.rank > 1 ? append_dim(shape, n) : shape);
    for (int64_t i = 0; i < c.count; i++) {
        const Value *left = a.at + broadcast_source(batch_of(a.shape), batch, i / (m * n)) * m * k;
        const Value *right = b.at + broadcast_source(batch_of(b.shape), batch, i / (m * n)) * k * n;
        for (int64_t j = 0; j < k; j++)
            c.at[i] += left[i / n % m * k + j] * right[j * n + i % n];
    }
    return c;
}

/* One rounding of the result, and the error of summing in f32 or f64. */
static void check_product(const XTensor *a, const XTensor *b) {
    XDType dtype = xm_dtype(a);
    double terms = (double)xm_shape(a).dim[xm_shape(a).rank - 1];
    XTensor *product = xm_matmul(a, b);
    CHECK_CLOSE(product, reference_product(array_of(a), array_of(b)),
                epsilon_of(dtype) + 4 * terms * epsilon_of(scalar_wide(dtype)));
    CHECK(!xm_is_sparse(product) && xm_dtype(product) == dtype);
}

static void random_factor_shapes(XShape *a, XShape *b) {
    XShape batch = random_shape((int)random_below(4), 3);
    XShape mkn = random_shape(3, random_below(2) ? 3 : 12);
    *a = random_below(6) ? matrices(random_broadcast_source(batch), mkn.dim[0], mkn.dim[1])
                         : XM_SHAPE(mkn.dim[1]);
    *b = random_below(6) ? matrices(random_broadcast_source(batch), mkn.dim[1], mkn.dim[2])
                         : XM_SHAPE(mkn.dim[1]);
}

/* ---- dense ---- */

TEST(products_of_views_batch_and_broadcast_as_numpy_does) {
    for (size_t round = 0; round < 40 * COUNT_OF(DTYPES); round++) {
        XDType dtype = DTYPES[round % COUNT_OF(DTYPES)];
        test_context("%s, round %zu", xm_dtype_name(dtype), round);
        XShape a;
        XShape b;
        random_factor_shapes(&a, &b);
        check_product(random_view(dtype, a), random_view(dtype, b));
    }
}

/* A matrix that begins at or just past an aligned address, with or without gaps, either way round. */
static XTensor *matrix_in_any_way(XDType dtype, int64_t rows, int64_t columns) {
    enum { MARGIN = 8 };
    int turned = (int)random_below(2);
    int64_t length = turned ? rows : columns;
    int64_t first = (int64_t)random_below(2);
    XShape shape = XM_SHAPE(turned ? columns : rows, length + (random_below(2) ? MARGIN : first));
    XTensor *wide = array_to_tensor(dtype, array_random(dtype, shape));
    return xm_transpose(xm_slice(wide, 1, first, first + length, 1), 0, turned);
}

/* A GPU remembers the kernel for a product, which suits no other type, order, spacing or alignment. */
TEST(products_of_one_shape_may_lie_in_any_way) {
    enum { SIDE = 8, TERMS = 136 };
    for (size_t round = 0; round < 40 * COUNT_OF(DTYPES); round++) {
        XDType dtype = DTYPES[round % COUNT_OF(DTYPES)];
        test_context("%s, round %zu", xm_dtype_name(dtype), round);
        check_product(matrix_in_any_way(dtype, SIDE, TERMS), matrix_in_any_way(dtype, TERMS, SIDE));
    }
}

/* On a GPU these are tiny, up to the last, which has one term too many. */
TEST(small_products_end_anywhere_in_a_tile) {
    static const int64_t sizes[][3] = {{16, 16, 16}, {17, 1, 33}, {1, 17, 40}, {33, 128, 18}, {15, 129, 17}};
    for (size_t round = 0; round < COUNT_OF(sizes) * COUNT_OF(DTYPES); round++) {
        XDType dtype = DTYPES[round % COUNT_OF(DTYPES)];
        const int64_t *mkn = sizes[round / COUNT_OF(DTYPES)];
        test_context("%s, round %zu", xm_dtype_name(dtype), round);
        check_product(matrix_in_any_way(dtype, mkn[0], mkn[1]), matrix_in_any_way(dtype, mkn[1], mkn[2]));
    }
}

/* Few multiplications, but more rows, terms or columns than a GPU's grid has tiles of 32. */
TEST_WITH(a_small_product_may_have_one_very_long_side, ON_GPU) {
    const int64_t length = INT64_C(1) << 22;
    for (int64_t width = 1; width <= 2; width++) {
        XTensor *tall = xm_full(test_pool(), XM_F32, XM_SHAPE(length, width), 1);
        XTensor *wide = xm_full(test_pool(), XM_F32, XM_SHAPE(width, length), 1);
        XTensor *square = xm_full(test_pool(), XM_F32, XM_SHAPE(width, width), 1);
        XTensor *products[] = {xm_matmul(tall, square), xm_matmul(square, wide), xm_matmul(wide, tall)};
        for (size_t i = 0; i < COUNT_OF(products); i++) {
            double total = 0;
            CHECK_OK(xm_read(xm_sum(xm_cast(products[i], XM_F64), XM_ALL_AXES), &total, sizeof total));
            CHECK_EQUAL((int64_t)total, length * width * width);
        }
    }
}

TEST(products_take_expanded_operands) {
    XTensor *row = random_view(XM_F32, XM_SHAPE(1, 4));
    XTensor *square = random_view(XM_F32, XM_SHAPE(4, 4));
    check_product(xm_expand(row, XM_SHAPE(3, 4)), square);
    check_product(xm_expand(row, XM_SHAPE(3, 1, 4)), square);
    check_product(square, xm_expand(square, XM_SHAPE(2, 4, 4)));
    check_product(square, xm_expand(row, XM_SHAPE(4, 4)));
}

TEST(sixteen_bit_products_span_tiles_and_sum_in_f32) {
    check_product(random_view(XM_F16, XM_SHAPE(130, 300)), random_view(XM_F16, XM_SHAPE(300, 131)));
    XTensor *ones = xm_expand(array_to_tensor(XM_BF16, (Array){XM_SCALAR, 1, (Value[]){1}}), XM_SHAPE(8192));
    CHECK_CLOSE(xm_matmul(ones, ones), ((Array){XM_SCALAR, 1, (Value[]){8192}}), 0);
}

TEST(empty_factors_give_zeros_or_nothing) {
    XTensor *tall = xm_zeros(test_pool(), XM_F32, XM_SHAPE(3, 0));
    XTensor *wide = xm_zeros(test_pool(), XM_F32, XM_SHAPE(0, 3));
    CHECK_CLOSE(xm_matmul(tall, wide), array_zeros(XM_SHAPE(3, 3)), 0);
    CHECK_CLOSE(xm_matmul(wide, tall), array_zeros(XM_SHAPE(0, 0)), 0);
}

TEST(a_matrix_packed_among_odd_sizes_multiplies) {
    enum { SIDE = 512 };
    Array values = array_random(XM_BF16, XM_SHAPE(SIDE, SIDE));
    XTensor *list[] = {xm_zeros(test_pool(), XM_U8, XM_SHAPE(1)), xm_zeros(test_pool(), XM_BF16, XM_SHAPE(3)),
                       array_to_tensor(XM_BF16, values), xm_zeros(test_pool(), XM_F64, XM_SHAPE(1))};
    CHECK_OK(xm_flush(list, COUNT_OF(list), host_pool()));
    CHECK_OK(xm_flush(list, COUNT_OF(list), extra_pool(test_device(), XM_POOL_OPTIONS(.step = 16))));
    XTensor *some_rows = xm_slice(xm_matmul(list[2], list[2]), 0, 0, SIDE, 73);
    Array expected = reference_product(array_of(xm_slice(list[2], 0, 0, SIDE, 73)), array_of(list[2]));
    CHECK_CLOSE(some_rows, expected, epsilon_of(XM_BF16));
}

TEST(transposed_and_sliced_factors_are_not_copied) {
    XTensor *matrix = xm_zeros(test_pool(), XM_F32, XM_SHAPE(1024, 1024));
    XTensor *part = xm_slice(xm_slice(matrix, 0, 0, 1024, 2), 1, 1, 1023, 1);
    CHECK_MADE(xm_matmul(xm_transpose(part, 0, 1), xm_slice(part, 1, 0, 1, 1)));
    size_t least = 4 * MIB + (test_device() == XM_CPU ? 0 : 3 * LEAST_WORKSPACE);
    CHECK_BETWEEN(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES), least, least + 512 * KIB);
}

TEST(a_tiny_product_takes_no_large_workspace) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 8 * MIB, .spill_to = pinned_pool()));
    XTensor *tall = xm_full(pool, XM_F32, XM_SHAPE(256, 128), 1);
    CHECK_SAME(xm_matmul(tall, xm_transpose(tall, 0, 1)), xm_full(pool, XM_F32, XM_SHAPE(256, 256), 128));
}

/* Only the pages of two rows are touched. */
TEST_WITH(rows_may_lie_further_apart_than_blas_can_count, ON_CPU) {
    const int64_t lead = (int64_t)INT32_MAX + 9;
    size_t bytes = ((size_t)lead + 2) * sizeof(double);
    double *far =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (far == MAP_FAILED)
        test_skip("the system grants no 16 GiB of addresses");
    memcpy(far, (double[]){1, 2}, 2 * sizeof(double));
    memcpy(far + lead, (double[]){3, 4}, 2 * sizeof(double));
    double square[4] = {0};
    Operand factor = {(char *)far, NULL, -1, XM_F64, XM_READ, {2, 0, {2, 2}, {lead, 1}}};
    KernelCall call = {.id = KERNEL_PRODUCT, .parameter = {[PRODUCT_ALPHA] = 1}, .operand_count = 4};
    call.operand[0] = (Operand){(char *)square, NULL, -1, XM_F64, XM_WRITE, {2, 0, {2, 2}, {2, 1}}};
    call.operand[1] = call.operand[2] = factor;
    call.operand[3] =
        (Operand){test_buffer(LEAST_WORKSPACE), NULL, -1, XM_U8, XM_WRITE, {1, 0, {LEAST_WORKSPACE}, {1}}};
    XStatus status = cpu_launch((Queue){0}, &call);
    munmap(far, bytes);
    CHECK_OK(status);
    CHECK_BYTES(square, ((double[]){7, 10, 15, 22}), sizeof square);
}

/* ---- sparse ---- */

/* A view with two axes swapped, or with none. */
static XTensor *random_sparse(XDType dtype, XShape shape, double density) {
    int first = (int)random_below((size_t)shape.rank);
    int second = (int)random_below((size_t)shape.rank);
    XShape stored = shape;
    stored.dim[first] = shape.dim[second];
    stored.dim[second] = shape.dim[first];
    Array values = array_random(dtype, stored);
    for (int64_t i = 0; i < values.count; i++)
        if (random_unit() >= density)
            values.at[i] = 0;
    XTensor *sparse = xm_transpose(xm_to_sparse(array_to_tensor(dtype, values)), first, second);
    CHECK(xm_is_sparse(sparse));
    return sparse;
}

TEST(either_side_or_both_may_be_sparse) {
    for (size_t round = 0; round < 30 * COUNT_OF(DTYPES); round++) {
        XDType dtype = DTYPES[round % COUNT_OF(DTYPES)];
        test_context("%s, round %zu", xm_dtype_name(dtype), round);
        XShape a;
        XShape b;
        random_factor_shapes(&a, &b);
        size_t dense_side = random_below(3);
        check_product(dense_side == 0 ? random_view(dtype, a) : random_sparse(dtype, a, random_unit()),
                      dense_side == 1 ? random_view(dtype, b) : random_sparse(dtype, b, random_unit()));
    }
}

TEST(shuffled_and_repeated_entries_give_the_dense_product) {
    enum { ROWS = 70, COLUMNS = 90, ENTRIES = 3001, WIDTH = 300 };
    int64_t *keys = test_buffer(ENTRIES * sizeof *keys);
    float *values = test_buffer(ENTRIES * sizeof *values);
    Array summed = array_zeros(XM_SHAPE(ROWS, COLUMNS));
    for (size_t i = 0; i < ENTRIES; i++) {
        keys[i] = random_between(0, summed.count - 1);
        values[i] = (float)random_between(-4, 4);
        summed.at[keys[i]] += values[i];
    }
    XTensor *sparse = xm_sparse(test_pool(), XM_F32, summed.shape, ENTRIES, keys, values);
    CHECK_CLOSE(sparse, summed, 0);
    XTensor *transposed = xm_transpose(sparse, 0, 1);
    check_product(sparse, random_view(XM_F32, XM_SHAPE(COLUMNS, WIDTH)));
    check_product(transposed, random_view(XM_F32, XM_SHAPE(ROWS, WIDTH)));
    check_product(random_view(XM_F32, XM_SHAPE(WIDTH, ROWS)), sparse);
    check_product(random_view(XM_F32, XM_SHAPE(WIDTH, COLUMNS)), transposed);
}

TEST(a_huge_sparse_factor_costs_its_entries) {
    const int64_t length = (int64_t)1 << 40;
    int64_t keys[] = {1, 2 * (length - 1), 2 * (length - 1) + 1};
    XTensor *sparse = xm_sparse(test_pool(), XM_F32, XM_SHAPE(length, 2), 3, keys, (float[]){1, 2, 4});
    XTensor *threes = xm_expand(f32_tensor(XM_SCALAR, (float[]){3}), XM_SHAPE(length));
    XTensor *expected = f32_tensor(XM_SHAPE(2), (float[]){6, 15});
    CHECK_SAME(xm_matmul(xm_transpose(sparse, 0, 1), threes), expected);
    CHECK_SAME(xm_matmul(threes, sparse), expected);
}

TEST(what_is_not_stored_adds_nothing_even_to_infinity) {
    XTensor *sparse = xm_sparse(test_pool(), XM_F32, XM_SHAPE(2, 2), 1, (int64_t[]){1}, (float[]){2});
    XTensor *none = xm_sparse(test_pool(), XM_F32, XM_SHAPE(2, 2), 0, NULL, NULL);
    XTensor *column = f32_tensor(XM_SHAPE(2), (float[]){INFINITY, 3});
    CHECK_SAME(xm_matmul(sparse, column), f32_tensor(XM_SHAPE(2), (float[]){6, 0}));
    CHECK_CLOSE(xm_matmul(column, none), array_zeros(XM_SHAPE(2)), 0);
}

/* ---- bad input ---- */

TEST(factors_that_do_not_fit_are_both_named) {
    XTensor *a = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 3, 4));
    CHECK_NULL(xm_matmul(a, xm_zeros(test_pool(), XM_F32, XM_SHAPE(5, 6))), XM_ERR_SHAPE, "inner",
               "f32[2, 3, 4]", "f32[5, 6]");
    CHECK_NULL(xm_matmul(a, xm_zeros(test_pool(), XM_F32, XM_SHAPE(3, 4, 1))), XM_ERR_SHAPE, "leading",
               "f32[3, 4, 1]");
    CHECK_NULL(xm_matmul(a, xm_zeros(test_pool(), XM_F32, XM_SCALAR)), XM_ERR_SHAPE, "scalar");
    CHECK_NULL(xm_matmul(a, xm_zeros(test_pool(), XM_F64, XM_SHAPE(4))), XM_ERR_ARGUMENT, "f32[2, 3, 4]",
               "f64[4]");
    XTensor *integers = xm_zeros(test_pool(), XM_I32, XM_SHAPE(4));
    CHECK_NULL(xm_matmul(integers, integers), XM_ERR_UNSUPPORTED, "i32[4]");
    if (test_device() != XM_CPU)
        CHECK_NULL(xm_matmul(a, xm_zeros(host_pool(), XM_F32, XM_SHAPE(4))), XM_ERR_ARGUMENT, "on gpu",
                   "on cpu");
}

TEST(a_result_too_large_to_count_is_refused) {
    XTensor *column = xm_expand(f32_tensor(XM_SCALAR, (float[]){1}), XM_SHAPE((int64_t)1 << 40, 1));
    CHECK_NULL(xm_matmul(column, xm_transpose(column, 0, 1)), XM_ERR_SHAPE, "xm_matmul");
    CHECK_NULL(xm_add(column, xm_transpose(column, 0, 1)), XM_ERR_SHAPE, "xm_add");
}
