/* The limits of the process's control group, of version 1 or 2, as a container has them. Each is the tightest
 * among the group and those above it, and SIZE_MAX where there is none. They are read anew at each call. */
#ifndef XMEM_BASE_CGROUP_H
#define XMEM_BASE_CGROUP_H

#include <stddef.h>

typedef struct {
    size_t cores; /* its quota of processor time, rounded up */
    size_t memory, swap, memory_and_swap;
    size_t free_memory; /* caches of files count as free */
} Cgroup;

Cgroup cgroup_read(void);

/* The folder that holds proc/ and sys/. It is "" unless a test has made a tree of its own. */
extern const char *cgroup_root;

#endif
