/* The formats' names for types. */
#include <string.h>

#include "io/formats.h"

enum { SAFETENSORS, NPY };

static const char *const names[][2] = {
    [XM_BOOL] = {"BOOL", "b1"},
    [XM_I8] = {"I8", "i1"},
    [XM_U8] = {"U8", "u1"},
    [XM_I16] = {"I16", "i2"},
    [XM_U16] = {"U16", "u2"},
    [XM_I32] = {"I32", "i4"},
    [XM_U32] = {"U32", "u4"},
    [XM_I64] = {"I64", "i8"},
    [XM_U64] = {"U64", "u8"},
    [XM_F8_E4M3] = {"F8_E4M3"},
    [XM_F8_E5M2] = {"F8_E5M2"},
    [XM_F16] = {"F16", "f2"},
    [XM_BF16] = {"BF16"},
    [XM_F32] = {"F32", "f4"},
    [XM_F64] = {"F64", "f8"},
    [XM_C64] = {"C64", "c8"},
    [XM_C128] = {NULL, "c16"},
    [XM_F8_E8M0] = {"F8_E8M0"},
    [XM_F8_E4M3FNUZ] = {"F8_E4M3FNUZ"},
    [XM_F8_E5M2FNUZ] = {"F8_E5M2FNUZ"},
    [XM_F4_E2M1] = {"F4"},
    [XM_F6_E2M3] = {"F6_E2M3"},
    [XM_F6_E3M2] = {"F6_E3M2"},
};

static XDType find_dtype(const char *type, int format) {
    for (XDType scalar = 0; scalar < COUNT_OF(names); scalar++)
        if (names[scalar][format] && strcmp(names[scalar][format], type) == 0)
            return scalar;
    return 0;
}

const char *safetensors_type(XDType scalar) {
    return names[scalar == XM_F4_E2M1X2 ? XM_F4_E2M1 : scalar][SAFETENSORS];
}

XDType safetensors_dtype(const char *type) {
    return find_dtype(type, SAFETENSORS);
}

const char *npy_type(XDType scalar) {
    return names[scalar][NPY];
}

XDType npy_dtype(const char *type) {
    return find_dtype(type, NPY);
}
