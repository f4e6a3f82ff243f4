/* Attention under masks, biases, lengths and scales. */
#include <float.h>

#include "test/core/attention_check.h"

SUITE("core/attention_mask", ON_ALL);

/* It hides about a third of the keys. */
static XTensor *random_mask(XDType dtype, XShape shape) {
    Array array = array_random(XM_F32, shape);
    for (int64_t i = 0; i < array.count; i++) {
        bool is_hidden = random_below(3) == 0;
        array.at[i] = dtype == XM_BOOL ? !is_hidden : is_hidden ? -INFINITY : 2 * array.at[i];
    }
    return xm_cast(array_to_tensor(XM_F32, array), dtype);
}

static void check_variant(Variant variant, Size size, Options options) {
    XTensor *inputs[INPUTS];
    size.width = variant.width;
    draw_inputs(variant.dtype, size, 2, inputs);
    bool before = xm_allow_tf32(variant.in_tf32);
    check_inputs(inputs, options, variant.tolerance);
    xm_allow_tf32(before);
}

TEST(each_kernel_takes_a_mask_and_a_bias) {
    EACH_VARIANT(variant) {
        check_variant(*variant, (Size){1, 37, 70, 2, 0, 1},
                      (Options){XM_ALL_KEYS, random_mask(XM_BOOL, XM_SHAPE(37, 70))});
        check_variant(*variant, (Size){2, 19, 19, 2},
                      (Options){XM_CAUSAL, random_mask(variant->dtype, XM_SHAPE(2, 19, 19))});
        check_variant(*variant, (Size){1, 1, 140, 2, 0, 1},
                      (Options){XM_CAUSAL, random_mask(XM_F32, XM_SHAPE(2, 1, 140))});
    }
}

TEST(each_kernel_takes_lengths_and_a_scale) {
    EACH_VARIANT(variant) {
        check_variant(*variant, (Size){3, 40, 40, 1}, (Options){XM_CAUSAL, NULL, I32(23, 0, 40), 0.125});
        check_variant(*variant, (Size){2, 9, 70, 2, 0, 1},
                      (Options){XM_ALL_KEYS, NULL, VECTOR(XM_U8, uint8_t, 1, 65), -0.25});
        check_variant(*variant, (Size){3, 1, 140, 1},
                      (Options){XM_CAUSAL, NULL, VECTOR(XM_I64, int64_t, 128, 131, 0), 0.25});
    }
}

TEST(a_bias_has_a_gradient_in_each_shape_that_broadcasts) {
    const int64_t whole[] = {2, 2, 66, 67};
    for (unsigned kept = 0; kept < 16; kept++) {
        XShape shape = {4};
        for (int axis = 0; axis < 4; axis++)
            shape.dim[axis] = kept >> axis & 1 ? whole[axis] : 1;
        XTensor *inputs[INPUTS];
        draw_inputs(XM_F32, (Size){2, 66, 67, 2, 4, 1}, 2, inputs);
        check_inputs(inputs,
                     (Options){kept % 3 ? XM_CAUSAL : XM_ALL_KEYS, random_mask(XM_F32, shape), I32(67, 20)},
                     1e-4);
    }
}

TEST(any_view_will_do_for_a_bias_and_lengths) {
    for (int round = 0; round < 24; round++) {
        XShape shape = random_shape((int)random_between(3, 5), 3);
        int leading = shape.rank - 3;
        XShape sequences = shape;
        XShape scores = shape;
        sequences.rank = leading;
        scores.dim[leading] = shape.dim[leading + 1];
        scores.dim[leading + 1] = shape.dim[leading];
        XTensor *inputs[INPUTS] = {random_view(XM_F32, shape)};
        shape.dim[leading] = scores.dim[leading + 2] = random_between(2, 9);
        inputs[K] = random_view(XM_F32, shape);
        inputs[V] = random_view(XM_F32, shape);
        XTensor *lengths =
            xm_full(test_pool(), XM_I16, random_broadcast_source(sequences), (double)shape.dim[leading] - 1);
        XTensor *bias = random_view(round % 2 ? XM_F32 : XM_F64, random_broadcast_source(scores));
        check_inputs(inputs, (Options){XM_ALL_KEYS, bias, lengths}, 1e-5);
    }
}

TEST(a_mask_is_not_expanded) {
    enum { POSITIONS = 512, RESULT_BYTES = sizeof(float) * POSITIONS * 16 };
    XTensor *x = random_tensor(XM_F32, XM_SHAPE(1, POSITIONS, 2, 8), 1);
    XTensor *bias = random_tensor(XM_BF16, XM_SHAPE(POSITIONS), 1);
    XTape *tape = xm_tape_begin(&bias, 1);
    XTensor *result =
        xm_attention_with(x, x, x, xm_expand(bias, XM_SHAPE(2, POSITIONS, POSITIONS)), XM_NONE, XM_CAUSAL, 0);
    XTensor *gradient = NULL;
    CHECK_OK(xm_backward(tape, xm_sum(result, XM_ALL_AXES), &gradient));
    CHECK_BETWEEN(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES), 2 * RESULT_BYTES, 8 * RESULT_BYTES);
}

