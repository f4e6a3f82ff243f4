/* What the gathering operation and its kernels share. */
#ifndef XMEM_CORE_INDEX_GATHER_H
#define XMEM_CORE_INDEX_GATHER_H

#include "core/kernel.h"

/* The parameters of KERNEL_GATHER. Unless they are 0, the source keeps its layout, but its data is only a
 * part of the bytes that this spans, cut at multiples of 16. The kernel then writes what comes from those,
 * and checks all indices. */
enum { PART_START, PART_BYTES };

#endif
