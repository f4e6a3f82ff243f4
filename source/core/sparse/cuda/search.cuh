/* Searches that a whole warp makes together. */
#ifndef XMEM_CORE_SPARSE_CUDA_SEARCH_CUH
#define XMEM_CORE_SPARSE_CUDA_SEARCH_CUH

#include "core/cuda/grid.cuh"
#include "core/sparse/entries.h"

/* As search_between, in a fifth of the steps. */
static inline __device__ int64_t search_together(Rising list, int64_t least) {
    int64_t low = 0;
    for (int64_t high = list.count; low < high;) {
        int64_t step = (high - low + WARP - 1) / WARP;
        int64_t place = low + (threadIdx.x % WARP + 1) * step - 1;
        low += step * __popc(__ballot_sync(WHOLE_WARP, place < high && rising_at(list, place) < least));
        high = lesser(high, low + step - 1);
    }
    return low;
}

/* Each lane has a number, and those never fall. This is the last lane whose number is at most `most`, or 0.
 */
static inline __device__ int last_lane_within(int own, int most) {
    int lane = 0;
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        lane += __shfl_sync(WHOLE_WARP, own, lane + distance) <= most ? distance : 0;
    return lane;
}

#endif
