/* The GPU that the benchmarks use, reached through CUDA itself. */
#ifndef BENCH_GPU_H
#define BENCH_GPU_H

#include <cuda_runtime_api.h>
#include <stdbool.h>

enum { GPU_ID = 0 };

/* Makes a CUDA call, and ends the program if it fails. */
#define CUDA(call) gpu_succeed(call, #call)
void gpu_succeed(cudaError_t error, const char *call);

/* Prints a section's heading and the hardware. Without a GPU it says "skipped" instead, and is false. */
bool gpu_begin_section(const char *title);

/* Waits for the whole device, as xm_sync does. */
void gpu_wait(void);

#endif