/* transformers hides keys in this way. */
TEST(the_lowest_float_is_a_bias_like_any_other) {
    for (int queries = 2; queries <= 12; queries += 10) {
        for (int width = 7; width <= 8; width++) {
            XTensor *inputs[INPUTS];
            draw_inputs(XM_F32, (Size){1, queries, 12, 1, width}, 1, inputs);
            XTensor *bias = xm_full(test_pool(), XM_F32, XM_SHAPE(queries, 12), -FLT_MAX);
            CHECK_OK(xm_fill(xm_slice(xm_select(bias, 0, 1), 0, 3, 7, 1), 0));
            check_inputs(inputs, (Options){XM_ALL_KEYS, bias}, 3e-5);
        }
    }
}

/* The keys from 30 on are hidden in each of the three ways, from many queries and from few. */
TEST(what_is_not_finite_stays_behind_a_mask_and_in_the_padding) {
    XTensor *bias = xm_zeros(test_pool(), XM_F32, XM_SHAPE(40));
    CHECK_OK(xm_fill(xm_slice(bias, 0, 30, 40, 1), -INFINITY));
    XTensor *seen = xm_equal(bias, xm_zeros(test_pool(), XM_F32, XM_SHAPE(40)));
    const Options ways[] = {{XM_ALL_KEYS, bias}, {XM_CAUSAL, seen}, {XM_CAUSAL, NULL, I32(30)}};
    EACH_VARIANT(variant) {
        for (size_t round = 0; round < 2 * COUNT_OF(ways); round++) {
            XTensor *inputs[INPUTS];
            draw_inputs(variant->dtype, (Size){1, round % 2 ? 2 : 12, 40, 1, variant->width}, 1, inputs);
            for (int i = K; i <= V; i++) {
                CHECK_OK(xm_fill(positions(inputs[i], 30, 35), NAN));
                CHECK_OK(xm_fill(positions(inputs[i], 35, 40), INFINITY));
            }
            bool before = xm_allow_tf32(variant->in_tf32);
            check_inputs(inputs, ways[round / 2], variant->tolerance);
            xm_allow_tf32(before);
        }
    }
}

TEST(a_query_that_the_mask_blinds_gives_zeros_and_reaches_no_key) {
    EACH_VARIANT(variant) {
        for (int queries = 2; queries <= 12; queries += 10) {
            XTensor *inputs[INPUTS];
            draw_inputs(variant->dtype, (Size){1, queries, 12, 1, variant->width}, 1, inputs);
            XTensor *mask = xm_full(test_pool(), XM_BOOL, XM_SHAPE(queries, 1), 1);
            CHECK_OK(xm_fill(xm_select(mask, 0, 1), 0));
            CHECK_OK(xm_fill(positions(inputs[Q], 1, 2), NAN));
            check_inputs(inputs, (Options){XM_ALL_KEYS, mask}, variant->tolerance);
        }
    }
}

TEST(without_keys_a_bias_has_a_gradient_of_zeros) {
    XTensor *inputs[INPUTS];
    draw_inputs(XM_F32, (Size){2, 3, 0, 2, 4}, 1, inputs);
    check_inputs(inputs, (Options){XM_CAUSAL, random_tensor(XM_F32, XM_SHAPE(3, 1), 1), I32(0, 0)}, 0);
}

TEST(a_length_out_of_range_is_reported) {
    XTensor *x = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 5, 1, 4));
    const char *const messages[] = {"length of sequence 1 is 6, outside the 5 keys",
                                    "length of sequence 1 is -1"};
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        XTensor *result = xm_attention_with(x, x, x, XM_NONE, I32(5, i == 0 ? 6 : -1), XM_CAUSAL, 0);
        CHECK_EQUAL(result == NULL, test_backend() == ON_CPU);
        CHECK_FAILS(result ? xm_sync(test_device()) : xm_last_status(), XM_ERR_ARGUMENT, "xm_attention_with",
                    messages[i]);
    }
}

TEST(bad_masks_lengths_and_scales_are_refused) {
    XTensor *x = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2, 5, 3, 4));
    XTensor *square = xm_zeros(test_pool(), XM_F32, XM_SHAPE(5, 5));
#define ATTEND(mask, lengths, scale) xm_attention_with(x, x, x, mask, lengths, XM_CAUSAL, scale)
    CHECK_NULL(ATTEND(xm_zeros(test_pool(), XM_BOOL, XM_SHAPE(2, 5)), XM_NONE, 0), XM_ERR_SHAPE, "bool[2, 5]",
               "[2, 3, 5, 5]");
    CHECK_NULL(ATTEND(xm_cast(square, XM_I32), XM_NONE, 0), XM_ERR_UNSUPPORTED, "booleans or real floats");
    CHECK_NULL(ATTEND(XM_NONE, I32(1, 2, 3), 0), XM_ERR_SHAPE, "lengths", "i32[3]");
    CHECK_NULL(ATTEND(XM_NONE, FLOATS(1, 2), 0), XM_ERR_UNSUPPORTED, "lengths");
    CHECK_NULL(ATTEND(XM_NONE, XM_NONE, NAN), XM_ERR_ARGUMENT, "scale");
    CHECK(ATTEND(NULL, XM_NONE, 0) == NULL);
#undef ATTEND
}
