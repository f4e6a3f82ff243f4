/* Single elements on the host, for any dtype. */
#ifndef XMEM_TENSOR_ELEMENT_H
#define XMEM_TENSOR_ELEMENT_H

#include <stdbool.h>

#include "base/error.h"
#include "xmem/dtype.h"

/* An element is one scalar, or a vector of them. The public interface calls its components lanes. */
static inline XDType dtype_scalar(XDType dtype) {
    return dtype & 0xffffU;
}

static inline size_t dtype_components(XDType dtype) {
    return (size_t)(dtype >> 16) + 1;
}

/* XM_ERR_ARGUMENT for an unknown dtype. */
XStatus dtype_check(XDType dtype);

/* XM_ERR_UNSUPPORTED for a known dtype whose scalars are opaque. */
XStatus dtype_check_computable(XDType dtype);

/* For messages: "f32", "u8x4". */
typedef struct {
    char text[24];
} DTypeText;
DTypeText dtype_text(XDType dtype);

/* Whether every component equals zero, as -0.0 does and NaN does not. No address here needs alignment. */
bool element_is_zero(XDType dtype, const void *element);

/* sum += term, component by component. Integers wrap, booleans take "or", and floats round to nearest, ties
 * to even. */
void element_add(XDType dtype, void *sum, const void *term);

/* One scalar as text that reads back as the same value: "true", "-3", "0.1", "1+2i". An opaque one is
 * given as its bits: "0x7f". */
typedef struct {
    char text[64];
} ScalarText;
ScalarText scalar_text(XDType scalar, const void *value);

#endif
