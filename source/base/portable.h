/* Marks a function that is written once, in C, and compiled for the host and for CUDA kernels alike. */
#ifndef XMEM_BASE_PORTABLE_H
#define XMEM_BASE_PORTABLE_H

#ifdef __CUDACC__
#define PORTABLE static inline __host__ __device__
#define PORTABLE_CONSTANT PORTABLE constexpr /* for one that also steers templates */
#else
#define PORTABLE static inline
#define PORTABLE_CONSTANT PORTABLE
#endif

#endif
