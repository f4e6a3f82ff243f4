#include "mem/block_index.h"

#include <stdlib.h>

static Block **bucket_of(const BlockIndex *index, size_t offset) {
    return &index->buckets[offset * UINT64_C(0x9e3779b97f4a7c15) >> (64 - index->bits)];
}

void block_index_destroy(BlockIndex *index) {
    free(index->buckets);
}

void block_index_add(BlockIndex *index, Block *block) {
    Block **bucket = bucket_of(index, block->offset);
    block->next = *bucket;
    *bucket = block;
    index->count++;
}

bool block_index_stock(BlockIndex *index) {
    if (2 * index->count < index->capacity)
        return true;
    BlockIndex larger = {.bits = index->buckets ? index->bits + 1 : 6};
    larger.capacity = (size_t)1 << larger.bits;
    larger.buckets = calloc(larger.capacity, sizeof(Block *));
    if (!larger.buckets)
        return false;
    for (size_t i = 0; index->buckets && i < index->capacity; i++) {
        for (Block *block = index->buckets[i], *next = NULL; block; block = next) {
            next = block->next;
            block_index_add(&larger, block);
        }
    }
    free(index->buckets);
    *index = larger;
    return true;
}

Block *block_index_find(const BlockIndex *index, size_t offset) {
    Block *found = index->count > 0 ? *bucket_of(index, offset) : NULL;
    while (found && found->offset != offset)
        found = found->next;
    return found;
}

Block *block_index_remove(BlockIndex *index, size_t offset) {
    if (index->count == 0)
        return NULL;
    Block **link = bucket_of(index, offset);
    while (*link && (*link)->offset != offset)
        link = &(*link)->next;
    Block *block = *link;
    if (block) {
        *link = block->next;
        index->count--;
    }
    return block;
}
