#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "test/core/reference.h"
#include "test/support/folder.h"

SUITE("core/eval", ON_ALL);

#define LIST(...) ((XTensor *[]){__VA_ARGS__})
#define EVAL(formula, ...) xm_eval(formula, LIST(__VA_ARGS__), COUNT_OF(LIST(__VA_ARGS__)))
#define BOOLS(...) VECTOR(XM_BOOL, bool, __VA_ARGS__)

/* The dtype too. */
#define CHECK_GIVES(tensor, expected)                  \
    do {                                               \
        const XTensor *ours = (tensor);                \
        const XTensor *theirs = (expected);            \
        check_same(SITE(#tensor), ours, theirs);       \
        CHECK_EQUAL(xm_dtype(ours), xm_dtype(theirs)); \
    } while (0)

static XTensor *noise(XDType dtype, XShape shape) {
    XTensor *x = xm_empty(test_pool(), XM_F32, shape);
    CHECK_OK(xm_fill_normal(x, 0, 1, random_bits()));
    return xm_cast(x, dtype);
}

static const char SIX[] = "(a - b) * tanh(c) + 2 * a / 3";

static XTensor *six_calls(XTensor *a, XTensor *b, XTensor *c) {
    XDType dtype = xm_dtype(a);
    if (xm_dtype_size(dtype) < sizeof(float))
        return xm_cast(six_calls(xm_cast(a, XM_F32), xm_cast(b, XM_F32), xm_cast(c, XM_F32)), dtype);
    return xm_add(xm_multiply(xm_subtract(a, b), xm_tanh(c)),
                  xm_divide(xm_scale(a, 2), xm_scalar_like(a, 3)));
}

/* `count` times a text, between two others. */
static char *repeated(const char *start, const char *text, size_t count, const char *end) {
    char *all = test_buffer(strlen(start) + count * strlen(text) + strlen(end) + 1);
    char *next = stpcpy(all, start);
    while (count-- > 0)
        next = stpcpy(next, text);
    stpcpy(next, end);
    return all;
}

/* ---- the language ---- */

TEST(operators_bind_as_in_c) {
    enum { A = 7, B = -3, C = 2 };
#define CASE(expression) \
    { #expression, expression }
    const int a = A;
    const int b = B;
    const int c = C;
    const struct {
        const char *formula;
        int32_t value;
    } cases[] = {CASE(a - b - c),
                 CASE(a + b * c),
                 CASE(a / b * c),
                 CASE(b / c + b % c * 10 + a % b * 100),
                 CASE(-a * -(b - +c)),
                 CASE((a > 0) - (b < 0) * 4 + !c + !!a),
                 CASE(a < b   ? 1
                      : b < c ? 2
                              : 3),
                 CASE(c ? b ? 4 : 5 : 6),
                 {"a > b == b < c ? 0x10 : 1e2", 16},
                 {"a || b && 0 ? 5 : 6", 5},
                 {"\ta +\r\n b >= 4 != 0 <= c ? 8 : 9 ", 9},
                 {"floor_divide(b, c) * 10 + remainder(b, c)", -19},
                 {"(a > 2.0) / c + i32(a * 1.0) / 0x1e + (2.0 ? a : b) / c", 3},
                 {"a / 0 + a % 0 + -2147483648 / -1", INT32_MIN}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        test_context("%s", cases[i].formula);
        CHECK_GIVES(EVAL(cases[i].formula, I32(A), I32(B), I32(C)), I32(cases[i].value));
    }
    CHECK_GIVES(EVAL("a % 2 + 1 / 4", FLOATS(-3.5F, 5)), FLOATS(-1.25F, 1.25F));
}

TEST(numbers_and_booleans_take_the_dtype_that_they_meet) {
    XTensor *x = FLOATS(-2, 0, 3);
    XTensor *n = I32(5, 6, 7);
    XTensor *keep = BOOLS(true, false, true);
    CHECK_GIVES(EVAL("a > 0", x), BOOLS(false, false, true));
    CHECK_GIVES(EVAL("(a > 0) * b", x, n), I32(0, 0, 7));
    CHECK_GIVES(EVAL("((b > 5) + (b > 6) + 0.5) * a", x, n), FLOATS(-1, 0, 7.5F));
    CHECK_GIVES(EVAL("b > 0 ? 0.5 : -inf", keep, x), FLOATS(-INFINITY, -INFINITY, 0.5F));
    CHECK_GIVES(EVAL("a + a", keep), I32(2, 0, 2));
    CHECK_GIVES(EVAL("a ? b < 0 : !a", keep, x), BOOLS(true, true, false));
    CHECK_GIVES(EVAL("f32(a ? 0.25 : b > 5)", keep, n), FLOATS(0.25F, 1, 0.25F));
    CHECK_GIVES(EVAL("a / 100 ? b : 0", x, n), I32(5, 0, 7));
    CHECK_GIVES(EVAL("clip(a, -inf, 6) + clip(5, b, a)", n, I32(0, 0, 6)), I32(10, 11, 12));
    CHECK_GIVES(EVAL("f64(0.1f + 0x1f)", x), xm_scalar_like(xm_cast(x, XM_F64), (double)0.1F + 31));
    CHECK_GIVES(EVAL("2 * pi", x), xm_scalar_like(x, 2 * M_PI));
}

TEST(a_cast_rounds_and_small_integers_wrap_at_each_step) {
    XTensor *bytes = VECTOR(XM_U8, uint8_t, 200, 100);
    CHECK_GIVES(EVAL("(a + a) / 2", bytes), VECTOR(XM_U8, uint8_t, 72, 100));
    CHECK_GIVES(EVAL("(i32(a) + i32(a)) / 2", bytes), I32(200, 100));
    XTensor *x = FLOATS(1.00390625F, -300.7F);
    CHECK_GIVES(EVAL("f32(bf16(a)) - f32(i8(a)) + bool(a)", x), FLOATS(1, -171));
    CHECK_GIVES(EVAL("scale(a * 1e30, 1e-50)", x), xm_scale(xm_scale(x, 1e30), 1e-50));
}

TEST(complex_numbers_meet_their_parts) {
    XTensor *z = random_view(XM_C64, XM_SHAPE(5, 7));
    XTensor *size = xm_cast(xm_abs(z), XM_C64);
    CHECK_GIVES(EVAL("abs(a) * exp(a) / conjugate(a)", z),
                xm_divide(xm_multiply(size, xm_exp(z)), xm_conjugate(z)));
    CHECK_GIVES(EVAL("real_part(a * sqrt(4)) > imaginary_part(a)", z),
                xm_greater(xm_scale(xm_real_part(z), 2), xm_imaginary_part(z)));
}

TEST(lanes_compute_one_by_one) {
    XTensor *a =
        xm_from_host(test_pool(), XM_VEC(XM_I16, 3), XM_SHAPE(2, 1), (int16_t[]){1, -2, 3, 4, 5, -6});
    XTensor *b = xm_transpose(a, 0, 1);
    CHECK_GIVES(EVAL("a > b ? a : b * b", a, b), xm_where(xm_greater(a, b), a, xm_square(b)));
    CHECK_NULL(EVAL("a + b", a, VECTOR(XM_I16, int16_t, 1)), XM_ERR_ARGUMENT, "lanes");
}

TEST(only_the_named_operands_count) {
    XTensor *elsewhere = xm_zeros(host_pool(), XM_U8, XM_SHAPE(9));
    CHECK_GIVES(EVAL("b + 1", elsewhere, FLOATS(1, 2), elsewhere), FLOATS(2, 3));
    XTensor *vast =
        xm_sparse(test_pool(), XM_F32, XM_SHAPE(INT64_C(1) << 50), 1, (int64_t[]){1}, (float[]){5});
    CHECK_GIVES(EVAL("b + 1", vast, FLOATS(1, 2)), FLOATS(2, 3));
    CHECK_NULL(EVAL("a +", vast), XM_ERR_ARGUMENT, "column 4");
}

TEST(all_letters_can_be_operands) {
    XTensor *operands[27];
    for (size_t i = 0; i < COUNT_OF(operands); i++)
        operands[i] = FLOATS((float)i, 1);
    const char *sum = "a+b+c+d+e+f+g+h+i+j+k+l+m+n+o+p+q+r+s+t+u+v+w+x+y-z";
    CHECK_GIVES(xm_eval(sum, operands, 26), FLOATS(275, 24));
    CHECK_NULL(xm_eval(sum, operands, 27), XM_ERR_ARGUMENT, "1 to 26 operands");
    CHECK_NULL(xm_eval("1", operands, 0), XM_ERR_ARGUMENT, "1 to 26 operands");
}

TEST_WITH(a_number_reads_alike_in_a_locale_with_commas, ON_CPU | FRESH) {
    char command[512];
    const char *folder = path_of(".");
    snprintf(
        command, sizeof command,
        "printf 'LC_NUMERIC\\ndecimal_point \",\"\\nthousands_sep \"\"\\ngrouping -1\\nEND LC_NUMERIC\\n' | "
        "localedef --force '%s/commas' 2>/dev/null",
        folder);
    CHECK(system(command) != -1); // NOLINT(cert-env33-c): the command is fixed
    setenv("LOCPATH", folder, true);
    if (!setlocale(LC_NUMERIC, "commas"))
        test_skip("localedef cannot make a locale here");
    CHECK(strtod("1,5", NULL) == 1.5);
    CHECK_GIVES(EVAL("max(1,5) * 1.5 * a", FLOATS(2)), FLOATS(15));
}

/* ---- refusals ---- */

TEST_WITH(a_bad_formula_is_refused_with_its_column_and_cause, ON_CPU) {
    static const char *const cases[][3] = {{"", "column 1,", "ends where a value"},
                                           {"a + ", "column 5,", "ends where a value"},
                                           {"(a + b", "column 7,", "')'"},
                                           {"a + b)", "column 6,", "an operator is expected, not ')'"},
                                           {"a b", "column 3,", "not 'b'"},
                                           {"a = b", "column 3,", "not '='"},
                                           {"a ? b", "column 6,", "':'"},
                                           {"a ** 2", "column 3,", "pow(a, b)"},
                                           {"a // 2", "column 3,", "floor_divide(a, b)"},
                                           {"(a > 0) & (b > 0)", "column 9,", "joined by &&"},
                                           {"a and b", "column 3,", "not 'and'"},
                                           {"a * 2f", "column 5,", "2f is not a number"},
                                           {"1e39f", "column 1,", "too large for a float"},
                                           {"c / 2.0", "column 3,", "divides in i64"},
                                           {"f32((c * 1.0 + c) / c)", "column 19,", "divides in i64"},
                                           {"c * (1 / 1e3)", "column 8,", "divides in i64"},
                                           {"a ^ 2", "column 3,", "pow(a, b)"},
                                           {"a \xc3\x97 b", "column 3,", "the byte 0xc3"},
                                           {"a; asm(\"trap;\")", "column 2,", "not ';'"},
                                           {"a + d", "column 5,", "d is operand 4, but the list has 3"},
                                           {"2 * A", "column 5,", "A is unknown"},
                                           {"a + tanh", "column 5,", "needs its arguments"},
                                           {"a + sinh(b)", "column 5,", "sinh is not a function"},
                                           {"tanh_backward(a, b)", "column 1,", "not a function"},
                                           {"exp()", "column 1,", "exp takes 1 argument"},
                                           {"exp(a, b)", "column 1,", "exp takes 1 argument"},
                                           {"-pow(a)", "column 2,", "pow takes 2 arguments"},
                                           {"leaky_relu(a, b)", "column 1,", "number as its argument 2"},
                                           {"clip(a, 2, 1)", "column 1,", "[2, 1] is not a range"},
                                           {"a * 1.5.2", "column 5,", "1.5.2 is not a number"},
                                           {"2a", "column 1,", "2a is not a number"},
                                           {"a * .", "column 5,", ". is not a number"},
                                           {"1e999", "column 1,", "too large"},
                                           {"a * (b + c)", "column 8,", "differ: f32 and i64"},
                                           {"c * -0.5", "column 5,", "-0.5 is not among the values of i64"},
                                           {"u8(c) + 256", "column 9,", "not among the values of u8"},
                                           {"c + 9007199254740993", "column 5,", "below 2^53"}};
    XTensor *x = FLOATS(1);
    XTensor *n = VECTOR(XM_I64, int64_t, 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        test_context("%s", cases[i][0]);
        CHECK_NULL(EVAL(cases[i][0], x, x, n), XM_ERR_ARGUMENT, "xm_eval", cases[i][1], cases[i][2]);
    }
    CHECK_NULL(EVAL("1 + sqrt(a)", n), XM_ERR_UNSUPPORTED, "column 5,", "sqrt takes real floats, not i64");
    CHECK_NULL(EVAL(NULL, x), XM_ERR_ARGUMENT, "NULL");
}

TEST(the_limits_are_reached_and_not_passed) {
    XTensor *x = FLOATS(1, 2);
    CHECK_GIVES(EVAL(repeated("a ", "+1", XM_MAX_FORMULA_LENGTH / 2 - 1, ""), x), FLOATS(512, 513));
    CHECK_NULL(EVAL(repeated("a", "+1", XM_MAX_FORMULA_LENGTH / 2, ""), x), XM_ERR_ARGUMENT,
               "longer than 1024");
    const char *closed = repeated("a", ")", XM_MAX_FORMULA_DEPTH, "");
    CHECK_GIVES(EVAL(repeated("", "(", XM_MAX_FORMULA_DEPTH, closed), x), x);
    const char *const openers[] = {"(", "-", "abs(", "a?", "a?a:"};
    for (size_t i = 0; i < COUNT_OF(openers); i++)
        CHECK_NULL(EVAL(repeated("", openers[i], XM_MAX_FORMULA_DEPTH + 1, "a"), x), XM_ERR_ARGUMENT,
                   "deeper than 64");
}

TEST(bad_tensors_are_refused) {
    XTensor *x = FLOATS(1, 2);
    XTensor *three = FLOATS(1, 2, 3);
    CHECK_NULL(EVAL("a + b", x, three), XM_ERR_SHAPE, "f32[2]", "f32[3]");
    CHECK_NULL(EVAL("a", xm_empty(test_pool(), XM_F8_E8M0, XM_SHAPE(2))), XM_ERR_UNSUPPORTED, "e8m0");
    CHECK_FAILS(xm_eval_into(three, "a", &x, 1), XM_ERR_SHAPE, "destination");
    CHECK_FAILS(xm_eval_into(x, "a > 0", &x, 1), XM_ERR_ARGUMENT, "gives bool");
    CHECK_FAILS(xm_eval_into(xm_expand(x, XM_SHAPE(2, 2)), "a", &x, 1), XM_ERR_ARGUMENT, "xm_eval_into");
    if (test_backend() != ON_CPU)
        CHECK_NULL(EVAL("a + b", x, xm_zeros(host_pool(), XM_F32, XM_SHAPE(2))), XM_ERR_ARGUMENT, "device");
    xm_release(three);
    CHECK_NULL(EVAL("a", x, three), XM_ERR_ARGUMENT, "released");
    CHECK_GIVES(x, FLOATS(1, 2));
}

/* ---- sparse tensors ---- */

TEST(what_keeps_zeros_zero_follows_the_entries) {
    const XShape shape = XM_SHAPE(1 << 25, 1 << 25);
    XTensor *a = xm_sparse(test_pool(), XM_F32, shape, 2, (int64_t[]){1, 7}, (float[]){3, -2});
    XTensor *y = EVAL("a > 0 ? -a * 2 + b * b : abs(a) / 4", a, xm_transpose(a, 0, 1));
    CHECK(xm_is_sparse(y));
    CHECK_GIVES(xm_sum(y, XM_ALL_AXES), xm_scalar_like(a, -5.5));
    CHECK_OK(xm_eval_into(a, "a - 2 * b", LIST(a, xm_transpose(a, 0, 1)), 2));
    CHECK_EQUAL(xm_stored_count(a), 4);
    CHECK_GIVES(xm_min(a, XM_ALL_AXES), xm_scalar_like(a, -6));
    CHECK_OK(xm_eval_into(a, "a - 2", LIST(FLOATS(2)), 1));
    CHECK_EQUAL(xm_stored_count(a), 0);
}

TEST(a_dense_operand_is_widened_only_under_the_entries) {
    const XShape shape = XM_SHAPE(1 << 25, 1 << 25);
    XTensor *a = xm_sparse(test_pool(), XM_F32, shape, 2, (int64_t[]){1, 7}, (float[]){3, -8});
    XTensor *two = xm_full(test_pool(), XM_F32, XM_SHAPE(1), 2);
    XTensor *yes = xm_expand(xm_cast(two, XM_BOOL), shape);
    for (int i = 0; i < 3; i++) {
        XDType dtype = (XDType[]){XM_BF16, XM_I8, XM_I32}[i];
        XTensor *y = EVAL("(c ? a * b : 0) + c * a + a / b + a % b", xm_cast(a, dtype),
                          xm_expand(xm_cast(two, dtype), shape), yes);
        CHECK_GIVES(xm_sum(xm_cast(y, XM_F32), XM_ALL_AXES), xm_scalar_like(a, i == 0 ? -16.5 : -17));
    }
    CHECK_GIVES(EVAL("a ? b : 0.5", xm_to_sparse(FLOATS(0, 5)), BOOLS(true, true)), FLOATS(0.5F, 1));
}

TEST(the_last_of_the_separate_calls_works_in_place) {
    XMem *pool = extra_pool(test_device(), NULL);
    XTensor *weight = xm_full(pool, XM_F32, XM_SHAPE(512, 512), 1);
    XTensor *step = xm_sparse(pool, XM_F32, XM_SHAPE(512, 512), 1, (int64_t[]){7}, (float[]){8});
    CHECK_OK(xm_eval_into(weight, "a - 0.5 * b", LIST(weight, step), 2));
    CHECK_BETWEEN(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), MIB, MIB + 8 * KIB);
    CHECK_GIVES(xm_min(weight, XM_ALL_AXES), xm_scalar_like(weight, -3));
}

TEST(sparse_tensors_follow_the_rules_of_the_separate_calls) {
    XTensor *sparse = xm_to_sparse(FLOATS(0, 5));
    XTensor *dense = FLOATS(INFINITY, 2);
    CHECK_GIVES(EVAL("a * b + 1", sparse, dense), FLOATS(1, 11));
    CHECK_GIVES(EVAL("a > 1", sparse), BOOLS(false, true));
    XTensor *copy = EVAL("a", sparse);
    CHECK_OK(xm_eval_into(dense, "a * b", LIST(sparse, dense), 2));
    CHECK_GIVES(dense, FLOATS(0, 10));
    CHECK_OK(xm_eval_into(sparse, "a - 10", &dense, 1));
    CHECK_GIVES(sparse, FLOATS(-10, 0));
    CHECK_GIVES(copy, FLOATS(0, 5));

    XMem *other = extra_pool(test_device(), NULL);
    CHECK_OK(xm_flush(&dense, 1, other));
    CHECK(xm_pool_of(EVAL("b * a", dense, sparse)) == other);
    XTensor *lanes =
        xm_sparse(test_pool(), XM_VEC(XM_F32, 2), XM_SHAPE(2), 1, (int64_t[]){1}, (float[]){1, -2});
    CHECK_GIVES(EVAL("a < 0 ? a : 3 * a", lanes), EVAL("a < 0 ? a : 3 * a", xm_to_dense(lanes)));
}

/* ---- layouts ---- */

TEST(vectors_of_any_length_have_the_bits_of_the_separate_calls) {
    const XDType dtypes[] = {XM_F32, XM_F64, XM_BF16, XM_F16, XM_F8_E5M2};
    const int64_t lengths[] = {0, 1, 3, 17, 1024, 40003};
    for (size_t d = 0; d < COUNT_OF(dtypes); d++) {
        for (size_t i = 0; i < COUNT_OF(lengths); i++) {
            test_context("%s[%d]", xm_dtype_name(dtypes[d]), (int)lengths[i]);
            XTensor *a = noise(dtypes[d], XM_SHAPE(lengths[i]));
            XTensor *b = noise(dtypes[d], XM_SHAPE(lengths[i]));
            XTensor *c = xm_slice(noise(dtypes[d], XM_SHAPE(lengths[i] + 1)), 0, 1, lengths[i] + 1, 1);
            CHECK_GIVES(EVAL(SIX, a, b, c), six_calls(a, b, c));
        }
    }
}

TEST(so_have_rows_columns_and_transposes) {
    const int64_t shapes[][3] = {{1, 72, 1104}, {2, 67, 131}, {3, 700, 3}, {90, 2, 2}};
    for (size_t i = 0; i < 2 * COUNT_OF(shapes); i++) {
        XDType dtype = i % 2 ? XM_BF16 : XM_F32;
        const int64_t *dim = shapes[i / 2];
        test_context("%s, shape %zu", xm_dtype_name(dtype), i / 2);
        XTensor *whole = noise(dtype, XM_SHAPE(dim[0], dim[1], dim[2]));
        XTensor *turned = xm_transpose(noise(dtype, XM_SHAPE(dim[0], dim[2], dim[1])), 1, 2);
        XTensor *row = noise(dtype, XM_SHAPE(dim[0], 1, dim[2]));
        XTensor *column = noise(dtype, XM_SHAPE(dim[1], 1));
        CHECK_GIVES(EVAL(SIX, whole, row, column), six_calls(whole, row, column));
        XTensor *expected = six_calls(column, whole, turned);
        CHECK_GIVES(EVAL(SIX, column, whole, turned), expected);
        CHECK_OK(xm_eval_into(turned, SIX, LIST(column, whole, turned), 3));
        CHECK_GIVES(turned, expected);
    }
}

TEST(so_have_several_transposes_of_any_dtype) {
    const XDType dtypes[] = {XM_I8, XM_F16, XM_F32, XM_F64, XM_C128};
    for (size_t d = 0; d < COUNT_OF(dtypes); d++) {
        test_context("%s", xm_dtype_name(dtypes[d]));
        int64_t rows = 300 / (int64_t)xm_dtype_size(dtypes[d]) + 3;
        XTensor *whole = xm_transpose(noise(dtypes[d], XM_SHAPE(2, 423, rows)), 1, 2);
        XTensor *x[] = {xm_slice(whole, 2, 0, 421, 1), xm_slice(whole, 2, 1, 422, 1),
                        xm_slice(whole, 2, 2, 423, 1), noise(dtypes[d], XM_SHAPE(rows, 1)),
                        noise(dtypes[d], XM_SHAPE(421))};
        CHECK_GIVES(xm_eval("a - e", x, 5), xm_subtract(x[0], x[4]));
        XTensor *chosen = xm_where(xm_equal(x[3], x[4]), x[0], x[1]);
        CHECK_GIVES(xm_eval("(d == e ? a : b) - c", x, 5), xm_subtract(chosen, x[2]));
    }
}

/* A GPU takes these in packs of 4, 1 and 2, and turns two operands in one stage. */
TEST(so_have_transposes_in_rows_of_any_length) {
    for (int64_t columns = 68; columns > 65; columns--) {
        XTensor *a = xm_transpose(noise(XM_F32, XM_SHAPE(columns, 75)), 0, 1);
        XTensor *b = xm_transpose(noise(XM_F32, XM_SHAPE(columns, 75)), 0, 1);
        XTensor *c = noise(XM_F32, XM_SHAPE(75, columns));
        CHECK_GIVES(EVAL(SIX, a, b, c), six_calls(a, b, c));
    }
}

TEST(so_have_any_views) {
    for (int round = 0; round < (test_backend() == ON_GPU ? 8 : 60); round++) {
        XScope scope = xm_scope_begin();
        XDType dtype = round % 2 ? XM_F64 : XM_F16;
        XShape shape = random_shape(round % 5, round % 5 < 3 ? 70 : 11);
        XTensor *x[3];
        for (size_t i = 0; i < COUNT_OF(x); i++)
            x[i] = random_view(dtype, random_broadcast_source(shape));
        XTensor *expected = six_calls(x[0], x[1], x[2]);
        CHECK_GIVES(xm_eval(SIX, x, 3), expected);
        XTensor *dst = scattered_view(dtype, shape);
        CHECK_OK(xm_eval_into(dst, SIX, x, 3));
        CHECK_GIVES(dst, xm_expand(expected, shape));
        xm_scope_end(scope);
    }
}

TEST(an_operand_that_overlaps_the_destination_is_read_as_it_was) {
    XTensor *x = noise(XM_F32, XM_SHAPE(70, 70));
    XTensor *before = xm_clone(x);
    XTensor *expected = six_calls(x, xm_transpose(x, 0, 1), xm_select(x, 0, 3));
    CHECK_OK(xm_eval_into(x, SIX, LIST(x, xm_transpose(x, 0, 1), xm_select(x, 0, 3)), 3));
    CHECK_GIVES(x, expected);
    CHECK_GIVES(six_calls(before, xm_transpose(before, 0, 1), xm_select(before, 0, 3)), expected);
}

TEST_WITH(more_elements_than_31_bits_count, ON_GPU | HEAVY) {
    const int64_t rows = (1 << 15) + 3;
    XTensor *column = xm_reshape(xm_range(test_pool(), XM_I32, 0, (double)rows, 1), XM_SHAPE(rows, 1));
    XTensor *row = xm_range(test_pool(), XM_I32, 0, 1 << 16, 1);
    XTensor *diagonal = EVAL("a == b", column, row);
    CHECK_GIVES(xm_argmax(diagonal, XM_AXIS(1)), xm_range(test_pool(), XM_I64, 0, (double)rows, 1));
    CHECK_GIVES(xm_sum(EVAL("!a", diagonal), XM_AXIS(1)),
                xm_full(test_pool(), XM_I64, XM_SHAPE(rows), 65535));
}

/* ---- memory ---- */

TEST(it_allocates_only_its_result) {
    const size_t bytes = sizeof(float[256][256]);
    XTensor *a = noise(XM_F32, XM_SHAPE(256, 256));
    XTensor *operands[] = {a, xm_transpose(a, 0, 1), xm_select(a, 0, 0)};
    XTensor *expected = six_calls(a, operands[1], operands[2]);
    XMem *results = extra_pool(test_device(), NULL);
    CHECK_OK(xm_pool_set_results(results));
    XTensor *y = xm_eval(SIX, operands, 3);
    CHECK_GIVES(y, expected);
    CHECK_OK(xm_eval_into(y, "a * a + b", LIST(y, a), 2));
    size_t mallocs = malloc_count();
    CHECK_OK(xm_eval_into(y, "a * a + b", LIST(y, a), 2));
    CHECK_EQUAL(malloc_count(), mallocs);
    CHECK_EQUAL(xm_pool_stat(results, XM_PEAK_LIVE_BYTES), bytes);
    CHECK_OK(xm_pool_reset_results(test_device()));
}

TEST(operands_come_back_from_a_spill) {
    const size_t bytes = MIB;
    XMem *tight = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 4 * bytes, .spill_to = pinned_pool()));
    XTensor *x[6];
    XTensor *spilled[6];
    for (size_t i = 0; i < COUNT_OF(x); i++) {
        x[i] = noise(XM_F32, XM_SHAPE((int64_t)(bytes / sizeof(float))));
        spilled[i] = xm_clone(x[i]);
        CHECK_OK(xm_flush(&spilled[i], 1, tight));
    }
    for (size_t i = 0; i < COUNT_OF(x); i += 3)
        CHECK_GIVES(xm_eval(SIX, spilled + i, 3), six_calls(x[i], x[i + 1], x[i + 2]));
}

static void evaluate_on_a_stream(size_t index, void *x) {
    XScope scope = xm_scope_begin();
    if (test_backend() != ON_CPU)
        CHECK_OK(xm_stream_set_current(extra_stream()));
    for (int round = 0; round < 4; round++) {
        char formula[32];
        snprintf(formula, sizeof formula, "%s(a) * %zu", round % 2 ? "floor" : "ceil", index);
        CHECK_GIVES(EVAL(formula, x), xm_scale((round % 2 ? xm_floor : xm_ceil)(x), (double)index));
    }
    xm_scope_end(scope);
}

TEST(threads_share_formulas) {
    run_threads(4, evaluate_on_a_stream, noise(XM_F32, XM_SHAPE(50000)));
}
