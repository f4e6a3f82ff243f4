#ifndef XMEM_CORE_LINALG_CPU_DISPATCH_H
#define XMEM_CORE_LINALG_CPU_DISPATCH_H

#include "core/linalg/cpu/microkernels.h"

/* The best that isa.h allows, for factors of f32, f16 or bf16. */
const Microkernels *microkernels_for(XDType dtype);

#endif
