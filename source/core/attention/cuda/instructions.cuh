/* The instructions of generation 80 that the passes on tensor cores need. */
#ifndef XMEM_CORE_ATTENTION_CUDA_INSTRUCTIONS_CUH
#define XMEM_CORE_ATTENTION_CUDA_INSTRUCTIONS_CUH

#include "core/cuda/grid.cuh"

extern __shared__ __align__(128) float4 shared_fours[];

static inline __device__ unsigned shared_address(const void *pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/* Adds the product of 16 x 8 words by 8 x 8. A word is a TF32 number, or a pair of 16-bit ones. */
template <XDType SCALAR> __device__ void mma(float (&sums)[4], float4 a, float2 b) {
#define MMA(shape, type)                                                                   \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type                            \
        ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                       \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                       \
        : "r"(__float_as_uint(a.x)), "r"(__float_as_uint(a.y)), "r"(__float_as_uint(a.z)), \
          "r"(__float_as_uint(a.w)), "r"(__float_as_uint(b.x)), "r"(__float_as_uint(b.y)))
#if __CUDA_ARCH__ >= 800
    if constexpr (SCALAR == XM_F32)
        MMA("m16n8k8", "tf32");
    else if constexpr (SCALAR == XM_BF16)
        MMA("m16n8k16", "bf16");
    else
        MMA("m16n8k16", "f16");
#endif
#undef MMA
}

/* The word of two neighbours, rounded to 16 bits. */
template <XDType SCALAR> __device__ float pair_of(float first, float second) {
    unsigned word = 0;
#if __CUDA_ARCH__ >= 800
    if constexpr (SCALAR == XM_BF16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
#endif
    return __uint_as_float(word);
}

/* Four matrices of 8 x 8 16-bit numbers in shared memory, of whose 32 rows each lane points to one. A lane
 * gets two neighbours of a column from each: that is a word of a right factor. */
static inline __device__ float4 load_columns(const float *row) {
    uint4 words = {};
#if __CUDA_ARCH__ >= 800
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(shared_address(row)));
#endif
    return {__uint_as_float(words.x), __uint_as_float(words.y), __uint_as_float(words.z),
            __uint_as_float(words.w)};
}

/* To shared memory. Writes zeros, and reads nothing, if the source does not exist. */
template <int BYTES> __device__ void copy_later(float *to, const float *from, bool exists) {
#if __CUDA_ARCH__ >= 800
    if (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                     "r"(exists ? 16 : 0));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)), "l"(from),
                     "r"(exists ? 4 : 0));
#endif
}

/* Waits for the block's threads, and for their copies. */
static inline __device__ void await_block() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

static inline __device__ float power_of_2(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

#endif
