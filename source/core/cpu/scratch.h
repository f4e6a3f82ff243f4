/* Memory of a thread's own, for kernels that work through blocks. It belongs to no pool, stays in its core's
 * cache from one call to the next, and goes when the thread ends. */
#ifndef XMEM_CORE_CPU_SCRATCH_H
#define XMEM_CORE_CPU_SCRATCH_H

#include "base/size.h"
#include "core/cpu/kernels.h"

#define THREAD_SCRATCH_BYTES (2 * MIB)

/* Aligned to a page. NULL if the system refuses it. */
void *thread_scratch(void);
#define fail_scratch() \
    fail(XM_ERR_NO_MEMORY, "the system refuses a thread's %zu bytes of scratch memory", THREAD_SCRATCH_BYTES)

/* As workers_for_some, on threads that have it. XM_ERR_NO_MEMORY, before any work, if the caller gets none.
 */
XStatus scratch_for(size_t threads, size_t count, size_t grain,
                    void (*body)(void *context, size_t begin, size_t end), void *context);

/* As cpu_for, likewise. */
XStatus cpu_for_with_scratch(const KernelCall *call, int64_t count, int64_t cost, KernelPart *body);

#endif
