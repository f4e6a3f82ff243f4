/* The conversions themselves run over neighbouring elements, so that they can use vector instructions.
 * Strided ones are gathered or scattered in a step apart, which needs to know only their size. */
#include "core/cpu/convert.h"

#include "base/isa.h"
#include "core/cpu/vector.h"
#include "core/kernel.h"
#include "core/wide.h"

enum { STRETCH = 256, LONGEST_SCALAR = 16 };

typedef void Conversion(XDType scalar, void *restrict to, const void *restrict from, int64_t count);

static inline bool can_widen(XDType scalar, XDType wide) {
    return scalar == XM_BOOL || wide_of(scalar) == wide || (scalar_is_integer(scalar) && wide == XM_U64);
}

#define FOR_EACH_WIDE "core/cpu/convert.inc"
#include "core/each_wide.inc"

#define CONVERSIONS(w, Wide, dtype, kind) [dtype] = {widen_all_##w, narrow_all_##w},
static const struct { Conversion *widen, *narrow; } conversions[] = {WIDE_TYPES(CONVERSIONS)};

#if HAS_X86_KERNELS
/* VECTORIZED has no wide instructions for 16-bit numbers, and they make this common loop three times as fast.
 */
FOR_AVX512 static void narrow_to_bf16(XDType scalar, void *restrict to, const void *restrict from,
                                      int64_t count) {
    (void)scalar;
    for (int64_t i = 0; i < count; i++)
        ((uint16_t *)to)[i] = bf16_from_float(((const float *)from)[i]);
}
#endif

static Conversion *narrowing(XDType scalar, XDType wide) {
#if HAS_X86_KERNELS
    if (scalar == XM_BF16 && wide == XM_F32 && isa_best(ISA_AVX512) == ISA_AVX512)
        return narrow_to_bf16;
#endif
    (void)scalar;
    return conversions[wide].narrow;
}

#define MOVE_CASE(bytes)                                                                   \
    case bytes:                                                                            \
        for (int64_t i = 0; i < count; i++)                                                \
            memcpy(to + i * to_stride * (bytes), from + i * from_stride * (bytes), bytes); \
        return;

static inline __attribute__((always_inline)) void move(char *restrict to, int64_t to_stride,
                                                       const char *restrict from, int64_t from_stride,
                                                       int64_t bytes, int64_t count) {
    switch (bytes) {
        MOVE_CASE(1)
        MOVE_CASE(2)
        MOVE_CASE(4)
        MOVE_CASE(8)
        MOVE_CASE(16)
    }
}

VECTORIZED static void gather(char *to, const char *from, int64_t stride, int64_t bytes, int64_t count) {
    if (stride == 0)
        move(to, 1, from, 0, bytes, count);
    else
        move(to, 1, from, stride, bytes, count);
}

void widen_array(XDType wide, void *to, XDType scalar, const void *from, int64_t stride, int64_t count) {
    int64_t bytes = (int64_t)xm_dtype_size(scalar);
    if (scalar == wide) {
        gather(to, from, stride, bytes, count);
    } else if (stride == 1) {
        conversions[wide].widen(scalar, to, from, count);
    } else {
        _Alignas(64) char packed[STRETCH * LONGEST_SCALAR];
        for (int64_t done = 0; done < count; done += STRETCH) {
            int64_t part = lesser(count - done, STRETCH);
            gather(packed, (const char *)from + done * stride * bytes, stride, bytes, part);
            conversions[wide].widen(scalar, (char *)to + (size_t)done * xm_dtype_size(wide), packed, part);
        }
    }
}

void narrow_array(XDType scalar, void *to, int64_t stride, XDType wide, const void *from, int64_t count) {
    int64_t bytes = (int64_t)xm_dtype_size(scalar);
    if (scalar == wide) {
        move(to, stride, from, 1, bytes, count);
    } else if (stride == 1) {
        narrowing(scalar, wide)(scalar, to, from, count);
    } else {
        _Alignas(64) char packed[STRETCH * LONGEST_SCALAR];
        for (int64_t done = 0; done < count; done += STRETCH) {
            int64_t part = lesser(count - done, STRETCH);
            narrowing(scalar, wide)(scalar, packed, (const char *)from + (size_t)done * xm_dtype_size(wide),
                                    part);
            move((char *)to + done * stride * bytes, stride, packed, 1, bytes, part);
        }
    }
}
