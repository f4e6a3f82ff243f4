#include "base/isa.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#if HAS_X86_KERNELS
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool has_f16c(void) {
    unsigned words[4] = {0};
    return __get_cpuid(1, &words[0], &words[1], &words[2], &words[3]) && words[2] & bit_F16C;
}

static bool has_amx(void) {
    enum { BF16_AND_TILES = 1 << 22 | 1 << 24 };
    unsigned words[4] = {0};
    return __get_cpuid_count(7, 0, &words[0], &words[1], &words[2], &words[3]) &&
           (words[3] & BF16_AND_TILES) == BF16_AND_TILES;
}

/* Intel's dot products of bf16 are no faster than its products of f32, so there it is AMX or neither. */
static Isa best_of_processor(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c())
        return ISA_PORTABLE;
    if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl"))
        return ISA_AVX2;
    if (!__builtin_cpu_supports("avx512bf16"))
        return ISA_AVX512;
    if (has_amx())
        return ISA_AMX;
    return __builtin_cpu_is("intel") ? ISA_AVX512 : ISA_AVX512_BF16;
}

/* The answer holds for all threads, and in a forked child. */
static bool system_grants_amx(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    static atomic_int known = -1;
    if (known < 0)
        known = syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
    return known;
}
#else
static Isa best_of_processor(void) {
    return ISA_PORTABLE;
}

static bool system_grants_amx(void) {
    return false;
}
#endif

static _Atomic Isa allowed = ISA_COUNT; /* until it is first needed */

static Isa lesser_isa(Isa a, Isa b) {
    return a < b ? a : b;
}

const char *isa_name(Isa isa) {
    return (const char *[ISA_COUNT]){"portable", "avx2", "avx512", "avx512_bf16", "amx"}[isa];
}

/* ISA_COUNT for a name that is none of them. */
static Isa read_environment(void) {
    const char *name = secure_getenv("XMEM_ISA");
    if (!name || !*name)
        return ISA_AMX;
    Isa isa = ISA_PORTABLE;
    while (isa < ISA_COUNT && strcmp(name, isa_name(isa)) != 0)
        isa++;
    return isa;
}

XStatus isa_check_environment(void) {
    if (read_environment() == ISA_COUNT)
        return fail(XM_ERR_ARGUMENT, "XMEM_ISA must be portable, avx2, avx512, avx512_bf16 or amx");
    return XM_OK;
}

Isa isa_best(Isa most) {
    Isa best = allowed;
    if (best == ISA_COUNT)
        allowed = best = lesser_isa(read_environment(), best_of_processor());
    best = lesser_isa(best, most);
    return best == ISA_AMX && !system_grants_amx() ? ISA_AVX512 : best;
}

void isa_forget(void) {
    allowed = ISA_COUNT;
}
