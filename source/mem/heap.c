#include "mem/heap.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/cache.h"
#include "base/size.h"

enum {
    CLASS_BITS = 5,
    GRAIN_BITS = 4,
    SLAB_RECORDS = 63,
    CANDIDATES = 8, /* how far into a list the search for a fit looks */
};

typedef struct Slab {
    Block records[SLAB_RECORDS];
    struct Slab *next;
} Slab;

static void return_record(Heap *heap, Block *record) {
    heap->spare[heap->spare_count++] = record;
}

static Block *take_record(Heap *heap) {
    enum { LEAD = 12 };
    if (heap->spare_count > LEAD)
        __builtin_prefetch(heap->spare[heap->spare_count - LEAD]);
    return heap->spare[--heap->spare_count];
}

static bool add_slab(Heap *heap) {
    size_t records = heap->record_count + SLAB_RECORDS;
    if (records > heap->spare_room) {
        size_t room = records + records / 4;
        Block **spare = realloc(heap->spare, room * sizeof(Block *));
        if (!spare)
            return false;
        heap->spare = spare;
        heap->spare_room = room;
    }
    Slab *slab = aligned_alloc(CACHE_LINE, round_up(sizeof *slab, CACHE_LINE));
    if (!slab)
        return false;
    slab->next = heap->slabs;
    heap->slabs = slab;
    heap->record_count = records;
    for (size_t i = SLAB_RECORDS; i-- > 0;)
        return_record(heap, &slab->records[i]);
    return true;
}

bool heap_stock(Heap *heap, size_t count) {
    while (heap->spare_count < count)
        if (!add_slab(heap))
            return false;
    return true;
}

void heap_destroy(Heap *heap) {
    free(heap->spare);
    for (Slab *slab = heap->slabs, *next = NULL; slab; slab = next) {
        next = slab->next;
        free(slab);
    }
}

/* A class is the size as a small float: the exponent picks the level, and five bits of mantissa the rest. */
static unsigned class_of(size_t size) {
    size_t grains = size >> GRAIN_BITS;
    unsigned shift = floor_log2(grains | HEAP_CLASSES_A_LEVEL) - CLASS_BITS;
    return (shift << CLASS_BITS) + (unsigned)(grains >> shift);
}

static void enlist(Heap *heap, Block *block) {
    unsigned index = class_of(block->size);
    block->free = true;
    block->previous = NULL;
    block->next = heap->lists[index];
    if (block->next)
        block->next->previous = block;
    heap->lists[index] = block;
    heap->classes[index >> CLASS_BITS] |= 1U << index % HEAP_CLASSES_A_LEVEL;
    heap->levels |= UINT64_C(1) << (index >> CLASS_BITS);
}

static void delist(Heap *heap, Block *block) {
    block->free = false;
    if (block->next)
        block->next->previous = block->previous;
    if (block->previous) {
        block->previous->next = block->next;
        return;
    }
    unsigned index = class_of(block->size);
    heap->lists[index] = block->next;
    heap->classes[index >> CLASS_BITS] &= ~((uint32_t)!block->next << index % HEAP_CLASSES_A_LEVEL);
    heap->levels &= ~((uint64_t)!heap->classes[index >> CLASS_BITS] << (index >> CLASS_BITS));
}

/* Whether a free block heads the list to which one of `size` belongs. Then succeed does what delist and
 * enlist would, without the bitmaps. So it is with the large block that small ones are cut from. */
static bool heads_list_for(const Heap *heap, const Block *block, size_t size) {
    return heap->lists[class_of(size)] == block;
}

static void succeed(Heap *heap, Block *head, Block *heir) {
    head->free = false;
    heir->free = true;
    heir->previous = NULL;
    heir->next = head->next;
    if (heir->next)
        heir->next->previous = heir;
    heap->lists[class_of(heir->size)] = heir;
}

Block *heap_add_range(Heap *heap, size_t offset, size_t size) {
    Block *whole = take_record(heap);
    *whole = (Block){.offset = offset, .size = size};
    enlist(heap, whole);
    return whole;
}

void heap_remove_range(Heap *heap, Block *whole) {
    delist(heap, whole);
    return_record(heap, whole);
}

