/* A pool that grows by pages inside reserved addresses, so that it has no walls to fragment against. The heap
 * holds all of the addresses, and a page is mapped when a block first reaches it. */
#include <stdlib.h>

#include "device/profile.h"
#include "mem/pool_record.h"

static const size_t HUGE_PAGE = 2 * MIB;

/* Host pages shrink with the limit, so that partly used ones stay a small share of it. */
static size_t choose_page(const XMem *pool) {
    size_t least = pool->traits.device->page;
    return max_size(least, min_size(HUGE_PAGE, (size_t)1 << floor_log2(pool->limit / 1024 + 1)));
}

/* The addresses outrun the limit, to leave room around the holes that unmapped pages make. */
static size_t main_bytes(const XMem *pool, size_t page) {
    return round_up(min_size(8 * pool->limit, 2 * pool->traits.device->capacity), max_size(page, HUGE_PAGE));
}

/* Under a limit, memory is worth more than overlap. */
static size_t annex_bytes(const XMem *pool, size_t page) {
    return device_is_host(pool->traits.device) || pool->options.limit
               ? 0
               : main_bytes(pool, page) / 2 & -HUGE_PAGE;
}

/* CUDA's peer access does not extend to mapped pages. */
static bool can_be_paged(const XMemOptions *options) {
    return options->kind == XM_PLAIN && !options->source && !options->placement && !options->peer_access;
}

XStatus paging_begin(XMem *pool) {
    size_t page = choose_page(pool);
    bool pages_fit = pool->limit % page == 0 || pool->limit >= 64 * page;
    if (!can_be_paged(&pool->options) || !pages_fit)
        return XM_OK;
    size_t large_page = max_size(page, pool->options.large_page);
    size_t bytes = main_bytes(pool, large_page);
    size_t annex = round_up(annex_bytes(pool, large_page), large_page);
    TRY(pages_reserve(&pool->pages, pool->traits.device, bytes + annex, page, large_page));
    if (!pool->pages.base)
        return XM_OK;
    pool->annex_bytes = annex;
    pool->limit = round_down(pool->limit, page);
    return range_add(pool, &pool->heap, (Range){0}, (uintptr_t)pool->pages.base, bytes) ? XM_OK
                                                                                        : XM_ERR_NO_MEMORY;
}

bool paging_open_annex(XMem *pool) {
    size_t bytes = pool->annex ? 0 : pool->annex_bytes;
    Heap *annex = bytes > 0 ? calloc(1, sizeof *annex) : NULL;
    if (!annex)
        return pool->annex;
    if (range_add(pool, annex, (Range){0}, (uintptr_t)pool->pages.base + pool->pages.bytes - bytes, bytes))
        return (pool->annex = annex);
    heap_destroy(annex);
    free(annex);
    return false;
}

void paging_shed(XMem *pool, size_t wanted) {
    size_t shed = 0;
    for (Block *block = NULL; shed < wanted && (block = next_free_block(pool, block));)
        if (stamp_passed(block->tag))
            shed += pages_unmap(&pool->pages, block->offset, block->offset + block->size, wanted - shed);
    count_reserved(pool, 0, shed);
}

XStatus paging_map(XMem *pool, size_t offset, size_t size) {
    size_t missing = paging_missing(pool, offset, size);
    if (missing == 0)
        return XM_OK;
    TRY(check_headroom(pool, missing));
    size_t gained = 0;
    XStatus status = PROFILED("xmem grow", pages_map(&pool->pages, offset, offset + size, &gained));
    count_reserved(pool, gained, 0);
    return status;
}

/* The best fit, unless that takes the pool past its limit: then the fit that lacks the fewest pages. */
static Block *choose_block(const XMem *pool, const Heap *heap, size_t size) {
    Block *best = heap_find(heap, size);
    size_t least = best ? paging_missing(pool, best->offset, size) : SIZE_MAX;
    if (least <= headroom(pool))
        return best;
    for (Block *block = NULL; (block = heap_next_free(heap, block)) && block->size >= size / 2;) {
        size_t missing = block->size >= size ? paging_missing(pool, block->offset, size) : SIZE_MAX;
        if (block->size >= size && missing <= least) {
            best = block;
            least = missing;
        }
    }
    return best;
}

XStatus paging_take(XMem *pool, Heap *heap, size_t size, bool remap, Block **taken) {
    Block *block = choose_block(pool, heap, size);
    if (!block)
        return fail(XM_ERR_NO_MEMORY, "the pool's addresses lie in pieces, between blocks that cannot move");
    if (!heap_stock(heap, 1))
        return fail_records();
    heap_take(heap, block, size);
    size_t missing = paging_missing(pool, block->offset, size);
    if (remap && missing > headroom(pool))
        paging_shed(pool, missing - headroom(pool));
    XStatus status = paging_map(pool, block->offset, size);
    if (status == XM_OK)
        *taken = block;
    else
        heap_give(heap, block);
    return status;
}

static size_t solid_bytes(const XMem *pool, const Block *block) {
    return min_size(block->size, pool->pages.solid_end - min_size(pool->pages.solid_end, block->offset));
}

bool paging_take_highest(XMem *pool, size_t size, Block **taken) {
    Heap *heap = &pool->heap;
    Block *best = NULL;
    for (Block *block = NULL; (block = heap_next_free(heap, block)) && block->size >= size / 2;)
        if (solid_bytes(pool, block) >= size && (!best || block->offset > best->offset))
            best = block;
    if (!best || !heap_stock(heap, 2))
        return false;
    size_t below = solid_bytes(pool, best) - size;
    heap_take(heap, best, below + size);
    *taken = below > 0 ? heap_split(heap, best, below) : best;
    if (below > 0)
        heap_give(heap, best);
    return true;
}
