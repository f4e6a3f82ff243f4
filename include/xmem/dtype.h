/* Element types. */
#ifndef XMEM_DTYPE_H
#define XMEM_DTYPE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef uint32_t XDType; /* one of these, or XM_VEC of one */
enum {
    XM_BOOL = 1,
    XM_I8,
    XM_U8,
    XM_I16,
    XM_U16,
    XM_I32,
    XM_U32,
    XM_I64,
    XM_U64,
    XM_F8_E4M3,
    XM_F8_E5M2,
    XM_F16,
    XM_BF16,
    XM_F32,
    XM_F64,
    XM_C64,
    XM_C128,

    /* These are stored, moved, viewed, loaded and saved bit for bit, one byte each. An operation that would
     * compute in one is XM_ERR_UNSUPPORTED. */
    XM_F8_E8M0,
    XM_F8_E4M3FNUZ,
    XM_F8_E5M2FNUZ,
    XM_F4_E2M1X2, /* two values, the first in the low bits, as PyTorch's float4_e2m1fn_x2 */
    XM_F4_E2M1,   /* this and the next two have one value, in the low bits */
    XM_F6_E2M3,
    XM_F6_E3M2
};

/* An element of 1 to 65,536 lanes: XM_VEC(XM_U8, 4) is uchar4. */
#define XM_VEC(dtype, lanes) ((XDType)(dtype) | (XDType)((lanes)-1) << 16)

/* Bytes in one element, all lanes counted; 0 for an unknown dtype. */
size_t xm_dtype_size(XDType dtype);

/* The name of one lane's type, such as "f32" or "bf16"; "unknown" for an unknown dtype. */
const char *xm_dtype_name(XDType dtype);

#ifdef __cplusplus
}
#endif

#endif
