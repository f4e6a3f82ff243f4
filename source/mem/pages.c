#include "mem/pages.h"

#include <stdlib.h>

#include "base/size.h"

/* The large pages' worth of addresses that come before the first of them. */
enum { LEAD = 32 };

XStatus pages_reserve(Pages *pages, const Device *device, size_t bytes, size_t page, size_t large_page) {
    uint64_t *mapped = calloc(bytes / page / 64 + 1, sizeof *mapped);
    if (!mapped)
        return fail_records();
    char *base = device->backend->reserve(device, bytes);
    if (base)
        *pages = (Pages){device,          base, bytes, page, large_page / page, .solid_end = (uintptr_t)base,
                         .mapped = mapped};
    else
        free(mapped);
    return XM_OK;
}

void pages_unreserve(Pages *pages) {
    if (pages->base)
        pages->device->backend->unreserve(pages->device, pages->base, pages->bytes);
    free(pages->mapped);
}

/* How many pages come and go with this one. */
static size_t group_of(const Pages *pages, size_t page) {
    return page < LEAD * pages->group ? 1 : pages->group;
}

/* The first page of the group that holds the address, and of the first group that lies wholly from it on. */
static size_t page_at(const Pages *pages, uintptr_t address) {
    size_t page = (address - (uintptr_t)pages->base) >> floor_log2(pages->page);
    return page & -group_of(pages, page);
}

static size_t page_from(const Pages *pages, uintptr_t address) {
    size_t page = (address - (uintptr_t)pages->base + pages->page - 1) >> floor_log2(pages->page);
    size_t group = group_of(pages, page);
    return (page + group - 1) & -group;
}

static bool is_mapped(const Pages *pages, size_t page) {
    return pages->mapped[page / 64] >> page % 64 & 1;
}

static void flip(Pages *pages, size_t first, size_t end) {
    for (size_t page = first; page < end; page++)
        pages->mapped[page / 64] ^= UINT64_C(1) << page % 64;
}

static size_t count_mapped(const Pages *pages, size_t first, size_t end) {
    size_t count = 0;
    end = min_size(end, pages->used_pages);
    for (size_t page = first, bits = 0; page < end; page += bits) {
        bits = min_size(64 - page % 64, end - page);
        count += (size_t)__builtin_popcountll(pages->mapped[page / 64] >> page % 64 << (64 - bits));
    }
    return count;
}

size_t pages_missing(const Pages *pages, uintptr_t begin, uintptr_t end) {
    size_t first = page_at(pages, begin);
    size_t last = page_from(pages, end);
    return (last - first - count_mapped(pages, first, last)) * pages->page;
}

XStatus pages_map(Pages *pages, uintptr_t begin, uintptr_t end, size_t *gained) {
    size_t last = page_from(pages, end);
    for (size_t first = page_at(pages, begin), stop = 0; first < last; first = max_size(stop, first + 1)) {
        size_t group = group_of(pages, first);
        for (stop = first; stop < last && !is_mapped(pages, stop) && group_of(pages, stop) == group;)
            stop += group;
        if (stop == first)
            continue;
        size_t bytes = (stop - first) * pages->page;
        char *address = pages->base + first * pages->page;
        TRY(pages->device->backend->map(pages->device, address, bytes, group * pages->page));
        flip(pages, first, stop);
        pages->used_pages = max_size(pages->used_pages, stop);
        *gained += bytes;
    }
    while (is_mapped(pages, page_at(pages, pages->solid_end)))
        pages->solid_end += pages->page;
    return XM_OK;
}

uintptr_t pages_mapped_end(const Pages *pages, uintptr_t begin, uintptr_t end) {
    size_t stop = min_size(page_from(pages, end), pages->used_pages);
    while (stop > page_at(pages, begin) && !is_mapped(pages, stop - 1))
        stop--;
    return clamp_size((uintptr_t)pages->base + stop * pages->page, begin, end);
}

size_t pages_unmap(Pages *pages, uintptr_t begin, uintptr_t end, size_t wanted) {
    size_t floor = page_from(pages, begin);
    size_t released = 0;
    for (size_t stop = min_size(page_at(pages, end), pages->used_pages); stop > floor && released < wanted;) {
        size_t first = stop;
        size_t group = group_of(pages, stop - 1);
        for (; first > floor && released < wanted && is_mapped(pages, first - 1) &&
               group_of(pages, first - 1) == group;
             first -= group)
            released += group * pages->page;
        if (first == stop) {
            stop--;
            continue;
        }
        char *address = pages->base + first * pages->page;
        pages->device->backend->unmap(pages->device, address, (stop - first) * pages->page,
                                      group * pages->page);
        flip(pages, first, stop);
        pages->solid_end = min_size(pages->solid_end, (uintptr_t)address);
        stop = first;
    }
    return released;
}
