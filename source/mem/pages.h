/* A reserved range of addresses, and which of its pages have memory. It takes no lock.
 *
 * A run of pages is mapped in pieces, each of which is unmapped whole. Past the start of the range, where one
 * is a small share of what lies before it, pages may also come in groups: the large pages. */
#ifndef XMEM_MEM_PAGES_H
#define XMEM_MEM_PAGES_H

#include "base/error.h"
#include "device/device.h"

typedef struct {
    const Device *device;
    size_t page;
    size_t group;         /* the pages in a large page */
    size_t longest_piece; /* in pages; a multiple of the group */
    char *base;           /* NULL if no range is reserved */
    size_t bytes;
    uintptr_t solid_end; /* every page below this address is mapped */
    size_t used_pages;   /* no page from this one on has ever been mapped */
    uint64_t *mapped;    /* a bit a page, */
    uint64_t *joined;    /* and one for each that lies in a piece with the page before it */
} Pages;

/* For Pages whose first four members are set. Leaves `base` NULL where the device gives no range. */
XStatus pages_reserve(Pages *pages, size_t bytes);
void pages_unreserve(Pages *pages);

/* The bytes of the unmapped pages that [begin, end) touches. */
size_t pages_missing(const Pages *pages, uintptr_t begin, uintptr_t end);

/* The bytes of all mapped pages. */
size_t pages_held(const Pages *pages);

/* Maps the pages that [begin, end) touches. Adds the bytes that it did map to `gained`, after a failure too.
 */
XStatus pages_map(Pages *pages, uintptr_t begin, uintptr_t end, size_t *gained);

/* The end of the last mapped page that [begin, end) touches, but no further than that reaches; or `begin`. */
uintptr_t pages_mapped_end(const Pages *pages, uintptr_t begin, uintptr_t end);

/* Unmaps pieces that lie wholly inside [begin, end), from the last, until it has `wanted` bytes. Returns the
 * bytes. */
size_t pages_unmap(Pages *pages, uintptr_t begin, uintptr_t end, size_t wanted);

#endif
