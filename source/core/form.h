/* An element of any dtype, as a run of real numbers. */
#ifndef XMEM_CORE_FORM_H
#define XMEM_CORE_FORM_H

#include "core/kernel.h"

typedef struct {
    XDType part;
    XDType word; /* the unsigned type of a part's size, in which its bits are copied */
    int64_t parts, bytes;
} ElementForm;

static inline ElementForm element_form(XDType dtype) {
    static const XDType words[] = {XM_U8, XM_U16, XM_U32, XM_U64};
    XDType part = scalar_part(dtype & 0xffffU);
    size_t bytes = xm_dtype_size(part);
    ElementForm form = {part, words[floor_log2(bytes)], (int64_t)(xm_dtype_size(dtype) / bytes),
                        (int64_t)xm_dtype_size(dtype)};
    return form;
}

/* As divided_up, for a count that is not 0 and may be as great as INT64_MAX. */
PORTABLE int64_t parts_to_cover(int64_t count, int64_t part) {
    return (count - 1) / part + 1;
}

#endif
