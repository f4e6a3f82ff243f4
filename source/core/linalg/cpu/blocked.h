/* The host's own products of f32, f16 and bf16, with sums in f32 that are rounded once.
 *
 * The order of a sum follows from the sizes, the layouts and the instruction set. Addresses and the number of
 * threads change no bit. */
#ifndef XMEM_CORE_LINALG_CPU_BLOCKED_H
#define XMEM_CORE_LINALG_CPU_BLOCKED_H

#include "core/kernel.h"
#include "core/linalg/cpu/microkernels.h"

/* A product with no more rows than this, or no more columns, reads its other factor once and packs nothing.
 */
enum { FEW_ROWS = 3 };

/* For KERNEL_PRODUCT and KERNEL_BIASED_PRODUCT. XM_ERR_NO_MEMORY, with nothing written, if the calling thread
 * gets no scratch memory. */
XStatus blocked_product(const KernelCall *call, const Microkernels *kernels);

#endif
