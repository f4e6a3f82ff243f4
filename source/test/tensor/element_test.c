#include <math.h>
#include <stdlib.h>

#include "tensor/element.h"
#include "tensor/scalar.h"
#include "test/harness.h"

SUITE("tensor/element", ON_CPU);

typedef struct {
    XDType scalar;
    int fraction_bits, bias;
    uint32_t greatest; /* the code of the greatest finite value */
    uint32_t sign;
    bool has_infinity;
} Format;

static const Format FORMATS[] = {
    {XM_F16, 10, 15, 0x7bff, 0x8000, true},
    {XM_BF16, 7, 127, 0x7f7f, 0x8000, true},
    {XM_F8_E5M2, 2, 15, 0x7b, 0x80, true},
    {XM_F8_E4M3, 3, 7, 0x7e, 0x80, false},
};

/* By the definition, as if the exponent had no upper end. */
static double value_of(const Format *format, uint32_t code) {
    int exponent = (int)(code >> format->fraction_bits);
    double fraction = ldexp(code % (1U << format->fraction_bits), -format->fraction_bits);
    return exponent == 0 ? ldexp(fraction, 1 - format->bias) : ldexp(1 + fraction, exponent - format->bias);
}

static float widen(const Format *format, uint32_t code) {
    Number number = {.u64 = 0};
    store_u64(format->sign == 0x80 ? XM_U8 : XM_U16, &number, 0, code);
    return load_f32(format->scalar, &number, 0);
}

static uint32_t narrow(const Format *format, float value) {
    Number number = {.u64 = 0};
    store_f32(format->scalar, &number, 0, value);
    return format->sign == 0x80 ? number.u8 : number.u16;
}

TEST(every_small_float_widens_exactly_and_narrows_to_nearest_even) {
    for (const Format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
        test_context("%s", xm_dtype_name(format->scalar));
        for (uint32_t code = 0; code <= format->greatest; code++) {
            float value = (float)value_of(format, code);
            float tie = (float)((value_of(format, code) + value_of(format, code + 1)) / 2);
            CHECK(widen(format, code) == value && widen(format, code | format->sign) == -value);
            CHECK_EQUAL(narrow(format, value), code);
            CHECK_EQUAL(narrow(format, -value), code | format->sign);
            CHECK_EQUAL(narrow(format, nextafterf(tie, 0)), code);
            CHECK_EQUAL(narrow(format, tie), code + code % 2);
            CHECK_EQUAL(narrow(format, nextafterf(tie, INFINITY)), code + 1);
        }
    }
}

TEST(small_floats_keep_nan_and_infinity) {
    for (const Format *format = FORMATS; format < FORMATS + COUNT_OF(FORMATS); format++) {
        test_context("%s", xm_dtype_name(format->scalar));
        float overflow = widen(format, narrow(format, -INFINITY));
        CHECK(format->has_infinity ? overflow == -INFINITY : isnan(overflow));
        CHECK(isnan(widen(format, narrow(format, NAN))));
        CHECK(isnan(widen(format, narrow(format, float_from_bits(F32_INFINITY + 1)))));
        CHECK_EQUAL(narrow(format, float_from_bits(1)), 0);
        for (uint32_t code = format->greatest + 1 + format->has_infinity; code < format->sign; code++)
            CHECK(isnan(widen(format, code)));
    }
}

TEST(dtypes_have_sizes_and_names) {
    CHECK_EQUAL(xm_dtype_size(XM_C128), 16);
    CHECK_EQUAL(xm_dtype_size(XM_VEC(XM_BF16, 65536)), 131072);
    CHECK_TEXT(xm_dtype_name(XM_VEC(XM_U8, 4)), "u8");
    CHECK_TEXT(dtype_text(XM_VEC(XM_F8_E4M3, 65536)).text, "f8_e4m3x65536");
    const XDType unknown[] = {0, XM_F6_E3M2 + 1, XM_VEC(0, 4), UINT32_MAX};
    for (size_t i = 0; i < COUNT_OF(unknown); i++) {
        CHECK_EQUAL(xm_dtype_size(unknown[i]), 0);
        CHECK_TEXT(xm_dtype_name(unknown[i]), "unknown");
        CHECK_EQUAL(dtype_check(unknown[i]), XM_ERR_ARGUMENT);
    }
}

TEST(zero_is_a_matter_of_value) {
    CHECK(element_is_zero(XM_C64, (float[]){-0.0F, 0}));
    CHECK(element_is_zero(XM_F16, (uint16_t[]){0x8000}));
    CHECK(!element_is_zero(XM_I16, (uint16_t[]){0x8000}));
    CHECK(!element_is_zero(XM_VEC(XM_F64, 3), (double[]){0, 0, NAN}));
}

TEST(sums_wrap_or_round_at_any_address) {
    int8_t lanes[] = {127, -128, 5};
    element_add(XM_VEC(XM_I8, 3), lanes, (int8_t[]){1, -1, -7});
    CHECK_BYTES(lanes, ((int8_t[]){-128, 127, -2}), sizeof lanes);

    uint8_t truths[] = {0, 1, 1, 0};
    element_add(XM_VEC(XM_BOOL, 4), truths, (uint8_t[]){0, 0, 1, 1});
    CHECK_BYTES(truths, ((uint8_t[]){0, 1, 1, 1}), sizeof truths);

    uint16_t halves[] = {f16_from_float(2048), f16_from_float(2050)};
    element_add(XM_VEC(XM_F16, 2), halves, (uint16_t[]){f16_from_float(1), f16_from_float(1)});
    CHECK(f16_to_float(halves[0]) == 2048 && f16_to_float(halves[1]) == 2052);

    char *odd = (char *)test_buffer(17) + 1;
    memcpy(odd, (double[]){1, 2}, 16);
    element_add(XM_C128, odd, odd);
    CHECK_BYTES(odd, ((double[]){2, 4}), 16);
}

TEST(lanes_read_as_people_write_them) {
    CHECK_TEXT(scalar_text(XM_BOOL, (uint8_t[]){1}).text, "true");
    CHECK_TEXT(scalar_text(XM_I8, (int8_t[]){-3}).text, "-3");
    CHECK_TEXT(scalar_text(XM_U64, (uint64_t[]){UINT64_MAX}).text, "18446744073709551615");
    CHECK_TEXT(scalar_text(XM_F32, (float[]){0.1F}).text, "0.1");
    CHECK_TEXT(scalar_text(XM_F32, (float[]){1000}).text, "1000");
    CHECK_TEXT(scalar_text(XM_F64, (double[]){-INFINITY}).text, "-inf");
    CHECK_TEXT(scalar_text(XM_BF16, (uint16_t[]){bf16_from_float(0.3F)}).text, "0.3");
    CHECK_TEXT(scalar_text(XM_C64, (float[]){1, 2}).text, "1+2i");
    CHECK_TEXT(scalar_text(XM_C128, (double[]){NAN, -1e300}).text, "nan-1e+300i");
}

TEST(the_text_of_a_float_reads_back_as_the_same_value) {
    for (XDType scalar = XM_F8_E4M3; scalar <= XM_F64; scalar++) {
        for (int i = 0; i < 300; i++) {
            Number number = {.u64 = random_bits()};
            double value = load_f64(scalar, &number, 0);
            double read = scalar_round(scalar, strtod(scalar_text(scalar, &number).text, NULL));
            CHECK(read == value || (isnan(read) && isnan(value)));
        }
    }
}
