/* The sparse kernels whose steps are independent, each written once for both back ends. Operand 1 is a sparse
 * tensor, and there is a step for each of its entries, where nothing else is said. */
#ifndef XMEM_CORE_SPARSE_STEPS_H
#define XMEM_CORE_SPARSE_STEPS_H

#include <math.h>

#include "core/index.h"
#include "core/rounding.h"
#include "core/sparse/marks.h"
#include "core/sparse/product.h"
#include "core/sparse/verdict.h"

/* What a thread takes from one of its steps to the next, which is a later one. */
typedef struct {
    ElementForm form;   /* of the values that are read */
    Divider width;      /* the last axis of operand 1, or for a view that may be permuted its innermost */
    int64_t hint;       /* where the last search ended; 0 at first */
    int64_t begin, end; /* the items for which that holds */
} Walk;

#define STEP(name) \
    PORTABLE void name##_step(const KernelCall *call, __attribute__((unused)) Walk *walk, int64_t i)

#define WORKS_ON_PAIRS(id)                                                                  \
    ((id) == KERNEL_COUNT_PAIRS || (id) == KERNEL_PICK_ROWS || (id) == KERNEL_END_OF_ROW || \
     (id) == KERNEL_MULTIPLY_PAIRS)

static inline Walk walk_begin(const KernelCall *call) {
    const Layout *layout = &call->operand[1].layout;
    bool is_matrix = WORKS_ON_PAIRS(call->id) || call->id == KERNEL_SAMPLE;
    int64_t width = 1;
    for (int axis = 0; axis < layout->rank; axis++)
        if (is_matrix ? axis == layout->rank - 1 : layout->stride[axis] == 1 && layout->dim[axis] > 1)
            width = layout->dim[axis];
    XDType dtype = call->operand[call->id == KERNEL_PICK_ROWS ? 2 : 1].dtype;
    Walk walk = {element_form(dtype), divider_of(width), 0, 0, 0};
    return walk;
}

static inline int64_t step_count(const KernelCall *call) {
    int64_t entries = call->operand[1].entries;
    switch (call->id) {
    case KERNEL_APPEND_ENTRIES:
        return entries * (int64_t)call->parameter[APPEND_COPIES];
    case KERNEL_MARK_MERGED:
        return marks_of(call).word_count;
    case KERNEL_COUNT_PAIRS:
        return last_dim(&call->operand[0], 1);
    case KERNEL_PICK_ROWS:
        return call->operand[0].entries;
    case KERNEL_FIND_ENTRY:
    case KERNEL_END_OF_ROW:
    case KERNEL_SAMPLE:
    case KERNEL_CHECK_KEYS:
    case KERNEL_MULTIPLY_PAIRS:
        return operand_count(&call->operand[0]);
    default:
        return entries;
    }
}

/* ---- into a dense view of the same shape ---- */

PORTABLE double entry_sum(const KernelCall *call, XDType part, int64_t at, int64_t term) {
    double before = load_f64(part, call->operand[0].data, at);
    double value = load_f64(part, call->operand[1].data, term);
    double sum = fma(call->parameter[ENTRIES_FACTOR], value, before);
    if (!scalar_is_narrow(part) || call->parameter[ENTRIES_ROUND_STOCHASTICALLY] == 0)
        return sum;
    uint32_t noise = step_noise((uint32_t)call->seed + (uint32_t)term, (float)before, (float)value);
    return round_stochastically(precision_of(part), (float)sum, noise);
}

STEP(add_entries) {
    ElementForm form = walk->form;
    const Operand *dense = &call->operand[0];
    const Operand *sparse = &call->operand[1];
    int64_t at = entry_offset(sparse, i, dense->layout.stride, walk->width) * form.parts;
    for (int64_t term = i * form.parts; term < (i + 1) * form.parts; term++, at++) {
        if (scalar_is_float(form.part))
            store_f64(form.part, dense->data, at, entry_sum(call, form.part, at, term));
        else
            store_u64(form.part, dense->data, at,
                      call->seed * load_u64(form.part, sparse->data, term) +
                          load_u64(form.part, dense->data, at));
    }
}

