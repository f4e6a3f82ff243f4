/* Kernels are launched early. */
#ifndef XMEM_DEVICE_CUDA_CUDA_EARLY_CUH
#define XMEM_DEVICE_CUDA_CUDA_EARLY_CUH

/* Comes before a kernel's first use of global memory. A launch is set up while the kernel before it still
 * runs, which hides the gap between them, and this waits for that one's results. A compiler may move __ldg
 * above it: use __ldca. */
static inline __device__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#endif
