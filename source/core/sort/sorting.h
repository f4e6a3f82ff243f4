/* What both back ends share of KERNEL_SORT. Each element becomes an item: an unsigned key that rises in the
 * wanted order, and its place in the row. Items are sorted by their keys, stably, a byte at a time. */
#ifndef XMEM_CORE_SORT_SORTING_H
#define XMEM_CORE_SORT_SORTING_H

#include "core/form.h"

enum { SORT_FALLS, SORT_NAN_FIRST, SORT_KEY_BITS, SORT_WANTS_VALUES, SORT_WANTS_PLACES };

enum {
    DIGIT_BITS = 8,
    DIGITS = 1 << DIGIT_BITS,
    SORT_TILE_BYTES =
        32768, /* of items: what a GPU's block holds in shared memory, and a thread on its stack */
    SORTS_TO_FILL_A_GPU = 512, /* each by one block */
    ITEMS_AT_ONCE = 1 << 24    /* long rows are sorted in batches of about so many, to bound the workspace */
};

/* ---- keys ---- */

typedef struct {
    XDType word;       /* the unsigned type of an element's size */
    uint64_t flip;     /* the bits to invert first */
    uint64_t sign;     /* of a float, and 0 for other types */
    uint64_t greatest; /* magnitude of a float that is not NaN */
    uint64_t nan_key;
} KeyForm;

static inline uint64_t greatest_magnitude(XDType scalar) {
    switch (scalar) {
    case XM_F8_E4M3:
        return 0x7e;
    case XM_F8_E5M2:
        return 0x7c;
    case XM_F16:
        return 0x7c00;
    case XM_BF16:
        return F32_INFINITY >> 16;
    default:
        return scalar == XM_F32 ? F32_INFINITY : UINT64_C(0x7ff) << 52;
    }
}

static inline KeyForm key_form(XDType scalar, bool falls, bool nan_first) {
    size_t bytes = xm_dtype_size(scalar);
    uint64_t top = UINT64_C(1) << (8 * bytes - 1);
    uint64_t all = top | (top - 1);
    KeyForm form = {element_form(scalar).word,
                    (scalar_is_signed_integer(scalar) ? top : 0) ^ (falls ? all : 0)};
    if (scalar_is_float(scalar)) {
        form.flip = falls ? top : 0;
        form.sign = top;
        form.greatest = greatest_magnitude(scalar);
        form.nan_key = nan_first ? 0 : all;
    }
    return form;
}

PORTABLE uint64_t key_of_bits(const KeyForm *form, uint64_t bits) {
    bits ^= form->flip;
    uint64_t magnitude = bits & (form->sign - 1);
    uint64_t number = bits & form->sign ? form->sign - magnitude : form->sign + magnitude;
    return form->sign && magnitude > form->greatest ? form->nan_key : number;
}

/* Both zeros share a key, and so do all NaNs. Any other key tells the element's bits. */
PORTABLE bool key_is_shared(const KeyForm *form, uint64_t key) {
    return form->sign && (key == form->sign || key == form->nan_key);
}

PORTABLE uint64_t bits_of_key(const KeyForm *form, uint64_t key) {
    uint64_t negative = -(uint64_t)(key < form->sign); /* as a mask, since a branch would be mispredicted */
    return (((key - form->sign) ^ negative) - negative + (form->sign & negative)) ^ form->flip;
}

/* ---- the plan ---- */

typedef enum {
    SORT_IN_TILES,  /* a row fits a tile */
    SORT_BY_SIEVE,  /* few are wanted: a tile gathers those that beat the k-th best so far */
    SORT_IN_PASSES, /* through the workspace: the counts of digits, and then two items for each element */
} SortMethod;

typedef struct {
    int64_t rows, length, k;
    bool wide; /* items hold two numbers of 64 bits, not 32 */
    SortMethod method;
    int64_t rows_at_once;
    int64_t stretches; /* into which a sieve cuts a row */
} SortPlan;

static inline int64_t item_bytes(bool wide) {
    return wide ? 16 : 8;
}

/* A row is cut into stretches of about this length or more, if that helps to fill a GPU. */
static inline int64_t shortest_sieved(bool wide, int64_t k) {
    return SORT_TILE_BYTES / item_bytes(wide) + 8 * k;
}

static inline SortPlan sort_plan(XDType scalar, int64_t rows, int64_t length, int64_t k) {
    SortPlan plan = {rows,          length, k, xm_dtype_size(scalar) > 4 || length > UINT32_MAX,
                     SORT_IN_TILES, rows,   1};
    int64_t tile = SORT_TILE_BYTES / item_bytes(plan.wide);
    if (length <= tile)
        return plan;
    if (k <= tile / 4) {
        plan.method = SORT_BY_SIEVE;
        plan.stretches = lesser(parts_to_cover(SORTS_TO_FILL_A_GPU, rows),
                                parts_to_cover(length, shortest_sieved(plan.wide, k)));
    } else {
        plan.method = SORT_IN_PASSES;
        plan.rows_at_once = lesser(parts_to_cover(ITEMS_AT_ONCE, length), rows);
    }
    return plan;
}

/* For the counts of digits, CUB's or those of the host's threads: a byte an element, and 32 KiB. */
static inline int64_t counts_bytes(const SortPlan *plan) {
    return 16 * (plan->rows_at_once * plan->length / 16 + 2048);
}

/* In units of 16 bytes, so that the number cannot overflow. A sieve keeps k items of each stretch. */
static inline int64_t sort_workspace(const SortPlan *plan) {
    int64_t two_items = item_bytes(plan->wide) / 8;
    if (plan->method == SORT_IN_PASSES)
        return counts_bytes(plan) / 16 + plan->rows_at_once * plan->length * two_items;
    return plan->stretches > 1 ? plan->rows * plan->stretches * plan->k * two_items : 0;
}

/* ---- a call, unpacked ---- */

typedef struct {
    SortPlan plan;
    KeyForm form;
    int key_bits;
    const char *source;
    char *values;    /* may be NULL, */
    int64_t *places; /* and so may this */
    char *workspace;
} Sorting;

static inline Sorting sorting_of(const KernelCall *call) {
    const double *parameter = call->parameter;
    const Operand *next = call->operand;
    Sorting sorting;
    sorting.values = parameter[SORT_WANTS_VALUES] != 0 ? next++->data : NULL;
    sorting.places = parameter[SORT_WANTS_PLACES] != 0 ? (int64_t *)next++->data : NULL;
    sorting.source = next->data;
    sorting.plan = sort_plan(next->dtype, last_dim(next, 2), last_dim(next, 1), last_dim(call->operand, 1));
    sorting.form = key_form(next->dtype, parameter[SORT_FALLS] != 0, parameter[SORT_NAN_FIRST] != 0);
    sorting.key_bits = (int)parameter[SORT_KEY_BITS];
    sorting.workspace = sort_workspace(&sorting.plan) > 0 ? next[1].data : NULL;
    return sorting;
}

/* Makes an item the one of a rank, under k, in a row of the results. */
PORTABLE void set_result(const Sorting *sorting, int64_t row, int64_t rank, uint64_t key, int64_t place) {
    const KeyForm *form = &sorting->form;
    int64_t at = row * sorting->plan.k + rank;
    if (sorting->places)
        sorting->places[at] = place;
    if (sorting->values)
        store_u64(form->word, sorting->values, at,
                  key_is_shared(form, key)
                      ? load_u64(form->word, sorting->source, row * sorting->plan.length + place)
                      : bits_of_key(form, key));
}

#endif
