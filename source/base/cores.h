/* The cores that the process may use, and how many threads are to work on them. */
#ifndef XMEM_BASE_CORES_H
#define XMEM_BASE_CORES_H

#include <sched.h>
#include <stdbool.h>

#include "xmem/error.h"

/* Those of the main thread, as they were before OpenMP bound it. False if the system does not say. */
bool cores_find(cpu_set_t *cores);

/* As xm_thread_count. */
size_t cores_thread_count(void);

/* XM_ERR_ARGUMENT if XMEM_THREADS holds no count. */
XStatus cores_check_environment(void);

#endif
