/* Host memory, straight from the kernel and in huge pages where it has them. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "device/cpu/cpu.h"

static const size_t HUGE_PAGE = 2 * MIB;

/* A page without access follows each range: no two ranges touch, so a run of adjacent blocks lies in one. */
static size_t with_guard(size_t bytes) {
    size_t page = (size_t)getpagesize();
    return round_up(bytes, page) + page;
}

static char *take_addresses(size_t bytes) {
    size_t kept = with_guard(bytes);
    char *range = mmap(NULL, kept + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED)
        return NULL;
    size_t before = round_up((uintptr_t)range, HUGE_PAGE) - (uintptr_t)range;
    if (before > 0)
        munmap(range, before);
    munmap(range + before + kept, HUGE_PAGE - before);
    madvise(range + before, kept, MADV_HUGEPAGE);
    return range + before;
}

static XStatus refused(size_t bytes) {
    char buffer[64];
    return fail(XM_ERR_NO_MEMORY, "the system refuses %zu bytes: %s", bytes,
                strerror_r(errno, buffer, sizeof buffer));
}

XStatus cpu_allocate(const Device *device, size_t bytes, void **memory) {
    *memory = take_addresses(bytes);
    if (!*memory)
        return refused(bytes);
    XStatus status = cpu_map_pages(device, *memory, bytes, device->page);
    if (status != XM_OK)
        cpu_release(device, *memory, bytes);
    return status;
}

void cpu_release(const Device *device, void *memory, size_t bytes) {
    (void)device;
    munmap(memory, with_guard(bytes));
}

/* Under a limit on address space, a reservation would starve the rest of the program. */
void *cpu_reserve(const Device *device, size_t bytes) {
    (void)device;
    struct rlimit space;
    return getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur == RLIM_INFINITY ? take_addresses(bytes)
                                                                                : NULL;
}

XStatus cpu_map_pages(const Device *device, void *pages, size_t bytes, size_t page) {
    (void)device;
    (void)page;
    return mprotect(pages, bytes, PROT_READ | PROT_WRITE) == 0 ? XM_OK : refused(bytes);
}

void cpu_unmap_pages(const Device *device, void *pages, size_t bytes, size_t page) {
    (void)device;
    (void)page;
    madvise(pages, bytes, MADV_DONTNEED);
    mprotect(pages, bytes, PROT_NONE);
}
