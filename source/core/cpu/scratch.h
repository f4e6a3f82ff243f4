/* Memory of a thread's own, for kernels that work through blocks. It belongs to no pool, stays in its core's
 * cache from one call to the next, and goes when the thread ends. */
#ifndef XMEM_CORE_CPU_SCRATCH_H
#define XMEM_CORE_CPU_SCRATCH_H

#include "base/size.h"

#define THREAD_SCRATCH_BYTES (2 * MIB)

/* Aligned to a page. NULL if the system refuses it. */
void *thread_scratch(void);

#endif
