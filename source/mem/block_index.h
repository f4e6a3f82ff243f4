/* Finds taken blocks by offset: a hash table chained through their `next`. It takes no lock. */
#ifndef XMEM_MEM_BLOCK_INDEX_H
#define XMEM_MEM_BLOCK_INDEX_H

#include "mem/heap.h"

/* Zeroed, it is empty. */
typedef struct {
    Block **buckets;
    unsigned bits; /* of a bucket's number */
    size_t count, capacity;
} BlockIndex;

void block_index_destroy(BlockIndex *index);

/* Makes room for one more block, or returns false. */
bool block_index_stock(BlockIndex *index);
void block_index_add(BlockIndex *index, Block *block);

/* The block at the offset, or NULL. */
Block *block_index_find(const BlockIndex *index, size_t offset);

/* Takes out and returns the block at the offset, or returns NULL. */
Block *block_index_remove(BlockIndex *index, size_t offset);

#endif
