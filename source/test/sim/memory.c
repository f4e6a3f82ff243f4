/* The simulated device's memory. Each region is one mapping of twice its size: first the addresses that the
 * library sees, which nobody may touch, and then the shadow that holds their bytes. Managed memory is its own
 * shadow. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "test/sim/machine.h"

/* All ones are NaN in every float type. Past this many fresh bytes they would only cost time. */
#define GARBAGE_BYTES (32 * MIB)
enum { GARBAGE = 0xff, ALLOCATION_ALIGNMENT = 256 };

typedef struct Region {
    struct Region *next;
    const Device *device;
    char *start;
    size_t bytes;
    char *mapping;
    size_t half; /* of the mapping: the distance from an address to its shadow */
    bool managed;
    uint8_t *mapped; /* each page of a range: 0, 1 where a piece begins, or 2 further in; else NULL */
} Region;

static Region *regions, *registrations;

static bool holds(const Region *region, const void *address, size_t bytes) {
    size_t offset = (uintptr_t)address - (uintptr_t)region->start;
    return offset < region->bytes && bytes <= region->bytes - offset;
}

/* The first of the list's regions that has any of these bytes. */
static Region *find(Region *list, const void *address, size_t bytes) {
    for (Region *region = list; region; region = region->next)
        if (bytes_overlap(region->start, region->bytes, address, bytes))
            return region;
    return NULL;
}

static void discard(Region **list, Region *region) {
    while (*list != region)
        list = &(*list)->next;
    *list = region->next;
    if (region->mapping)
        munmap(region->mapping, 2 * region->half);
    free(region->mapped);
    free(region);
}

/* How many of the range's pages under these bytes are mapped. */
static size_t mapped_pages(const Region *range, const void *address, size_t bytes) {
    size_t offset = (size_t)((const char *)address - range->start);
    size_t count = 0;
    for (size_t page = offset / SIM_PAGE; page < divide_up(offset + bytes, SIM_PAGE); page++)
        count += range->mapped[page] != 0;
    return count;
}

static size_t used_bytes(int dev_id) {
    size_t bytes = 0;
    for (const Region *region = regions; region; region = region->next)
        if (region->device->id == dev_id)
            bytes += region->mapped ? mapped_pages(region, region->start, region->bytes) * SIM_PAGE
                                    : region->bytes;
    return bytes;
}

static XStatus check_room(const Device *device, size_t bytes) {
    size_t capacity = machine_quirks()->capacity ? machine_quirks()->capacity : device->capacity;
    size_t used = used_bytes(device->id);
    if (bytes > capacity || used > capacity - bytes)
        return fail(XM_ERR_NO_MEMORY, "the simulated device has given %zu of its %zu bytes", used, capacity);
    return XM_OK;
}

