/* Lets plain loops use the vector instructions of the CPU that runs them. */
#ifndef XMEM_CORE_CPU_VECTOR_H
#define XMEM_CORE_CPU_VECTOR_H

#include <math.h>

/* Before a loop: no turn reads what another one writes; and how many go at once, which clang chooses well. */
#ifdef __clang__
#define INDEPENDENT_TURNS
#define UNROLLED_BY(turns)
#else
#define INDEPENDENT_TURNS _Pragma("GCC ivdep")
#define AS_PRAGMA(text) _Pragma(#text)
#define UNROLLED_BY(turns) AS_PRAGMA(GCC unroll turns)
#endif

#if defined __x86_64__ && defined __GLIBC__ && !defined __clang__ && !defined __SANITIZE_THREAD__ && \
    !defined __SANITIZE_ADDRESS__

/* Compiles a function, with all that it calls, for each width of vector. The loader picks one, which is too
 * early for sanitizers. */
#define VECTORIZED __attribute__((flatten, target_clones("avx512f", "avx2", "default")))

/* glibc has vector forms of these, but declares them only under -ffast-math. */
#define HAS_VECTOR_FORM(name)                                   \
    __attribute__((simd("notinbranch"))) __typeof__(name) name; \
    __attribute__((simd("notinbranch"))) __typeof__(name##f) name##f;

// NOLINTBEGIN(readability-redundant-declaration)
HAS_VECTOR_FORM(exp)
HAS_VECTOR_FORM(log)
HAS_VECTOR_FORM(pow)
HAS_VECTOR_FORM(sin)
HAS_VECTOR_FORM(cos)
#if __GLIBC_PREREQ(2, 35)
HAS_VECTOR_FORM(tan)
HAS_VECTOR_FORM(tanh)
HAS_VECTOR_FORM(erf)
HAS_VECTOR_FORM(erfc)
HAS_VECTOR_FORM(expm1)
HAS_VECTOR_FORM(log1p)
#endif
// NOLINTEND(readability-redundant-declaration)

#else
#define VECTORIZED
#endif

#endif
