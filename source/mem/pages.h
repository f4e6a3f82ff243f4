/* A reserved range of addresses, and which of its pages have memory. It takes no lock.
 *
 * A GPU maps a page of any size in about the same time. So past the start of the range, where one is a small
 * share of what lies before it, pages may come and go in groups: the large pages. */
#ifndef XMEM_MEM_PAGES_H
#define XMEM_MEM_PAGES_H

#include "base/error.h"
#include "device/device.h"

typedef struct {
    const Device *device;
    char *base; /* NULL if no range is reserved */
    size_t bytes;
    size_t page;
    size_t group;        /* the pages in a large page */
    uintptr_t solid_end; /* every page below this address is mapped */
    size_t used_pages;   /* no page from this one on has ever been mapped */
    uint64_t *mapped;    /* a bit a page */
} Pages;

/* Leaves `base` NULL where the device gives no range. */
XStatus pages_reserve(Pages *pages, const Device *device, size_t bytes, size_t page, size_t large_page);
void pages_unreserve(Pages *pages);

/* The bytes of the unmapped pages that [begin, end) touches. */
size_t pages_missing(const Pages *pages, uintptr_t begin, uintptr_t end);

/* Maps those pages. Adds the bytes that it did map to `gained`, after a failure too. */
XStatus pages_map(Pages *pages, uintptr_t begin, uintptr_t end, size_t *gained);

/* The end of the last mapped page that [begin, end) touches, but no further than that reaches; or `begin`. */
uintptr_t pages_mapped_end(const Pages *pages, uintptr_t begin, uintptr_t end);

/* Unmaps pages that lie wholly inside [begin, end), from the last, until it has `wanted` bytes. Returns the
 * bytes. */
size_t pages_unmap(Pages *pages, uintptr_t begin, uintptr_t end, size_t wanted);

#endif
