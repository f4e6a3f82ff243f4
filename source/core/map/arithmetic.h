/* The formulas as functions of each wide type, such as add_f32(a, b, c, p, q), for both back ends. */
#ifndef XMEM_CORE_MAP_ARITHMETIC_H
#define XMEM_CORE_MAP_ARITHMETIC_H

#include "core/kernel.h"
#include "core/map/formula.h"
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

/* A GPU calls one of these. Copied into an unrolled loop, it would cost the other formulas their registers.
 */
#ifdef __CUDACC__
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

/* The dtype of the wide type for a call of KERNEL_MAP. Only a condition differs from the other inputs. */
static inline XDType map_wide(const KernelCall *call) {
    size_t values = call->formula == FORMULA_MASK ? 1 : call->operand_count - 1;
    return wide_of(call->operand[values].dtype);
}

#endif