/* The region starts `skew` bytes past a page boundary. */
static Region *region_new(const Device *device, size_t bytes, size_t skew) {
    size_t half = round_up(bytes + skew, SIM_PAGE) + SIM_PAGE;
    char *mapping = mmap(NULL, 2 * half, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;

    Region *region = uncounted_alloc(sizeof *region);
    char *start = mapping + (round_up((uintptr_t)mapping, SIM_PAGE) - (uintptr_t)mapping) + skew;
    *region = (Region){regions, device, start, bytes, mapping, half};
    regions = region;
    return region;
}

static char *shadow_of(const Region *region, const void *address) {
    return (char *)address + (region->managed ? 0 : region->half);
}

static XStatus open_shadow(const Region *region, char *address, size_t bytes) {
    size_t skew = (uintptr_t)address % SIM_PAGE;
    char *pages = shadow_of(region, address) - skew;
    size_t page_bytes = round_up(skew + bytes, SIM_PAGE);
    if (mprotect(pages, page_bytes, PROT_READ | PROT_WRITE) != 0)
        return fail(XM_ERR_NO_MEMORY, "the host cannot back %zu bytes of the simulated device", bytes);
    madvise(pages, page_bytes, MADV_HUGEPAGE);
    memset(pages + skew, GARBAGE, min_size(bytes, GARBAGE_BYTES));
    return XM_OK;
}

/* ---- allocations, which are aligned no better than cudaMalloc promises ---- */

static XStatus allocate(const Device *device, size_t bytes, bool managed, void **memory) {
    TRY(check_room(device, bytes));
    Region *region = region_new(device, bytes, ALLOCATION_ALIGNMENT);
    if (!region)
        return fail(XM_ERR_NO_MEMORY, "the host has no addresses for %zu simulated bytes", bytes);

    region->managed = managed;
    XStatus status = open_shadow(region, region->start, bytes);
    if (status == XM_OK)
        *memory = region->start;
    else
        discard(&regions, region);
    return status;
}

XStatus sim_allocate(const Device *device, size_t bytes, void **memory) {
    TRY(machine_enter(SIM_ALLOCATE));
    return machine_leave(allocate(device, bytes, false, memory));
}

XStatus sim_allocate_managed(const Device *device, size_t bytes, void **memory) {
    TRY(machine_enter(SIM_ALLOCATE));
    return machine_leave(allocate(device, bytes, true, memory));
}

static Region *find_exactly(const Device *device, const void *start, size_t bytes) {
    Region *region = find(regions, start, 1);
    return region && region->device == device && region->start == start && region->bytes == bytes ? region
                                                                                                  : NULL;
}

void sim_release(const Device *device, void *memory, size_t bytes) {
    machine_lock();
    queue_drain_device(device);
    Region *region = find_exactly(device, memory, bytes);
    if (!region || region->mapped)
        machine_fault("release of %zu bytes at %p, which are not one allocation", bytes, memory);
    else if (queue_touches(memory, bytes))
        machine_fault("release of %zu bytes at %p, which another device's queued work uses", bytes, memory);
    else
        discard(&regions, region);
    machine_unlock();
}

/* ---- ranges ---- */

void *sim_reserve(const Device *device, size_t bytes) {
    if (machine_enter(SIM_ALLOCATE) != XM_OK)
        return NULL;
    Region *range = NULL;
    if (bytes % SIM_PAGE != 0)
        machine_fault("a range of %zu bytes is not whole pages", bytes);
    else if (!machine_quirks()->refuses_ranges)
        range = region_new(device, bytes, 0);
    if (range)
        range->mapped = uncounted_alloc(bytes / SIM_PAGE);
    machine_unlock();
    return range ? range->start : NULL;
}

void sim_unreserve(const Device *device, void *start, size_t bytes) {
    machine_lock();
    Region *range = find_exactly(device, start, bytes);
    if (!range || !range->mapped || mapped_pages(range, start, bytes) > 0)
        machine_fault("unreserve of %zu bytes at %p, which are not one empty range", bytes, start);
    else
        discard(&regions, range);
    machine_unlock();
}

/* The range that has these whole pages, all of them in the given state. */
/* As in CUDA, a piece is unmapped whole. */
static bool are_whole_pieces(const Region *range, const char *pages, size_t bytes, size_t piece) {
    const uint8_t *marks = &range->mapped[(size_t)(pages - range->start) / SIM_PAGE];
    for (size_t at = 0; at < bytes; at += SIM_PAGE)
        if (marks[at / SIM_PAGE] != (at % piece == 0 ? 1 : 2))
            return false;
    return pages + bytes == range->start + range->bytes || marks[bytes / SIM_PAGE] != 2;
}

static Region *find_pages(const Device *device, const void *pages, size_t bytes, size_t piece, bool mapped) {
    Region *range = find(regions, pages, 1);
    bool fits = range && range->mapped && range->device == device && holds(range, pages, bytes) &&
                (((uintptr_t)pages - (uintptr_t)range->start) | piece) % SIM_PAGE == 0 && bytes % piece == 0;
    return fits && (mapped ? are_whole_pieces(range, pages, bytes, piece)
                           : mapped_pages(range, pages, bytes) == 0)
               ? range
               : NULL;
}

/* A `piece` of 0 unmaps. */
static void mark_pages(Region *range, const char *pages, size_t bytes, size_t piece) {
    uint8_t *marks = &range->mapped[(size_t)(pages - range->start) / SIM_PAGE];
    for (size_t at = 0; at < bytes; at += SIM_PAGE)
        marks[at / SIM_PAGE] = piece == 0 ? 0 : at % piece == 0 ? 1 : 2;
}

static XStatus map(const Device *device, void *pages, size_t bytes, size_t page) {
    Region *range = find_pages(device, pages, bytes, page, false);
    if (!range)
        return machine_fault("map of %zu bytes at %p, which are not unmapped pages of a range", bytes, pages);
    TRY(check_room(device, bytes));
    TRY(open_shadow(range, pages, bytes));
    mark_pages(range, pages, bytes, page);
    return XM_OK;
}

XStatus sim_map(const Device *device, void *pages, size_t bytes, size_t page) {
    TRY(machine_enter(SIM_ALLOCATE));
    return machine_leave(map(device, pages, bytes, page));
}

void sim_unmap(const Device *device, void *pages, size_t bytes, size_t page) {
    machine_lock();
    Region *range = find_pages(device, pages, bytes, page, true);
    if (range) {
        if (queue_touches(pages, bytes))
            machine_fault("unmap of %zu bytes at %p, which queued work uses", bytes, pages);
        mark_pages(range, pages, bytes, 0);
        madvise((char *)pages + range->half, bytes, MADV_DONTNEED);
        mprotect((char *)pages + range->half, bytes, PROT_NONE);
    } else {
        machine_fault("unmap of %zu bytes at %p, which are not mapped pages of a range", bytes, pages);
    }
    machine_unlock();
}

char *memory_shadow(const Device *device, const void *address, size_t bytes) {
    const Region *region = find(regions, address, 1);
    if (!region || region->device != device || !holds(region, address, bytes))
        return NULL;
    size_t offset = (size_t)((const char *)address - region->start);
    size_t pages = divide_up(offset + bytes, SIM_PAGE) - offset / SIM_PAGE;
    if (region->mapped && mapped_pages(region, address, bytes) != pages)
        return NULL;
    return shadow_of(region, address);
}

size_t sim_used_bytes(int dev_id) {
    machine_lock();
    size_t bytes = used_bytes(dev_id);
    machine_unlock();
    return bytes;
}

/* ---- pinned memory ---- */

static XStatus pin(const Device *device, void *memory, size_t bytes) {
    if (machine_quirks()->refuses_to_pin)
        return fail(XM_ERR_UNSUPPORTED, "the simulated system refuses to pin memory");
    if (bytes == 0 || memory_classify(memory, bytes) != HOST_PAGEABLE)
        return machine_fault("pin of %zu bytes at %p, which are not all pageable", bytes, memory);

    Region *registration = uncounted_alloc(sizeof *registration);
    *registration = (Region){.next = registrations, .device = device, .start = memory, .bytes = bytes};
    registrations = registration;
    return XM_OK;
}

XStatus sim_pin(const Device *device, void *memory, size_t bytes) {
    TRY(machine_enter(SIM_PIN));
    return machine_leave(pin(device, memory, bytes));
}

void sim_unpin(const Device *device, void *memory) {
    (void)device;
    machine_lock();
    Region *registration = find(registrations, memory, 1);
    if (registration && registration->start == memory) {
        if (queue_touches(memory, registration->bytes))
            machine_fault("unpin of %zu bytes at %p, which queued work uses", registration->bytes, memory);
        discard(&registrations, registration);
    } else {
        machine_fault("unpin of %p, where no registration starts", memory);
    }
    machine_unlock();
}

HostMemory memory_classify(const void *address, size_t bytes) {
    const Region *registration = find(registrations, address, bytes);
    if (registration)
        return holds(registration, address, bytes) ? HOST_PINNED : HOST_MISMATCHED;
    const Region *region = find(regions, address, bytes);
    return region && !region->managed ? HOST_MISMATCHED : HOST_PAGEABLE;
}

size_t sim_pinned_bytes(void) {
    machine_lock();
    size_t bytes = 0;
    for (const Region *registration = registrations; registration; registration = registration->next)
        bytes += registration->bytes;
    machine_unlock();
    return bytes;
}
