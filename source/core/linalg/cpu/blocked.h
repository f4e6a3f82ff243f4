/* The host's own products of f32, f16 and bf16, with sums in f32 that are rounded once.
 *
 * The order of a sum follows from the sizes, the layouts and the instruction set. Addresses and the number of
 * threads change no bit. */
#ifndef XMEM_CORE_LINALG_CPU_BLOCKED_H
#define XMEM_CORE_LINALG_CPU_BLOCKED_H

#include "core/linalg/cpu/block.h"

/* Where there are only the portable kernels, OpenBLAS multiplies f32 faster, unless there are few rows. */
static inline bool blocked_outruns_sgemm(void) {
    return isa_best(ISA_AVX2) != ISA_PORTABLE;
}

/* For KERNEL_PRODUCT and KERNEL_BIASED_PRODUCT. It fails as scratch_for does. */
XStatus blocked_product(const KernelCall *call, const Microkernels *kernels);

/* As a row-major sgemm with no empty side, on the calling thread alone, which has scratch memory. */
void blocked_sgemm(bool transposes_a, bool transposes_b, int64_t m, int64_t n, int64_t k, float alpha,
                   const float *a, int64_t a_lead, const float *b, int64_t b_lead, float beta, float *c,
                   int64_t c_lead);

#endif
