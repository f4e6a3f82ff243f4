/* Rotary positions, against the product with a complex number. */
#include "tensor/scalar.h"
#include "test/core/reference.h"

SUITE("core/rotary", ON_ALL);

static XTensor *row_major(XDType dtype, XShape shape) {
    return array_to_tensor(dtype, array_random(dtype, shape));
}

/* The tables broadcast to this shape. */
static XShape table_shape(XShape x) {
    x.rank--;
    x.dim[x.rank - 1] = x.dim[x.rank] / 2;
    return x;
}

static Array rotated(Array x, Array cosines, Array sines, XPairing pairing, double sense) {
    Array result = array_zeros(x.shape);
    int64_t half = x.shape.dim[x.shape.rank - 1] / 2;
    int64_t heads = x.shape.dim[x.shape.rank - 2];
    for (int64_t i = 0; i < x.count / 2; i++) {
        int64_t first = pairing == XM_PAIRS ? 2 * i : i / half * half + i;
        int64_t second = first + (pairing == XM_PAIRS ? 1 : half);
        int64_t angle = i / half / heads * half + i % half;
        Value turn = cosines.at[broadcast_source(cosines.shape, table_shape(x.shape), angle)] +
                     sense * sines.at[broadcast_source(sines.shape, table_shape(x.shape), angle)] * I;
        Value pair = (x.at[first] + x.at[second] * I) * turn;
        result.at[first] = creal(pair);
        result.at[second] = cimag(pair);
    }
    return result;
}

/* `whole` is x itself, or holds it as its first heads. */
static void check_rotation(XTensor *whole, int64_t heads, const XTensor *cosines, const XTensor *sines,
                           XPairing pairing) {
    XDType dtype = xm_dtype(whole);
    double tolerance = epsilon_of(dtype) / 2 + 2 * epsilon_of(scalar_wide(dtype));
    XTensor *x = xm_slice(whole, -2, 0, heads, 1);
    XTensor *given = row_major(dtype, xm_shape(x));
    XTensor *gradient = NULL;
    XTape *tape = xm_tape_begin(&whole, 1);
    XTensor *result = xm_rotary(x, cosines, sines, pairing);
    CHECK_OK(xm_backward(tape, xm_sum(xm_multiply(result, given), XM_ALL_AXES), &gradient));
    CHECK_CLOSE(result, rotated(array_of(x), array_of(cosines), array_of(sines), pairing, 1), tolerance);
    CHECK_CLOSE(xm_slice(gradient, -2, 0, heads, 1),
                rotated(array_of(given), array_of(cosines), array_of(sines), pairing, -1), tolerance);
    XTensor *beside = xm_slice(gradient, -2, heads, INT64_MAX, 1);
    CHECK_CLOSE(beside, array_zeros(xm_shape(beside)), 0);
}

TEST(any_view_turns_by_tables_that_broadcast) {
    for (int i = 0; i < 36; i++) {
        test_context("case %d", i);
        XDType dtype = (XDType)(XM_F8_E4M3 + i % 6);
        XShape shape = random_shape(2 + i % 7, i % 7 < 4 ? 4 : 2);
        shape.dim[shape.rank - 1] = 2 * random_between(1, 9);
        XShape tables[] = {table_shape(shape), table_shape(shape)};
        for (int axis = 0; axis < shape.rank - 2; axis++)
            if (random_below(2))
                tables[random_below(2)].dim[axis] = 1;
        XDType table_dtype = random_below(2) ? dtype : scalar_wide(dtype);
        check_rotation(random_view(dtype, shape), shape.dim[shape.rank - 2],
                       random_view(table_dtype, tables[0]), random_view(table_dtype, tables[1]),
                       i / 6 % 2 ? XM_PAIRS : XM_HALVES);
    }
}

