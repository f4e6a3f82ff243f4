/* Marks choose which of some items become entries: a kernel sets a bit for each, COUNT_MARKS adds those up,
 * and a last kernel collects each marked item into the entry of its rank. In all these calls the marks are
 * operand 0, and the seed is the number of items. */
#ifndef XMEM_CORE_SPARSE_MARKS_H
#define XMEM_CORE_SPARSE_MARKS_H

#include "core/sparse/entries.h"

enum { WORD_MARKS = 64, TILE_WORDS = 32, TILE_MARKS = WORD_MARKS * TILE_WORDS };

/* Where the items are the entries of two tensors in the order of their keys: for a word of marks, those that
 * come from the first, and how many have done so before. */
typedef struct {
    uint64_t from_first;
    int64_t firsts_before;
} MergedWord;

/* The parts of the operand, in their order. */
typedef struct {
    int64_t item_count, word_count, tile_count;
    int64_t *total;
    int64_t *before_tile;
    uint64_t *words;
    MergedWord *merged; /* only in a merge */
} Marks;

PORTABLE int64_t marks_length(int64_t items, bool merges) {
    return 1 + parts_to_cover(items, TILE_MARKS) + (merges ? 3 : 1) * parts_to_cover(items, WORD_MARKS);
}

PORTABLE Marks marks_of(const KernelCall *call) {
    Marks marks;
    marks.item_count = (int64_t)call->seed;
    marks.word_count = (int64_t)((call->seed + WORD_MARKS - 1) / WORD_MARKS);
    marks.tile_count = (int64_t)((call->seed + TILE_MARKS - 1) / TILE_MARKS);
    marks.total = (int64_t *)call->operand[0].data;
    marks.before_tile = marks.total + 1;
    marks.words = (uint64_t *)marks.before_tile + marks.tile_count;
    marks.merged = (MergedWord *)(marks.words + marks.word_count);
    return marks;
}

PORTABLE int count_bits(uint64_t word) {
#ifdef __CUDA_ARCH__
    return __popcll(word);
#else
    return __builtin_popcountll(word);
#endif
}

/* ---- what is marked ---- */

/* Where an item of MARK_NONZERO lies. */
PORTABLE int64_t item_offset(const Operand *tensor, int64_t item) {
    return tensor->entries < 0 ? operand_offset(tensor, item) : item;
}

/* If those items are single words in a row, the bits of which any makes one nonzero; else 0. */
static inline uint64_t nonzero_bits(const Operand *tensor) {
    ElementForm form = element_form(tensor->dtype);
    if (form.parts > 1 || (tensor->entries < 0 && (tensor->layout.rank != 1 || last_stride(tensor, 1) != 1)))
        return 0;
    return UINT64_MAX >> (64 - 8 * xm_dtype_size(form.word) + scalar_is_float(form.part));
}

/* In a vector that keys_new has made. */
PORTABLE int64_t listed_key(const Operand *keys, int64_t i) {
    return keys->dtype == XM_U32 ? ((const uint32_t *)keys->data)[i] : ((const int64_t *)keys->data)[i];
}

#endif
