/* Which of the processor's vector instructions the host's hand-written kernels use. */
#ifndef XMEM_BASE_ISA_H
#define XMEM_BASE_ISA_H

#include "xmem/error.h"

/* Each has all that those before it have. */
typedef enum { ISA_PORTABLE, ISA_AVX2, ISA_AVX512, ISA_AVX512_BF16, ISA_AMX, ISA_COUNT } Isa;

/* Whether the compiler knows them all. Otherwise there is only the first. */
#if defined __x86_64__ && (__has_include(<amxbf16intrin.h>) || __has_include(<amxintrin.h>))
#define HAS_X86_KERNELS 1
#define FOR_AVX2 __attribute__((target("avx2,fma,f16c")))
#define FOR_AVX512 __attribute__((target("avx512f,avx512bw,avx512vl")))
#define FOR_AVX512_BF16 __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16")))
#define FOR_AMX __attribute__((target("amx-tile,amx-bf16")))
#else
#define HAS_X86_KERNELS 0
#endif

/* A short loop over vectors that are to stay in registers. Its count is constant once it is inlined. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)") for
#else
#define UNROLLED _Pragma("GCC unroll 32") for
#endif

/* As XMEM_ISA spells it. */
const char *isa_name(Isa isa);

/* The best, up to `most`, that the processor, the system and XMEM_ISA allow. Linux is asked for AMX only when
 * that is wanted, since it enlarges the process's signal frames. */
Isa isa_best(Isa most);

/* XM_ERR_ARGUMENT if XMEM_ISA names none. */
XStatus isa_check_environment(void);

/* Makes the next choice read XMEM_ISA again. */
void isa_forget(void);

#endif
