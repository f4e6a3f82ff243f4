/* Sums of products of c64 on tensor cores, with the digits of single precision. Each number is split into two
 * of TF32, and three of their four products are taken.
 *
 * The parts of a huge or infinite number are NaN. So whoever gets a NaN works that sum out again with
 * plain_sum. */
#ifndef XMEM_CORE_NETWORK_CUDA_SPLIT_CUH
#define XMEM_CORE_NETWORK_CUDA_SPLIT_CUH

#include "core/attention/cuda/instructions.cuh"
#include "core/network/cuda/numbers.cuh"

/* Whether three products in TF32 are faster there than one in f32. */
bool splitting_pays(const Device *device);

static inline __device__ float2 plain_sum(const float2 *a, int64_t a_stride, const float2 *b,
                                          int64_t b_stride, int64_t terms) {
    float2 sum = {};
#pragma unroll 1
    for (int64_t term = 0; term < terms; term++)
        multiply_add(sum, a[term * a_stride], b[term * b_stride]);
    return sum;
}

static inline __device__ bool has_nan(float2 sum) {
    return isnan(sum.x) || isnan(sum.y);
}

/* One instruction multiplies a strip of 16 rows by a group of 4 columns, over 4 terms. A warp's threads come
 * in quads. Each quad has a row of each half of the strip, and gives one column of the right factor. Each of
 * its members gives one term, and gets one column of the sums. */
constexpr int STRIP = 16, QUAD = 4;

static inline __device__ uint32_t own_quad() {
    return threadIdx.x % WARP / QUAD;
}

static inline __device__ uint32_t place_in_quad() {
    return threadIdx.x % QUAD;
}

static inline __device__ uint32_t given_column() {
    return own_quad() / 2;
}

/* Veltkamp's splitting. It rounds, so that what is left over has either sign. */
static inline __device__ float high_part(float value) {
    return __fmaf_rn(value, -0x1p13F, __fmul_rn(value, 0x1p13F + 1));
}

template <int STRIPS, int GROUPS> struct SplitSums {
    float2 at[STRIPS][GROUPS][2] = {}; /* for both halves */

    /* From left(strip, half) and right(group), which give this thread's elements. A complex term is two real
     * ones, and a complex column two real ones. Tensor cores round their sums toward zero, so they keep none
     * for long. */
    template <typename Left, typename Right> __device__ void add_terms(Left left, Right right) {
        float2 b_high[GROUPS], b_low[GROUPS];
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            const float2 given = right(group);
            const float2 b = own_quad() % 2 ? float2{given.y, given.x} : float2{given.x, -given.y};
            b_high[group] = {high_part(b.x), high_part(b.y)};
            b_low[group] = {b.x - b_high[group].x, b.y - b_high[group].y};
        }
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            const float2 upper = left(strip, 0), lower = left(strip, 1);
            const float4 high = {high_part(upper.x), high_part(lower.x), high_part(upper.y),
                                 high_part(lower.y)};
            const float4 low = {upper.x - high.x, lower.x - high.y, upper.y - high.z, lower.y - high.w};
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                float terms[4] = {};
                mma<XM_F32>(terms, low, b_high[group]);
                mma<XM_F32>(terms, high, b_low[group]);
                mma<XM_F32>(terms, high, b_high[group]);
#pragma unroll
                for (int half = 0; half < 2; half++) {
                    at[strip][group][half].x += terms[2 * half];
                    at[strip][group][half].y += terms[2 * half + 1];
                }
            }
        }
    }

    /* Calls store(strip, group, half, sum), and again with plain(strip, group, half) if any sum is NaN. Only
     * for those that exist(strip, group, half). */
    template <typename Exists, typename Store, typename Plain>
    __device__ void finish(Exists exists, Store store, Plain plain) const {
        bool is_spoilt = false;
#pragma unroll
        for (int i = 0; i < 2 * STRIPS * GROUPS; i++) {
            const int strip = i / (2 * GROUPS), group = i % GROUPS, half = i / GROUPS % 2;
            if (exists(strip, group, half)) {
                is_spoilt |= has_nan(at[strip][group][half]);
                store(strip, group, half, at[strip][group][half]);
            }
        }
#pragma unroll 1
        for (int i = 0; is_spoilt && i < 2 * STRIPS * GROUPS; i++) {
            const int strip = i / (2 * GROUPS), group = i % GROUPS, half = i / GROUPS % 2;
            if (exists(strip, group, half))
                store(strip, group, half, plain(strip, group, half));
        }
    }
};

#endif
