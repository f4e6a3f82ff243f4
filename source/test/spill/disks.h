/* What the suites on disks share. */
#ifndef XMEM_TEST_SPILL_DISKS_H
#define XMEM_TEST_SPILL_DISKS_H

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "test/spill/support.h"

typedef struct {
    XMem *top, *middle, *disk;
} Chain;

/* Without a middle, the top stands in its place. */
static inline Chain chain_new(bool has_middle, size_t disk_limit) {
    XMem *disk = disk_pool(XM_POOL_OPTIONS(.limit = disk_limit));
    XMem *middle =
        has_middle ? extra_pool(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED, .limit = LIMIT, .spill_to = disk))
                   : NULL;
    XMem *top = pool_spilling_to(middle ? middle : disk);
    return (Chain){top, middle ? middle : top, disk};
}

/* The one that the next file gets. */
static inline int next_descriptor(void) {
    int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return descriptor;
}

static inline struct stat status_of(int descriptor) {
    struct stat status;
    CHECK_EQUAL(fstat(descriptor, &status), 0);
    return status;
}

static inline size_t cached_bytes(int descriptor) {
    size_t bytes = (size_t)status_of(descriptor).st_size;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char *is_cached = test_buffer(divide_up(bytes, page));
    void *view = mmap(NULL, bytes, PROT_READ, MAP_SHARED, descriptor, 0);
    CHECK(view != MAP_FAILED && mincore(view, bytes, is_cached) == 0 && munmap(view, bytes) == 0);
    size_t cached = 0;
    for (size_t i = 0; i < divide_up(bytes, page); i++)
        cached += is_cached[i] & 1 ? page : 0;
    return cached;
}

#endif
