/* The host's kernels, each of which has done its work when it returns. */
#ifndef XMEM_CORE_CPU_KERNELS_H
#define XMEM_CORE_CPU_KERNELS_H

#include "core/kernel.h"

#define DECLARE_KERNEL(ID, name) XStatus cpu_##name(const KernelCall *call);
KERNELS(DECLARE_KERNEL)
#undef DECLARE_KERNEL

/* Calls body(call, begin, end) over [0, count), on several threads if that pays. `cost` is the rough number
 * of additions that one item is worth. */
typedef void KernelPart(const KernelCall *call, int64_t begin, int64_t end);
void cpu_for(const KernelCall *call, int64_t count, int64_t cost, KernelPart *body);

/* The same with as many parts for each thread, for a body whose results do not depend on where they begin. */
void cpu_for_evenly(const KernelCall *call, int64_t count, int64_t cost, KernelPart *body);

/* How many items of that cost are worth a thread. */
size_t cpu_grain(int64_t cost);

/* What a kernel returns when it has found an error in its data. */
XStatus cpu_defer_error(const KernelCall *call, DeferredError error);

#endif