/* The first list above the given class that is not empty. */
static Block *list_above(const Heap *heap, unsigned index) {
    unsigned level = index >> CLASS_BITS;
    uint32_t classes = heap->classes[level] & ~UINT32_C(1) << index % HEAP_CLASSES_A_LEVEL;
    if (classes == 0) {
        uint64_t levels = heap->levels & ~UINT64_C(1) << level;
        if (levels == 0)
            return NULL;
        level = (unsigned)__builtin_ctzll(levels);
        classes = heap->classes[level];
    }
    return heap->lists[(level << CLASS_BITS) + (unsigned)__builtin_ctz(classes)];
}

/* The request's own class comes first: programs ask for the same sizes again and again, and rounding up to
 * the next class would pass over the very block that was just freed. */
static inline Block *find_among(const Heap *heap, size_t size, size_t candidates) {
    unsigned index = class_of(size);
    for (Block *block = heap->lists[index]; block && candidates-- > 0; block = block->next)
        if (block->size >= size)
            return block;
    return list_above(heap, index);
}

Block *heap_find(const Heap *heap, size_t size) {
    return find_among(heap, size, CANDIDATES);
}

Block *heap_find_any(const Heap *heap, size_t size) {
    return find_among(heap, size, SIZE_MAX);
}

Block *heap_split(Heap *heap, Block *block, size_t size) {
    Block *rest = take_record(heap);
    *rest = (Block){.offset = block->offset + size,
                    .size = block->size - size,
                    .before = block,
                    .after = block->after,
                    .tag = block->tag,
                    .range = block->range};
    if (rest->after)
        rest->after->before = rest;
    block->after = rest;
    block->size = size;
    return rest;
}

void heap_join(Heap *heap, Block *block) {
    Block *joined = block->after;
    block->size += joined->size;
    block->after = joined->after;
    if (block->after)
        block->after->before = block;
    return_record(heap, joined);
}

void heap_join_run(Heap *heap, Block *const *run, size_t count) {
    Block *first = run[0];
    const Block *last = run[count - 1];
    first->size = last->offset + last->size - first->offset;
    first->after = last->after;
    if (first->after)
        first->after->before = first;
    while (--count > 0)
        return_record(heap, run[count]);
}

void heap_take(Heap *heap, Block *block, size_t size) {
    if (block->size > size && heads_list_for(heap, block, block->size - size)) {
        succeed(heap, block, heap_split(heap, block, size));
    } else {
        delist(heap, block);
        if (block->size > size)
            enlist(heap, heap_split(heap, block, size));
    }
    atomic_store_explicit(&block->owner, NULL, memory_order_relaxed);
    block->guarded = block->pending = block->shared = false;
}

Block *heap_give(Heap *heap, Block *block) {
    Block *after = block->after;
    bool joins_before = block->before && block->before->free;
    if (after && after->free) {
        if (!joins_before && heads_list_for(heap, after, block->size + after->size)) {
            heap_join(heap, block);
            succeed(heap, after, block); /* the spare record keeps its links */
            return block;
        }
        delist(heap, after);
        heap_join(heap, block);
    }
    if (joins_before) {
        block = block->before;
        delist(heap, block);
        heap_join(heap, block);
    }
    enlist(heap, block);
    return block;
}

static void link_between(Block *block, Block *before, Block *after) {
    block->before = before;
    block->after = after;
    if (before)
        before->after = block;
    if (after)
        after->before = block;
}

void heap_rotate(Block *block, Block *last) {
    link_between(block->after, block->before, block->after->after);
    for (Block *moved = block->after; moved != last->after; moved = moved->after)
        moved->offset -= block->size;
    block->offset = last->offset + last->size;
    link_between(block, last, last->after);
}

static void put_in_place(Block *block, const Block *place) {
    block->offset = place->offset;
    block->range = place->range;
    link_between(block, place->before, place->after);
}

void heap_swap(Block *a, Block *b) {
    Block place = {a->offset, .before = a->before, .after = a->after, .range = a->range};
    put_in_place(a, b);
    put_in_place(b, &place);
}

Block *heap_next_free(const Heap *heap, const Block *block) {
    if (block && block->next)
        return block->next;
    for (unsigned index = block ? class_of(block->size) : HEAP_CLASSES; index-- > 0;)
        if (heap->lists[index])
            return heap->lists[index];
    return NULL;
}
