#include "tensor/element.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/size.h"
#include "tensor/scalar.h"

static const struct {
    const char *name;
    size_t bytes;
} scalars[] = {
    [0] = {"unknown", 0},
    [XM_BOOL] = {"bool", 1},
    [XM_I8] = {"i8", 1},
    [XM_U8] = {"u8", 1},
    [XM_I16] = {"i16", 2},
    [XM_U16] = {"u16", 2},
    [XM_I32] = {"i32", 4},
    [XM_U32] = {"u32", 4},
    [XM_I64] = {"i64", 8},
    [XM_U64] = {"u64", 8},
    [XM_F8_E4M3] = {"f8_e4m3", 1},
    [XM_F8_E5M2] = {"f8_e5m2", 1},
    [XM_F16] = {"f16", 2},
    [XM_BF16] = {"bf16", 2},
    [XM_F32] = {"f32", 4},
    [XM_F64] = {"f64", 8},
    [XM_C64] = {"c64", 8},
    [XM_C128] = {"c128", 16},
    [XM_F8_E8M0] = {"f8_e8m0", 1},
    [XM_F8_E4M3FNUZ] = {"f8_e4m3fnuz", 1},
    [XM_F8_E5M2FNUZ] = {"f8_e5m2fnuz", 1},
    [XM_F4_E2M1X2] = {"f4_e2m1x2", 1},
    [XM_F4_E2M1] = {"f4_e2m1", 1},
    [XM_F6_E2M3] = {"f6_e2m3", 1},
    [XM_F6_E3M2] = {"f6_e3m2", 1},
};

static XDType known_scalar(XDType dtype) {
    return dtype_scalar(dtype) < COUNT_OF(scalars) ? dtype_scalar(dtype) : 0;
}

size_t xm_dtype_size(XDType dtype) {
    return scalars[known_scalar(dtype)].bytes * dtype_components(dtype);
}

const char *xm_dtype_name(XDType dtype) {
    return scalars[known_scalar(dtype)].name;
}

XStatus dtype_check(XDType dtype) {
    if (!known_scalar(dtype))
        return fail(XM_ERR_ARGUMENT, "unknown dtype %" PRIu32 " (0x%" PRIx32 ")", dtype, dtype);
    return XM_OK;
}

XStatus dtype_check_computable(XDType dtype) {
    if (scalar_is_opaque(dtype_scalar(dtype)))
        return fail(XM_ERR_UNSUPPORTED, "xmem stores and moves %s, but does not compute in it",
                    xm_dtype_name(dtype));
    return XM_OK;
}

DTypeText dtype_text(XDType dtype) {
    DTypeText name;
    if (dtype_components(dtype) == 1)
        snprintf(name.text, sizeof name.text, "%s", xm_dtype_name(dtype));
    else
        snprintf(name.text, sizeof name.text, "%sx%zu", xm_dtype_name(dtype), dtype_components(dtype));
    return name;
}

/* An aligned copy of one of an element's parts. */
static Number part_at(XDType part, const void *element, size_t index) {
    Number number = {.u64 = 0};
    memcpy(&number, (const char *)element + index * scalars[part].bytes, scalars[part].bytes);
    return number;
}

static size_t part_count(XDType dtype) {
    return dtype_components(dtype) * (size_t)scalar_part_count(dtype_scalar(dtype));
}

bool element_is_zero(XDType dtype, const void *element) {
    XDType part = scalar_part(dtype_scalar(dtype));
    for (size_t i = 0; i < part_count(dtype); i++) {
        Number number = part_at(part, element, i);
        if (!part_is_zero(part, &number, 0))
            return false;
    }
    return true;
}

/* Each float on the way down has over twice the digits of the next, so rounding twice changes no sum. */
void element_add(XDType dtype, void *sum, const void *term) {
    XDType part = scalar_part(dtype_scalar(dtype));
    for (size_t i = 0; i < part_count(dtype); i++) {
        Number a = part_at(part, sum, i);
        Number b = part_at(part, term, i);
        if (scalar_is_float(part))
            store_f64(part, &a, 0, load_f64(part, &a, 0) + load_f64(part, &b, 0));
        else
            store_u64(part, &a, 0, load_u64(part, &a, 0) + load_u64(part, &b, 0));
        memcpy((char *)sum + i * scalars[part].bytes, &a, scalars[part].bytes);
    }
}

typedef struct {
    char text[28];
} FloatText;

/* Whole numbers are written out, and others take the fewest digits that tell them from their neighbours. */
static FloatText float_text(XDType part, Number number) {
    double value = load_f64(part, &number, 0);
    if (isnan(value))
        return (FloatText){"nan"};
    FloatText shortest;
    if (fabs(value) < 1e9 && value == trunc(value)) {
        snprintf(shortest.text, sizeof shortest.text, "%.0f", value);
        return shortest;
    }
    for (int digits = 1; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(shortest.text, sizeof shortest.text, "%.*g", digits, value);
        if (scalar_round(part, strtod(shortest.text, NULL)) == value)
            break;
    }
    return shortest;
}

ScalarText scalar_text(XDType scalar, const void *value) {
    XDType part = scalar_part(scalar);
    Number first = part_at(part, value, 0);
    ScalarText out;
    if (scalar_is_complex(scalar)) {
        FloatText imaginary = float_text(part, part_at(part, value, 1));
        snprintf(out.text, sizeof out.text, "%s%s%si", float_text(part, first).text,
                 imaginary.text[0] == '-' ? "" : "+", imaginary.text);
    } else if (scalar_is_float(scalar)) {
        snprintf(out.text, sizeof out.text, "%s", float_text(part, first).text);
    } else if (scalar_is_signed_integer(scalar)) {
        snprintf(out.text, sizeof out.text, "%" PRId64, (int64_t)load_u64(scalar, &first, 0));
    } else if (scalar_is_integer(scalar)) {
        snprintf(out.text, sizeof out.text, "%" PRIu64, load_u64(scalar, &first, 0));
    } else if (scalar_is_opaque(scalar)) {
        snprintf(out.text, sizeof out.text, "0x%02x", first.u8);
    } else {
        snprintf(out.text, sizeof out.text, "%s", first.u8 ? "true" : "false");
    }
    return out;
}