/* A GPU takes these in chunks, and the host the widest in several stretches. */
TEST(the_heads_of_a_fused_projection_turn_where_they_lie) {
    static const XDType dtypes[][2] = {
        {XM_F32, XM_F32}, {XM_BF16, XM_F32}, {XM_BF16, XM_BF16}, {XM_F16, XM_F16}};
    static const int64_t shapes[][4] = {{2, 9, 5, 64}, {3, 1, 4, 80}, {1, 2, 3, 272}};
    for (size_t i = 0; i < 2 * COUNT_OF(dtypes) * COUNT_OF(shapes); i++) {
        test_context("case %zu", i);
        const XDType *dtype = dtypes[i / 2 % COUNT_OF(dtypes)];
        const int64_t *dim = shapes[i / 2 / COUNT_OF(dtypes)];
        XShape table = XM_SHAPE(dim[1], dim[3] / 2);
        check_rotation(row_major(dtype[0], XM_SHAPE(dim[0], dim[1], dim[2], dim[3])), dim[2] - 2,
                       row_major(dtype[1], table), row_major(dtype[1], table), i % 2 ? XM_PAIRS : XM_HALVES);
    }
}

TEST(f32_tables_get_f32_gradients_from_narrow_heads) {
    XTensor *x = xm_full(test_pool(), XM_BF16, XM_SHAPE(1, 257, 2), 1);
    XTensor *tables[] = {FLOATS(0.6F), FLOATS(0.8F)};
    XTensor *gradients[2] = {NULL};
    XTape *tape = xm_tape_begin(tables, 2);
    XTensor *seconds = xm_select(xm_rotary(x, tables[0], tables[1], XM_PAIRS), -1, 1);
    CHECK_OK(xm_backward(tape, xm_sum(seconds, XM_ALL_AXES), gradients));
    CHECK_SAME(gradients[0], FLOATS(257));
    CHECK_SAME(gradients[1], FLOATS(257));
}

TEST(any_axis_may_be_empty) {
    for (int axis = 0; axis < 3; axis++) {
        XShape shape = XM_SHAPE(2, 3, 4);
        shape.dim[axis] = 0;
        XTensor *table = row_major(XM_F32, table_shape(shape));
        check_rotation(row_major(XM_F32, shape), shape.dim[1], table, table, XM_HALVES);
    }
}

TEST(operands_must_fit) {
    XTensor *x = xm_zeros(test_pool(), XM_BF16, XM_SHAPE(5, 3, 4));
    XTensor *table = xm_zeros(test_pool(), XM_F32, XM_SHAPE(5, 2));
    CHECK_NULL(xm_rotary(x, table, xm_slice(table, 0, 0, 3, 1), XM_HALVES), XM_ERR_SHAPE, "xm_rotary",
               "f32[3, 2]");
    CHECK_NULL(xm_rotary(x, xm_slice(table, 1, 0, 1, 1), table, XM_HALVES), XM_ERR_SHAPE, "width / 2");
    CHECK_NULL(xm_rotary(x, xm_unsqueeze(table, 1), table, XM_HALVES), XM_ERR_SHAPE, "f32[5, 1, 2]");
    CHECK_NULL(xm_rotary(xm_slice(x, 2, 0, 3, 1), table, table, XM_PAIRS), XM_ERR_SHAPE, "even");
    CHECK_NULL(xm_rotary(FLOATS(1, 2), FLOATS(1), FLOATS(0), XM_PAIRS), XM_ERR_SHAPE, "heads");
    CHECK_NULL(xm_rotary(x, table, xm_cast(table, XM_BF16), XM_PAIRS), XM_ERR_ARGUMENT, "dtypes");
    CHECK_NULL(xm_rotary(xm_cast(x, XM_F64), table, table, XM_PAIRS), XM_ERR_ARGUMENT, "dtypes");
    CHECK_NULL(xm_rotary(x, table, table, (XPairing)2), XM_ERR_ARGUMENT, "pairing is 2");
    CHECK_NULL(xm_rotary(xm_cast(x, XM_I32), table, table, XM_PAIRS), XM_ERR_UNSUPPORTED, "floats");
}
