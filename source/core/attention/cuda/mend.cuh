/* Tensor cores multiply whole tiles, in which a hidden key has the weight 0, and 0 times infinity is NaN. So
 * a row that they leave not finite is worked out again from just the rows that it sees. */
#ifndef XMEM_CORE_ATTENTION_CUDA_MEND_CUH
#define XMEM_CORE_ATTENTION_CUDA_MEND_CUH

#include "core/attention/cuda/row.cuh"

/* A sound log sum stays, since it fits the scores that the backward pass will get from the tensor cores. */
static inline __device__ void mend_result(const Heads &heads, Head head, int query) {
    Attended<float> attended = attend_row<float>(heads, head, query);
    Rows<float>(heads, ATTENDED, head).mend(query, attended.result);
    if (__any_sync(WHOLE_WARP, !isfinite(LogSum<float>::read(heads, head, query).share)))
        attended.log_sum.write(heads, head, query);
}

/* With a log sum that fits its own scores. */
static inline __device__ void mend_query_gradient(const Heads &heads, Head head, int query) {
    LogSum<float> log_sum = attend_row<float>(heads, head, query).log_sum;
    float mean = numbers_of<float>(heads, MEANS, head)[query];
    Rows<float>(heads, D_Q, head).mend(query, differentiate_query(heads, head, query, log_sum, mean));
}

static inline __device__ void mend_key_gradients(const Heads &heads, Head head, int key) {
    KeyGradients<float> gradients = differentiate_key<float>(heads, head, key);
    Rows<float>(heads, D_K, head).mend(key, gradients.d_k);
    Rows<float>(heads, D_V, head).mend(key, gradients.d_v);
}

using Mender = void (*)(const Heads &, Head, int);

/* Out of line, to leave the passes their registers. */
template <Mender MEND>
__device__ __noinline__ void mend_rows(const Heads &heads, Head head, int first, unsigned spoilt) {
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < WARP; i++)
        if (__any_sync(WHOLE_WARP, spoilt >> i & 1))
            MEND(heads, head, first + i);
}

/* The whole warp calls it, once it has written its rows from `first` on. Each lane has a bit for each of them
 * in which it has found a number that is not finite. */
template <Mender MEND> __device__ void mend(const Heads &heads, Head head, int first, unsigned spoilt) {
    if (__any_sync(WHOLE_WARP, spoilt))
        mend_rows<MEND>(heads, head, first, spoilt);
}

#endif
