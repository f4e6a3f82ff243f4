/* Prints the nanoseconds of a small addition on the GPU, and of a bare launch of a kernel that does the same
 * into memory that exists, for compute/elementwise.py. They take turns, so that both meet the same machine.
 */
#include <algorithm>

#include "xmem.h"

extern "C" {
#include "common/small_add.h"
#include "common/timing.h"
#include "cuda/gpu.h"
}

static __global__ void add(float *sum, const float *a, const float *b) {
    sum[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x];
}

static double time_launch(float *memory) {
    double start = now();
    for (int call = 0; call < SMALL_ADD_CALLS; call++)
        add<<<1, SMALL_ADD_ELEMENTS>>>(memory, memory + SMALL_ADD_ELEMENTS, memory + 2 * SMALL_ADD_ELEMENTS);
    CUDA(cudaDeviceSynchronize());
    return (now() - start) / SMALL_ADD_CALLS;
}

int main() {
    constexpr int TURNS = 41;
    float *memory;
    CUDA(cudaMalloc(&memory, sizeof(float[3][SMALL_ADD_ELEMENTS])));
    double ours[TURNS], bare[TURNS];
    for (int turn = 0; turn < TURNS; turn++) {
        ours[turn] = time_small_add(xm_pool(GPU_ID));
        bare[turn] = time_launch(memory);
    }
    std::sort(ours, ours + TURNS);
    std::sort(bare, bare + TURNS);
    printf("%.1f %.1f\n", 1e9 * ours[TURNS / 2], 1e9 * bare[TURNS / 2]);
}
