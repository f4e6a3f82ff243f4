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
