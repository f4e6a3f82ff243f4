/* The formulas as functions of each wide type, such as add_f32(a, b, c, p, q), for both back ends. NVRTC
 * compiles this too, with what it includes: see eval/cuda/texts.c. */
#ifndef XMEM_CORE_MAP_ARITHMETIC_H
#define XMEM_CORE_MAP_ARITHMETIC_H

#include "core/wide.h"

/* a, b and c are one element of each input, and p and q the operation's numbers. */
#define MAY_IGNORE __attribute__((unused))
#define SIGNATURE(name)                                                                         \
    Wide WIDE(name)(MAY_IGNORE Wide a, MAY_IGNORE Wide b, MAY_IGNORE Wide c, MAY_IGNORE Wide p, \
                    MAY_IGNORE Wide q)
#define FORMULA(name, value)   \
    PORTABLE SIGNATURE(name) { \
        return value;          \
    }

/* A GPU calls one of these. Copied into an unrolled loop, it would cost the other formulas their registers,
 * and much time to compile. A short fused formula need not mind. */
#if defined __CUDACC__ && !defined IS_SHORT
#define LONG_FORMULA(name, value)                                                                          \
    MAY_IGNORE static __device__ __noinline__ Wide WIDE(name##_of)(MAY_IGNORE Wide a, MAY_IGNORE Wide b) { \
        return value;                                                                                      \
    }                                                                                                      \
    static inline __device__ SIGNATURE(name) {                                                             \
        return WIDE(name##_of)(a, b);                                                                      \
    }
#else
#define LONG_FORMULA FORMULA
#endif

#define FOR_EACH_WIDE "core/map/arithmetic.inc"
#include "core/each_wide.inc"

#endif
