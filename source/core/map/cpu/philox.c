/* Compilers do not find the instruction that multiplies the low halves of 64-bit lanes, so it is named here.
 */
#include "core/map/cpu/philox.h"

#include "base/isa.h"
#include "core/map/random.h"

#if HAS_X86_KERNELS
#include <immintrin.h>

/* Each word lies in the low half of a lane, under bits that nothing reads. The rounds of several vectors
 * alternate, since each waits for the one before it. */
#define DEFINE_PHILOX(name, TARGET, Register, multiply, WAYS)                                         \
    TARGET static void name(uint64_t seed, int64_t first, int64_t count, RandomRun *bits) {           \
        typedef uint64_t Lanes __attribute__((vector_size(sizeof(Register))));                        \
        const int64_t lanes = sizeof(Lanes) / sizeof(uint64_t);                                       \
        const Lanes zero = {0};                                                                       \
        Lanes index = zero;                                                                           \
        for (int64_t lane = 0; lane < lanes; lane++)                                                  \
            index[lane] = (uint64_t)(first + lane);                                                   \
        for (int64_t done = 0; done < count;) {                                                       \
            Lanes words[WAYS][4];                                                                     \
            UNROLLED (int way = 0; way < (WAYS); way++, index += (uint64_t)lanes) {                   \
                words[way][0] = index;                                                                \
                words[way][1] = index >> 32;                                                          \
                words[way][2] = words[way][3] = zero;                                                 \
            }                                                                                         \
            Lanes key[2] = {zero + seed, zero + (seed >> 32)};                                        \
            for (int pass = 0; pass < PHILOX_ROUNDS; pass++) {                                        \
                UNROLLED (int way = 0; way < (WAYS); way++) {                                         \
                    Lanes *word = words[way];                                                         \
                    Lanes a = (Lanes)multiply((Register)word[0], (Register)(zero + PHILOX_FACTOR_0)); \
                    Lanes b = (Lanes)multiply((Register)word[2], (Register)(zero + PHILOX_FACTOR_1)); \
                    word[0] = b >> 32 ^ word[1] ^ key[0];                                             \
                    word[1] = b;                                                                      \
                    word[2] = a >> 32 ^ word[3] ^ key[1];                                             \
                    word[3] = a;                                                                      \
                }                                                                                     \
                key[0] += PHILOX_KEY_STEP_0;                                                          \
                key[1] += PHILOX_KEY_STEP_1;                                                          \
            }                                                                                         \
            UNROLLED (int way = 0; way < (WAYS); way++, done += lanes) {                              \
                Lanes low = words[way][1] << 32 | (words[way][0] & UINT32_MAX);                       \
                Lanes high = words[way][3] << 32 | (words[way][2] & UINT32_MAX);                      \
                memcpy(&bits->low[done], &low, sizeof low);                                           \
                memcpy(&bits->high[done], &high, sizeof high);                                        \
            }                                                                                         \
        }                                                                                             \
    }

DEFINE_PHILOX(philox_avx2, FOR_AVX2, __m256i, _mm256_mul_epu32, 2)
DEFINE_PHILOX(philox_avx512, FOR_AVX512, __m512i, _mm512_mul_epu32, 4)
#endif

void philox_run(uint64_t seed, int64_t first, int64_t count, RandomRun *bits) {
#if HAS_X86_KERNELS
    Isa isa = isa_best(ISA_AVX512);
    if (isa != ISA_PORTABLE) {
        (isa == ISA_AVX2 ? philox_avx2 : philox_avx512)(seed, first, count, bits);
        return;
    }
#endif
    for (int64_t i = 0; i < count; i++) {
        RandomBits drawn = philox(seed, (uint64_t)(first + i));
        bits->low[i] = drawn.low;
        bits->high[i] = drawn.high;
    }
}
