#include "core/linalg/cpu/dispatch.h"

const Microkernels *microkernels_for(XDType dtype) {
    static const Microkernels *const by_isa[ISA_COUNT] = {
        [ISA_PORTABLE] = &portable_kernels,
#if HAS_X86_KERNELS
        [ISA_AVX2] = &avx2_kernels,
        [ISA_AVX512] = &avx512_kernels,
        [ISA_AVX512_BF16] = &avx512_bf16_kernels,
        [ISA_AMX] = &amx_kernels,
#endif
    };
    return by_isa[isa_best(dtype == XM_BF16 ? ISA_AMX : ISA_AVX512)];
}
