/* The placement core: two-level segregated free lists over ranges of offsets, in constant time.
 *
 * It never touches the memory that it manages, and it takes no lock. Each range is a chain of blocks in
 * offset order, in which no two free blocks are neighbours. The record of a range's first block changes only
 * when blocks trade places. Free blocks are listed by size class: 32 classes to each power of two, with a bit
 * for each list that is not empty. Sizes are multiples of 16. */
#ifndef XMEM_MEM_HEAP_H
#define XMEM_MEM_HEAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/cache.h"

typedef struct Block {
    size_t offset;
    size_t size;
    struct Block *before, *after; /* neighbours in the range, or NULL */
    struct Block *next;           /* in its free list; while the block is taken, its holder's to use */
    union {
        struct Block *previous; /* in its free list */
        struct Block *later;    /* the holder's, while the block is pending and not shared */
        void *_Atomic owner;    /* the holder's; NULL when the block is taken */
    };
    uint64_t tag;   /* the holder's; both parts of a split block keep it, */
    uint32_t range; /* and the holder's number for its range */
    bool free;
    bool guarded, pending, shared; /* the holder's; false when the block is taken */
} Block;

enum { HEAP_LEVELS = 56, HEAP_CLASSES_A_LEVEL = 32, HEAP_CLASSES = HEAP_LEVELS * HEAP_CLASSES_A_LEVEL };

/* Zeroed, it is an empty heap. */
typedef struct {
    uint64_t levels;
    uint32_t classes[HEAP_LEVELS];
    Block **spare; /* a stack of unused records, with room for all */
    size_t spare_count, spare_room, record_count;
    struct Slab *slabs;
    Block *lists[HEAP_CLASSES];
} Heap;

void heap_destroy(Heap *heap);

/* Makes sure of `count` records, or returns false. Adding a range, taking and splitting each may use one. */
bool heap_stock(Heap *heap, size_t count);

/* Returns the range's one free block. Only such a block can be removed again. */
Block *heap_add_range(Heap *heap, size_t offset, size_t size);
void heap_remove_range(Heap *heap, Block *whole);

/* A free block of at least `size`, close to the best fit, or NULL. */
Block *heap_find(const Heap *heap, size_t size);

/* The same, but NULL only if there is none. It may have to walk a whole list. */
Block *heap_find_any(const Heap *heap, size_t size);

/* Takes the first `size` bytes of a free block, which keep its record. */
void heap_take(Heap *heap, Block *block, size_t size);

/* Frees a taken block, and returns the free block that it has become part of. */
Block *heap_give(Heap *heap, Block *block);

/* Asks for the records that freeing the block will read beside its own. */
static inline void heap_fetch_neighbours(const Block *block) {
    fetch_early(block->before ? block->before : block, 1);
    fetch_early(block->after ? block->after : block, 1);
}

/* For taken blocks: cuts one after `size` bytes and returns the rest, or joins the one after it to it. */
Block *heap_split(Heap *heap, Block *block, size_t size);
void heap_join(Heap *heap, Block *block);

/* Joins a run of taken blocks, in offset order, into the first. */
void heap_join_run(Heap *heap, Block *const *run, size_t count);

/* For taken blocks: moves one up behind `last`, as those between move down, or swaps two of one size that lie
 * in different ranges. */
void heap_rotate(Block *block, Block *last);
void heap_swap(Block *a, Block *b);

/* Walks the free blocks from the largest class down. NULL starts the walk and ends it. */
Block *heap_next_free(const Heap *heap, const Block *block);

#endif
