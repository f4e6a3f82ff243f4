#include "base/cache.h"

#include <stdatomic.h>
#include <unistd.h>

#include "base/size.h"

size_t cache_bytes(void) {
    static atomic_size_t known; /* asking traps to the hypervisor in a virtual machine */
    if (known == 0) {
        long bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
        known = bytes > 0 ? (size_t)bytes : 32 * MIB;
    }
    return known;
}

#ifdef __x86_64__
#include <cpuid.h>

/* In a virtual machine, asking takes microseconds. */
bool cache_can_demote(void) {
    static atomic_int known = -1;
    unsigned words[4] = {0};
    if (known < 0)
        known =
            __get_cpuid_count(7, 0, &words[0], &words[1], &words[2], &words[3]) && words[2] & bit_CLDEMOTE;
    return known;
}

void cache_demote(const char *memory, size_t bytes) {
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __asm__ volatile("cldemote %0" : : "m"(memory[at]));
}
#else
bool cache_can_demote(void) {
    return false;
}

void cache_demote(const char *memory, size_t bytes) {
    (void)memory, (void)bytes;
}
#endif