STEP(store_entries) {
    const Operand *dense = &call->operand[0];
    const Operand *sparse = &call->operand[1];
    copy_element(walk->form, dense->data, entry_offset(sparse, i, dense->layout.stride, walk->width),
                 sparse->data, i);
}

/* ---- rearranging ---- */

/* To sort a view by so many of its first axes as the seed says. Operand 0 gets each entry's row-major number
 * within those. Operand 2 gets a row of i64 with its number within all and then its value, which can so be
 * fetched together. */
STEP(view_keys) {
    const Operand *view = &call->operand[1];
    int64_t *record = (int64_t *)call->operand[2].data + i * last_dim(&call->operand[2], 1);
    int64_t number = 0;
    for (int axis = 0; axis < view->layout.rank; axis++) {
        number =
            number * view->layout.dim[axis] + index_along(&view->layout, axis, view->keys[i], walk->width);
        if (axis + 1 == (int)call->seed)
            store_u64(call->operand[0].dtype, call->operand[0].data, i, (uint64_t)number);
    }
    record[0] = number;
    record[last_dim(&call->operand[2], 1) - 1] =
        0; /* a GPU must first read a sector that is written in part */
    copy_element(walk->form, (char *)(record + 1), 0, view->data, i);
}

/* Fills operand 1 from those records, operand 0, given their places in order. */
STEP(pick_entries) {
    const Operand *records = &call->operand[0];
    const int64_t *places = (const int64_t *)call->operand[2].data;
    const int64_t *record = (const int64_t *)records->data + places[i] * last_dim(records, 1);
    prefetch_element(records->data, last_dim(records, 1) * (int64_t)sizeof *record, places, i,
                     last_dim(records, 2));
    set_entry(&call->operand[1], i, record[0], walk->form, (const char *)(record + 1), 0);
}

/* Puts copies of a vector end to end in a sparse operand 0, from an entry on. The seed is their first key. */
STEP(append_entries) {
    const Operand *vector = &call->operand[1];
    int64_t copy = i / vector->entries;
    int64_t entry = i - copy * vector->entries;
    set_entry(&call->operand[0], (int64_t)call->parameter[APPEND_AT] + i,
              (int64_t)call->seed + copy * last_dim(vector, 1) + vector->keys[entry], walk->form,
              vector->data, entry);
}

/* ---- looking up ---- */

/* One step, into an i64: the entry whose key is the seed, or else -1 less the entry that it would become. */
STEP(find_entry) {
    const Operand *sparse = &call->operand[1];
    int64_t entry = first_entry_from(sparse, (int64_t)call->seed);
    bool found = entry < sparse->entries && sparse->keys[entry] == (int64_t)call->seed;
    ((int64_t *)call->operand[0].data)[i] = found ? entry : -1 - entry;
}

/* Fills a vector with elements of operand 1, which is dense or has entries. Operand 2 has their row-major
 * numbers: as its keys, or else as a vector of integers. */
STEP(sample) {
    const Operand *source = &call->operand[1];
    const Operand *places = &call->operand[2];
    int64_t offset = places->keys ? places->keys[i] : (int64_t)index_at(places, i);
    int last = source->layout.rank - 1;
    int64_t row = quotient_by(walk->width, offset);
    offset = offset_over(&source->layout, last, row) +
             (offset - row * walk->width.divisor) * source->layout.stride[last];
    bool is_stored = true;
    if (source->keys) {
        walk->hint = lesser(search_near(rising_keys(source), walk->hint, offset), source->entries - 1);
        is_stored = source->keys[walk->hint] == offset;
        offset = walk->hint;
    }
    copy_element_if(is_stored, walk->form, call->operand[0].data, i, source->data, offset);
}

/* ---- merging ---- */

