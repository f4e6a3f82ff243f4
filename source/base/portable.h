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

/* A product that must be rounded before it is summed. Where one lane adds and its neighbour subtracts, gcc 12
 * fuses the two in spite of -ffp-contract=off. */
#if !defined __CUDACC__ && !defined __clang__ && __GNUC__ >= 12
#define UNFUSED(product) __builtin_assoc_barrier(product)
#else
#define UNFUSED(product) (product)
#endif

#endif
