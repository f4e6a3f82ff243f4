/* Pinning host memory in a new pool, against cudaHostAlloc. */
#ifndef BENCH_CUDA_MEMORY_PINNING_H
#define BENCH_CUDA_MEMORY_PINNING_H

void pinning_print(void);

#endif
