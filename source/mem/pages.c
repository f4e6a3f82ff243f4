#include "mem/pages.h"

#include <stdlib.h>

#include "base/size.h"

/* The large pages' worth of addresses that come before the first of them. */
enum { LEAD = 32 };

XStatus pages_reserve(Pages *pages, size_t bytes) {
    size_t words = bytes / pages->page / 64 + 1;
    if (!(pages->mapped = calloc(2 * words, sizeof *pages->mapped)))
        return fail_records();
    pages->joined = pages->mapped + words;
    pages->base = pages->device->backend->reserve(pages->device, bytes);
    pages->bytes = pages->base ? bytes : 0;
    pages->solid_end = (uintptr_t)pages->base;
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

static bool has_bit(const uint64_t *bits, size_t page) {
    return bits[page / 64] >> page % 64 & 1;
}

static bool is_mapped(const Pages *pages, size_t page) {
    return has_bit(pages->mapped, page);
}

/* Notes that pieces of one length have come or gone. */
static void flip(Pages *pages, size_t first, size_t end, size_t piece) {
    for (size_t page = first; page < end; page++) {
        pages->mapped[page / 64] ^= UINT64_C(1) << page % 64;
        pages->joined[page / 64] ^= (uint64_t)((page - first) % piece != 0) << page % 64;
    }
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

size_t pages_held(const Pages *pages) {
    return count_mapped(pages, 0, pages->used_pages) * pages->page;
}

/* The page in which the addresses end will serve another block too, so it is a piece of its own. */
XStatus pages_map(Pages *pages, uintptr_t begin, uintptr_t end, size_t *gained) {
    size_t last = page_from(pages, end);
    bool joins = pages->longest_piece > pages->group;
    for (size_t first = page_at(pages, begin), stop = 0; first < last; first = max_size(stop, first + 1)) {
        size_t group = group_of(pages, first);
        size_t bound = joins && first < page_at(pages, end) ? page_at(pages, end) : last;
        for (stop = first; stop < bound && !is_mapped(pages, stop) && group_of(pages, stop) == group;)
            stop += group;
        if (stop == first)
            continue;
        size_t piece = joins ? min_size(stop - first, pages->longest_piece) : group;
        stop -= (stop - first) % piece;
        size_t bytes = (stop - first) * pages->page;
        TRY(pages->device->backend->map(pages->device, pages->base + first * pages->page, bytes,
                                        piece * pages->page));
        flip(pages, first, stop, piece);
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

/* The pages of the mapped piece that ends before `stop`, if there is one that begins no lower than `floor`.
 */
static size_t piece_before(const Pages *pages, size_t floor, size_t stop) {
    if (has_bit(pages->joined, stop))
        return 0;
    for (size_t first = stop; first-- > floor && is_mapped(pages, first);)
        if (!has_bit(pages->joined, first))
            return stop - first;
    return 0;
}

size_t pages_unmap(Pages *pages, uintptr_t begin, uintptr_t end, size_t wanted) {
    size_t floor = page_from(pages, begin);
    size_t released = 0;
    for (size_t stop = min_size(page_at(pages, end), pages->used_pages); stop > floor && released < wanted;) {
        size_t piece = piece_before(pages, floor, stop);
        if (piece == 0) {
            stop--;
            continue;
        }
        size_t first = stop;
        for (; released < wanted && piece_before(pages, floor, first) == piece; first -= piece)
            released += piece * pages->page;
        char *address = pages->base + first * pages->page;
        pages->device->backend->unmap(pages->device, address, (stop - first) * pages->page,
                                      piece * pages->page);
        flip(pages, first, stop, piece);
        pages->solid_end = min_size(pages->solid_end, (uintptr_t)address);
        stop = first;
    }
    return released;
}
