/* The processor's caches. */
#ifndef XMEM_BASE_CACHE_H
#define XMEM_BASE_CACHE_H

#include <stdbool.h>
#include <stddef.h>

enum { CACHE_LINE = 64 };

/* The size of the largest cache, or a usual one if the system does not say. */
size_t cache_bytes(void);

/* Whether the second does anything: it moves memory from this core's caches to the shared one. A GPU reads it
 * several times as fast from there. */
bool cache_can_demote(void);
void cache_demote(const char *memory, size_t bytes);

/* Asks for a small record that is about to be used. */
static inline void fetch_early(const void *record, size_t bytes) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch((const char *)record + at, 0, 2);
    __builtin_prefetch((const char *)record + bytes - 1, 0, 2);
    __asm__ volatile(""); /* or GCC finds that the function does nothing, and drops its calls */
}

#endif