/* How many of the first items of a merge come from a, which goes first among equal keys. */
PORTABLE int64_t firsts_among(const Operand *a, const Operand *b, int64_t items) {
    int64_t low = items > b->entries ? items - b->entries : 0;
    for (int64_t high = lesser(items, a->entries); low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (a->keys[middle] <= b->keys[items - 1 - middle])
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A step for each word of the marks, for two sparse tensors with entries. It marks the first of equal keys,
 * and unless it intersects, also those that stand alone. The hint is the end of a's part of the word before,
 * for the host, where no other lies between. */
STEP(mark_merged) {
    const Operand *a = &call->operand[1];
    const Operand *b = &call->operand[2];
    Marks marks = marks_of(call);
#ifdef __CUDA_ARCH__
    walk->hint = 0;
#endif
    int64_t firsts = walk->hint > 0 ? walk->hint : firsts_among(a, b, i * WORD_MARKS);
    int64_t seconds = i * WORD_MARKS - firsts;
    MergedWord word = {0, firsts};
    uint64_t follows_equal = firsts > 0 && seconds < b->entries && a->keys[firsts - 1] == b->keys[seconds];
    uint64_t equal = 0;
    int count = (int)lesser(WORD_MARKS, marks.item_count - i * WORD_MARKS);
    for (int bit = 0; bit < count; bit++) {
        int64_t key_a = firsts < a->entries ? a->keys[firsts] : INT64_MAX;
        int64_t key_b = seconds < b->entries ? b->keys[seconds] : INT64_MAX;
        word.from_first |= (uint64_t)(key_a <= key_b) << bit;
        equal |= (uint64_t)(key_a == key_b) << bit;
        firsts += key_a <= key_b;
        seconds += key_a > key_b;
    }
    uint64_t distinct = ~(equal << 1 | follows_equal) & UINT64_MAX >> (WORD_MARKS - count);
    marks.words[i] = call->parameter[MERGE_INTERSECTS] != 0 ? equal : distinct;
    marks.merged[i] = word;
    walk->hint = firsts;
}

/* ---- checking ---- */

/* Copies a vector of integers, operand 1, to one of an unsigned type, if they lie below the seed. Operand 2
 * is the verdict. */
STEP(check_keys) {
    uint64_t key = index_at(&call->operand[1], i);
    if (key >= call->seed)
        note_fault(&call->operand[2], i);
    store_u64(call->operand[0].dtype, call->operand[0].data, i, key < call->seed ? key : 0);
}

/* ---- the pairs of entries that meet in a product of row-major matrices, operands 1 and 2: a and b. To pick
 * rows of b, a is instead a vector of their numbers, which stands for a matrix with a 1 in each row ---- */

/* Operand 0 gets two i64 vectors: for each entry of a, how many lie in the row of b that it meets, and where
 * they begin. Operand 3 is a verdict on a's rows, of which one with more entries than the seed is at fault.
 * Operand 4 has the starts of b's rows, if they are not too many. */
STEP(count_pairs) {
    const Operand *a = &call->operand[1];
    const Operand *b = &call->operand[2];
    const int64_t *starts = call->operand_count > 4 ? (const int64_t *)call->operand[4].data : NULL;
    int64_t first_key = a->keys ? quotient_by(walk->width, a->keys[i]) * walk->width.divisor : 0;
    int64_t row = a->keys ? a->keys[i] - first_key : listed_key(a, i);
    int64_t next = row + (row < last_dim(b, 2)); /* a wrong number has become the height, and meets nothing */
    int64_t begin = starts ? starts[row] : first_entry_from(b, row * last_dim(b, 1));
    int64_t end = starts ? starts[next] : search_near(rising_keys(b), begin, next * last_dim(b, 1));
    ((int64_t *)call->operand[0].data)[i] = end - begin;
    ((int64_t *)call->operand[0].data)[last_dim(&call->operand[0], 1) + i] = begin;
    int64_t earlier = a->keys ? i - (int64_t)call->seed : -1;
    if (earlier >= 0 && a->keys[earlier] >= first_key && (earlier == 0 || a->keys[earlier - 1] < first_key))
        note_fault(&call->operand[3], i);
}

/* From here on, operands 3 and 4 are the running sums of those counts, and the two vectors. */
PORTABLE Rising pair_ends(const KernelCall *call) {
    Rising ends = {call->operand[3].data, XM_I64, 1, last_dim(&call->operand[3], 1)};
    return ends;
}

PORTABLE int64_t pairs_before(const KernelCall *call, int64_t left) {
    return left > 0 ? rising_at(pair_ends(call), left - 1) : 0;
}

PORTABLE int64_t first_met(const KernelCall *call, int64_t left) {
    return ((const int64_t *)call->operand[4].data)[last_dim(&call->operand[4], 1) + left];
}

/* Its entries of a and of b. */
typedef struct {
    int64_t left, right;
} Pair;

PORTABLE Pair pair_at(const KernelCall *call, Walk *walk, int64_t number) {
    if (number >= walk->end) {
        walk->hint = search_near(pair_ends(call), walk->hint, number + 1);
        walk->begin = pairs_before(call, walk->hint);
        walk->end = pairs_before(call, walk->hint + 1);
    }
    Pair pair = {walk->hint, first_met(call, walk->hint) + number - walk->begin};
    return pair;
}

/* Fills a sparse operand 0 with the rows that are picked. */
STEP(pick_rows) {
    const Operand *b = &call->operand[2];
    Pair pair = pair_at(call, walk, i);
    int64_t shift = (pair.left - listed_key(&call->operand[1], pair.left)) * last_dim(b, 1);
    set_entry(&call->operand[0], i, b->keys[pair.right] + shift, walk->form, b->data, pair.right);
}

/* One step, into an i64: where the pairs of a row end, given one of them as the seed. */
STEP(end_of_row) {
    const Operand *a = &call->operand[1];
    int64_t row = quotient_by(walk->width, a->keys[pair_at(call, walk, (int64_t)call->seed).left]);
    ((int64_t *)call->operand[0].data)[i] =
        pairs_before(call, first_entry_from(a, (row + 1) * last_dim(a, 1)));
}

/* The pairs of each entry of a are in the order of their columns, so those of a row need only be merged. This
 * is the number that one then has, given the key at which its row of a starts. */
PORTABLE int64_t merged_number(const KernelCall *call, Pair pair, int64_t first_key) {
    const Operand *a = &call->operand[1];
    const Operand *b = &call->operand[2];
    const int64_t *counts = (const int64_t *)call->operand[4].data;
    const int64_t *begins = counts + a->entries;
    int64_t width = last_dim(b, 1);
    int64_t end_key = first_key + last_dim(a, 1);
    int64_t column = b->keys[pair.right] - (a->keys[pair.left] - first_key) * width;
    int64_t left = pair.left;
    while (left > 0 && a->keys[left - 1] >= first_key)
        left--;
    int64_t number = pairs_before(call, left) + pair.right - begins[pair.left];
    for (; left < a->entries && a->keys[left] < end_key; left++) {
        int64_t key = (a->keys[left] - first_key) * width + column + (left < pair.left);
        Rising met = {b->keys + begins[left], XM_I64, 1, left == pair.left ? 0 : counts[left]};
        number += search_between(met, 0, met.count, key);
    }
    return number;
}

/* A step for each pair of some rows, from the seed on: operand 0 gets its key in the result, and operand 5
 * its product, in the wide type. */
STEP(multiply_pairs) {
    const Operand *a = &call->operand[1];
    const Operand *b = &call->operand[2];
    Pair pair = pair_at(call, walk, (int64_t)call->seed + i);
    int64_t row = quotient_by(walk->width, a->keys[pair.left]);
    int64_t first_key = row * walk->width.divisor;
    int64_t place =
        call->parameter[PAIRS_MERGED] != 0 ? merged_number(call, pair, first_key) - (int64_t)call->seed : i;
    int64_t shift = (row - (a->keys[pair.left] - first_key)) * last_dim(b, 1);
    store_u64(call->operand[0].dtype, call->operand[0].data, place, (uint64_t)(b->keys[pair.right] + shift));
    add_product(a, pair.left, b, pair.right, call->operand[5].data, place, false);
}

#undef STEP

#endif
