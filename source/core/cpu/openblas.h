/* The one way into OpenBLAS and LAPACK. Left to itself, OpenBLAS spins where it cannot map a buffer, runs out
 * of them under hundreds of callers, deadlocks in a fork, and in its serial build mixes up two callers' data.
 * Work that comes through here is safe from all that, and takes no more threads than xm_thread_count. */
#ifndef XMEM_CORE_CPU_OPENBLAS_H
#define XMEM_CORE_CPU_OPENBLAS_H

#include "core/cpu/kernels.h"

/* OpenBLAS keeps a real product of up to so many multiplications on the calling thread. */
enum { MULTIPLICATIONS_ON_ONE_THREAD = 1 << 18 };

/* Runs a kernel that calls OpenBLAS. `is_small` says that no call is worth a second thread. Fails with
 * XM_ERR_NO_MEMORY, before the kernel has begun, if OpenBLAS would find no room. */
XStatus blas_run(const KernelCall *call, bool is_small, XStatus (*kernel)(const KernelCall *call));

/* As cpu_for, for a body whose calls are all small. It fails likewise. */
XStatus blas_for(const KernelCall *call, int64_t count, int64_t cost, KernelPart *body);

#endif
