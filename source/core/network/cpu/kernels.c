/* Forests and chains on the host. The Makefile lets the compiler fuse this file's multiplications and
 * additions. */
#include <string.h>

#include "base/cache.h"
#include "base/isa.h"
#include "core/cpu/scratch.h"
#include "core/network/exponents.h"
#include "core/network/tables.h"

#define INLINED static inline __attribute__((always_inline))

/* A tiny tree's rough worth in additions. */
enum { TREE_COST = 1000 };

INLINED void stage_factors(const KernelCall *call, char *staged, size_t element_bytes) {
    const Chain *chain = (const Chain *)call->operand[CHAIN_TABLE].data;
    for (uint32_t i = 0; i < chain->stage_count; i++) {
        const char *factor = call->operand[CHAIN_FACTORS + i].data;
        for (uint32_t k = 0; k < chain->stage[i].staged_count; k++, staged += element_bytes)
            memcpy(staged, factor + staged_source(chain, &chain->stage[i], k) * element_bytes, element_bytes);
    }
}

/* In the stem, and in the result. */
static OffsetPair tile_start(const Chain *chain, uint32_t number) {
    OffsetPair start = {0, 0};
    for (const TileDigit *digit = chain->digit; digit < chain->digit + chain->digit_count; digit++) {
        start.a += number / digit->place % digit->length * digit->from_stride;
        start.b += number / digit->place % digit->length * digit->to_stride;
    }
    return start;
}

#define TARGET
#define VECTOR_BYTES 16
#define Real float
#define NAMED(name) name##_f32
#include "core/network/cpu/kernels.inc"
#define Real double
#define NAMED(name) name##_f64
#include "core/network/cpu/kernels.inc"
#undef TARGET
#undef VECTOR_BYTES

#if HAS_X86_KERNELS
#define TARGET FOR_AVX2
#define VECTOR_BYTES 32
#define Real float
#define NAMED(name) name##_f32_avx2
#include "core/network/cpu/kernels.inc"
#define Real double
#define NAMED(name) name##_f64_avx2
#include "core/network/cpu/kernels.inc"
#endif

typedef struct {
    KernelPart *run_trees, *run_tiles;
    void (*run_rescaling)(const KernelCall *call);
} Loops;

static Loops loops_for(const KernelCall *call) {
    bool is_double = scalar_part(call->operand[0].dtype) == XM_F64;
#if HAS_X86_KERNELS
    if (isa_best(ISA_AVX2) == ISA_AVX2)
        return is_double ? (Loops){run_trees_f64_avx2, run_tiles_f64_avx2, run_rescaling_f64_avx2}
                         : (Loops){run_trees_f32_avx2, run_tiles_f32_avx2, run_rescaling_f32_avx2};
#endif
    return is_double ? (Loops){run_trees_f64, run_tiles_f64, run_rescaling_f64}
                     : (Loops){run_trees_f32, run_tiles_f32, run_rescaling_f32};
}

XStatus cpu_forest(const KernelCall *call) {
    cpu_for(call, (int64_t)call->parameter[NETWORK_PIECES], TREE_COST, loops_for(call).run_trees);
    return XM_OK;
}

XStatus cpu_chain(const KernelCall *call) {
    const Chain *chain = (const Chain *)call->operand[CHAIN_TABLE].data;
    return cpu_for_with_scratch(call, chain->tiles, (int64_t)chain->tile_size * (chain->stage_count + 1),
                                loops_for(call).run_tiles);
}

XStatus cpu_strip(const KernelCall *call) {
    loops_for(call).run_rescaling(call);
    return XM_OK;
}

XStatus cpu_step_product(const KernelCall *call) {
    return cpu_product(call);
}
