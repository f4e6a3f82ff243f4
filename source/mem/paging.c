/* An arena that grows by pages inside reserved addresses, so that it has no walls to fragment against. The
 * heap holds all of the addresses, and a page is mapped when a block first reaches it. */
#include <stdlib.h>

#include "device/profile.h"
#include "mem/arena_record.h"

static const size_t HUGE_PAGE = 2 * MIB;

/* Host pages shrink with the limit, so that partly used ones stay a small share of it. */
static size_t choose_page(const Arena *arena) {
    size_t least = arena->pages.device->page;
    return max_size(least, min_size(HUGE_PAGE, (size_t)1 << floor_log2(arena->traits.limit / 1024 + 1)));
}

/* The addresses outrun the limit, to leave room around the holes that unmapped pages make. */
static size_t main_bytes(const Arena *arena, size_t page) {
    return round_up(min_size(8 * arena->traits.limit, 2 * arena->pages.device->capacity),
                    max_size(page, HUGE_PAGE));
}

/* Under a limit, memory is worth more than overlap. */
static size_t prefetch_bytes(const Arena *arena, size_t page) {
    return device_is_host(arena->traits.device) || arena->options.limit
               ? 0
               : main_bytes(arena, page) / 2 & -HUGE_PAGE;
}

/* CUDA's peer access does not extend to mapped pages. */
static bool can_be_paged(const Arena *arena) {
    return arena->kind->paged && !arena->allocator.allocate && !arena->options.peer_access;
}

/* A GPU maps a run of pages as one piece in the time that it takes for one. But a piece can only be given
 * back whole, and under a limit every idle page counts. */
static size_t largest_piece(const Arena *arena, size_t large_page) {
    bool by_pages = device_is_host(arena->traits.device) || arena->options.limit;
    return by_pages ? large_page : max_size(large_page, 32 * MIB);
}

XStatus paging_begin(Arena *arena) {
    size_t page = choose_page(arena);
    bool pages_fit = arena->traits.limit % page == 0 || arena->traits.limit >= 64 * page;
    if (!can_be_paged(arena) || !pages_fit)
        return XM_OK;
    size_t large_page = max_size(page, arena->options.large_page);
    size_t bytes = main_bytes(arena, large_page);
    size_t region = round_up(prefetch_bytes(arena, large_page), large_page);
    arena->pages =
        (Pages){arena->pages.device, page, large_page / page, largest_piece(arena, large_page) / page};
    TRY(pages_reserve(&arena->pages, bytes + region));
    if (!arena->pages.base)
        return XM_OK;
    arena->prefetch_bytes = region;
    arena->traits.page = page;
    arena->traits.limit = round_down(arena->traits.limit, page);
    return range_add(arena, &arena->heap, (Range){0}, (uintptr_t)arena->pages.base, bytes) ? XM_OK
                                                                                           : XM_ERR_NO_MEMORY;
}

bool paging_open_prefetch_region(Arena *arena) {
    size_t bytes = arena->prefetch_heap ? 0 : arena->prefetch_bytes;
    Heap *heap = bytes > 0 ? calloc(1, sizeof *heap) : NULL;
    if (!heap)
        return arena->prefetch_heap;
    if (range_add(arena, heap, (Range){0}, (uintptr_t)arena->pages.base + arena->pages.bytes - bytes, bytes))
        return (arena->prefetch_heap = heap);
    heap_destroy(heap);
    free(heap);
    return false;
}

void paging_shed(Arena *arena, size_t wanted) {
    size_t shed = 0;
    for (Block *block = NULL; shed < wanted && (block = next_free_block(arena, block));)
        if (stamp_passed(block->tag))
            shed += pages_unmap(&arena->pages, block->offset, block->offset + block->size, wanted - shed);
    count_reserved(arena, 0, shed);
}

XStatus paging_map(Arena *arena, size_t offset, size_t size) {
    size_t missing = paging_missing(arena, offset, size);
    if (missing == 0)
        return XM_OK;
    TRY(check_headroom(arena, missing));
    size_t gained = 0;
    XStatus status = PROFILED("xmem grow", pages_map(&arena->pages, offset, offset + size, &gained));
    count_reserved(arena, gained, 0);
    return status;
}

/* The best fit, unless that takes the arena past its limit: then the fit that lacks the fewest pages. */
static Block *choose_block(const Arena *arena, const Heap *heap, size_t size) {
    Block *best = heap_find(heap, size);
    size_t least = best ? paging_missing(arena, best->offset, size) : SIZE_MAX;
    if (least <= headroom(arena))
        return best;
    for (Block *block = NULL; (block = heap_next_free(heap, block)) && block->size >= size / 2;) {
        size_t missing = block->size >= size ? paging_missing(arena, block->offset, size) : SIZE_MAX;
        if (block->size >= size && missing <= least) {
            best = block;
            least = missing;
        }
    }
    return best;
}

XStatus paging_take(Arena *arena, Heap *heap, size_t size, bool remap, Block **taken) {
    Block *block = choose_block(arena, heap, size);
    if (!block)
        return fail(XM_ERR_NO_MEMORY, "the pool's addresses lie in pieces, between blocks that cannot move");
    if (!heap_stock(heap, 1))
        return fail_records();
    heap_take(heap, block, size);
    size_t missing = paging_missing(arena, block->offset, size);
    if (remap && missing > headroom(arena))
        paging_shed(arena, missing - headroom(arena));
    XStatus status = paging_map(arena, block->offset, size);
    if (status == XM_OK)
        *taken = block;
    else
        heap_give(heap, block);
    return status;
}

static size_t solid_bytes(const Arena *arena, const Block *block) {
    return min_size(block->size, arena->pages.solid_end - min_size(arena->pages.solid_end, block->offset));
}

bool paging_take_highest(Arena *arena, size_t size, Block **taken) {
    Heap *heap = &arena->heap;
    Block *best = NULL;
    for (Block *block = NULL; (block = heap_next_free(heap, block)) && block->size >= size / 2;)
        if (solid_bytes(arena, block) >= size && (!best || block->offset > best->offset))
            best = block;
    if (!best || !heap_stock(heap, 2))
        return false;
    size_t below = solid_bytes(arena, best) - size;
    heap_take(heap, best, below + size);
    *taken = below > 0 ? heap_split(heap, best, below) : best;
    if (below > 0)
        heap_give(heap, best);
    return true;
}
