/* Dividing numbers under 2^31 by one such number, with a product and a shift. */
#ifndef XMEM_CORE_CUDA_DIVISOR_H
#define XMEM_CORE_CUDA_DIVISOR_H

#include <stdint.h>

typedef struct {
    uint32_t value, factor, shift;
} Division;

#ifndef __CUDACC_RTC__
static inline Division division_by(int64_t divisor) {
    Division division = {(uint32_t)divisor};
    division.shift = divisor > 1 ? 32U - (unsigned)__builtin_clz(division.value - 1) : 0;
    division.factor =
        (uint32_t)((((UINT64_C(1) << division.shift) - division.value) << 32) / division.value + 1);
    return division;
}
#endif

#ifdef __CUDACC__
static inline __device__ uint32_t quotient_of(uint32_t dividend, const Division &division) {
    return (__umulhi(dividend, division.factor) + dividend) >> division.shift;
}
#endif

#endif
