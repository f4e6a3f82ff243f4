#ifndef XMEM_BASE_DESCRIPTOR_H
#define XMEM_BASE_DESCRIPTOR_H

#include <fcntl.h>
#include <stdio.h>

/* Opens the same file anew, as `open` does. A duplicate would share the flags and the kernel's read-ahead. */
static inline int descriptor_reopen(int descriptor, int access) {
    char link[32];
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return open(link, access | O_CLOEXEC);
}

#endif
