/* A row's columns are gathered in a set of bits, which gives them in order and tells the rank of each. So the
 * products are added up where they belong in the result. A first pass counts the entries. The terms, their
 * order and their sums in f64 are those of a list of the pairs, and so are the bits. */
#include "core/sparse/cpu/gustavson.h"

#include <stddef.h>

#include "base/workers.h"
#include "core/cpu/scratch.h"
#include "core/cpu/vector.h"
#include "core/sparse/marks.h"
#include "core/sparse/product.h"
#include "tensor/acquire.h"

/* ---- a set of columns ---- */

enum { WORD_SHIFT = 6, WIDEST = 1 << 23 };

/* A bit of each upper level tells that a word of the one below is not 0. It is empty between two rows. */
typedef struct {
    uint64_t top[WIDEST >> 3 * WORD_SHIFT], middle[WIDEST >> 2 * WORD_SHIFT], words[WIDEST >> WORD_SHIFT];
    uint32_t ranks[WIDEST >> WORD_SHIFT]; /* of each word's first column */
} Columns;

_Static_assert(sizeof(Columns) <= THREAD_SCRATCH_BYTES, "each thread has its own");

bool suits_gustavson(int64_t width, int64_t pairs) {
    enum { COLUMNS_WORTH_A_PAIR = 1024 };
    return width <= WIDEST && width / COLUMNS_WORTH_A_PAIR <= pairs;
}

static Columns *no_columns(int64_t width) {
    Columns *set = thread_scratch();
    memset(set, 0, offsetof(Columns, words) + divide_up((size_t)width, WORD_MARKS) * sizeof *set->words);
    return set;
}

static inline uint64_t bit_of(int64_t number) {
    return UINT64_C(1) << (number & (WORD_MARKS - 1));
}

static inline void insert(Columns *set, int64_t column) {
    set->words[column >> WORD_SHIFT] |= bit_of(column);
    set->middle[column >> 2 * WORD_SHIFT] |= bit_of(column >> WORD_SHIFT);
    set->top[column >> 3 * WORD_SHIFT] |= bit_of(column >> 2 * WORD_SHIFT);
}

/* Clears the lowest bit that is set in a word of a level, and returns its number in the level. */
static inline int64_t take_bit(uint64_t *word, int64_t place) {
    int bit = __builtin_ctzll(*word);
    *word &= *word - 1;
    return place << WORD_SHIFT | bit;
}

/* Runs a statement for the number of each `word` that is not 0, in their order. */
#define EACH_WORD(set, width, statement)                                \
    for (int64_t top = 0; top << 3 * WORD_SHIFT < (width); top++) {     \
        for (uint64_t middles = (set)->top[top]; middles != 0;) {       \
            int64_t middle = take_bit(&middles, top);                   \
            for (uint64_t words = (set)->middle[middle]; words != 0;) { \
                int64_t word = take_bit(&words, middle);                \
                statement;                                              \
            }                                                           \
        }                                                               \
    }

/* Returns the number of columns. */
static inline int64_t set_ranks(Columns *set, int64_t width) {
    uint32_t count = 0;
    EACH_WORD(set, width, {
        set->ranks[word] = count;
        count += (uint32_t)count_bits(set->words[word]);
    })
    return count;
}

/* Empties the set into a list. */
static inline void take_keys(Columns *set, int64_t width, int64_t first_key, int64_t *keys) {
    EACH_WORD(set, width, {
        for (uint64_t left = set->words[word]; left != 0;)
            *keys++ = first_key + take_bit(&left, word);
        set->words[word] = set->middle[middle] = set->top[top] = 0;
    })
}

static inline int64_t rank_of(const Columns *set, int64_t column) {
    int64_t word = column >> WORD_SHIFT;
    return (int64_t)set->ranks[word] + count_bits(set->words[word] & (bit_of(column) - 1));
}

/* ---- rows ---- */

enum { MOST_PARTS = 512, SHORTEST_PART = 1 << 13, ENTRIES_AHEAD = 8 };

typedef struct {
    Operand a, b, result;
    Divider inner;
    int64_t width, value_bytes;
    const int64_t *counts, *begins, *ends; /* for each entry of a: of the pairs that it makes */
    size_t parts;
    int64_t *places; /* for each part: its entries in the result, and then the place of the first */
} Product;

/* The entries of a from `begin` to `end`, and the key of their row's start. */
typedef struct {
    int64_t number, first_key, begin, end;
} Row;

/* The rows of b lie anywhere, so this asks for those that will soon be met. */
static inline Row row_from(const Product *job, int64_t begin, bool wants_values) {
    int64_t number = quotient_by(job->inner, job->a.keys[begin]);
    Row row = {number, number * job->inner.divisor, begin, begin};
    for (; row.end < job->a.entries && job->a.keys[row.end] - row.first_key < job->inner.divisor; row.end++) {
        int64_t ahead = job->begins[lesser(row.end + ENTRIES_AHEAD, job->a.entries - 1)];
        __builtin_prefetch(job->b.keys + ahead);
        if (wants_values)
            __builtin_prefetch(job->b.data + ahead * job->value_bytes);
    }
    return row;
}

/* Runs a statement for the entries `left` of a and `right` of b that meet in a row, and their `column`. */
#define EACH_PAIR(job, row, statement)                                                                       \
    for (int64_t left = (row).begin; left < (row).end; left++) {                                             \
        int64_t first_key = ((job).a.keys[left] - (row).first_key) * (job).width;                            \
        for (int64_t right = (job).begins[left], stop = right + (job).counts[left]; right < stop; right++) { \
            int64_t column = (job).b.keys[right] - first_key;                                                \
            statement;                                                                                       \
        }                                                                                                    \
    }

/* The parts have whole rows, and about as many pairs each. */
static int64_t first_entry_of(const Product *job, size_t part) {
    Rising ends = {job->ends, XM_I64, 1, job->a.entries};
    int64_t pairs = parts_to_cover(job->ends[ends.count - 1], (int64_t)job->parts) * (int64_t)part;
    int64_t entry = search_between(ends, 0, ends.count, pairs + 1);
    if (entry == ends.count)
        return entry;
    return first_entry_from(&job->a, quotient_by(job->inner, job->a.keys[entry]) * job->inner.divisor);
}

static int64_t count_part(const Product *shared, Columns *set, size_t part) {
    const Product job = *shared;
    int64_t count = 0;
    for (int64_t entry = first_entry_of(&job, part), end = first_entry_of(&job, part + 1); entry < end;) {
        Row row = row_from(&job, entry, false);
        EACH_PAIR(job, row, {
            count += (set->words[column >> WORD_SHIFT] & bit_of(column)) == 0;
            set->words[column >> WORD_SHIFT] |= bit_of(column);
        })
        EACH_PAIR(job, row, set->words[column >> WORD_SHIFT] = 0)
        entry = row.end;
    }
    return count;
}

/* Until a row is done, the place of each key holds a sum, and that of a complex value its imaginary part. */
typedef double __attribute__((may_alias)) Sum;

/* Where the dtype is a constant, this is compiled for it alone. */
static inline __attribute__((always_inline)) void sum_row(const Product *job, const Columns *set, Row row,
                                                          int64_t place, int64_t count, XDType dtype) {
    Operand a = job->a;
    a.dtype = dtype;
    XDType part = scalar_part(dtype);
    XDType wide = scalar_wide(part);
    bool is_complex = scalar_is_complex(dtype);
    int64_t pitch = dtype == XM_C128 ? 2 : 1;
    char *values = job->result.data + place * job->value_bytes;
    Sum *real = memset(job->result.keys + place, 0, (size_t)count * sizeof *real);
    Sum *imaginary = is_complex ? memset(values, 0, (size_t)(count * job->value_bytes)) : NULL;
    union {
        float f32[2];
        double f64[2];
    } term = {0};
    EACH_PAIR(*job, row, {
        add_product(&a, left, &job->b, right, &term, 0, false);
        int64_t rank = rank_of(set, column);
        real[rank] += load_f64(wide, &term, 0);
        if (is_complex)
            imaginary[rank * pitch] += load_f64(wide, &term, 1);
    })
    for (int64_t i = 0; i < count; i++) {
        if (is_complex)
            store_f64(part, values, 2 * i + 1, imaginary[i * pitch]);
        store_f64(part, values, is_complex ? 2 * i : i, real[i]);
    }
}

VECTORIZED static void fill_part(const Product *shared, Columns *set, size_t part) {
    const Product job = *shared;
    int64_t place = job.places[part];
    for (int64_t entry = first_entry_of(&job, part), end = first_entry_of(&job, part + 1); entry < end;) {
        Row row = row_from(&job, entry, true);
        EACH_PAIR(job, row, insert(set, column))
        int64_t count = set_ranks(set, job.width);
        if (job.result.dtype == XM_F32)
            sum_row(&job, set, row, place, count, XM_F32);
        else if (job.result.dtype == XM_F64)
            sum_row(&job, set, row, place, count, XM_F64);
        else
            sum_row(&job, set, row, place, count, job.result.dtype);
        take_keys(set, job.width, row.number * job.width, job.result.keys + place);
        place += count;
        entry = row.end;
    }
}

static void run_parts(void *context, size_t begin, size_t end) {
    const Product *job = context;
    Columns *set = no_columns(job->width);
    for (size_t part = begin; part < end; part++) {
        if (job->result.keys)
            fill_part(job, set, part);
        else
            job->places[part] = count_part(job, set, part);
    }
}

/* ---- the two passes ---- */

enum { RESULT, A, B, MET, ENDS, USES };

static Operand entries_in(const Use *use) {
    int64_t entries = use->tensor->storage->entries;
    return (Operand){use->data + sparse_values_offset(entries), (int64_t *)use->data, entries,
                     use->tensor->dtype};
}

/* It counts, unless there is a result to fill. */
static XStatus run_pass(Product *job, Use *uses) {
    size_t first = uses[RESULT].tensor ? RESULT : A;
    TRY(uses_acquire(uses + first, USES - first, NULL));
    if (uses[RESULT].tensor)
        job->result = entries_in(&uses[RESULT]);
    job->a = entries_in(&uses[A]);
    job->b = entries_in(&uses[B]);
    job->counts = (const int64_t *)uses[MET].data;
    job->begins = job->counts + job->a.entries;
    job->ends = (const int64_t *)uses[ENDS].data;
    job->parts = min_size(divide_up((size_t)job->ends[job->a.entries - 1], SHORTEST_PART), MOST_PARTS);
    XStatus status = scratch_for(workers_available(), job->parts, 1, run_parts, job);
    uses_release(uses + first, USES - first, NULL);
    return status;
}

XTensor *gustavson_product(const XTensor *a, const XTensor *b, const XTensor *met, const XTensor *ends,
                           XMem *pool) {
    int64_t places[MOST_PARTS];
    int64_t dims[] = {tensor_dims(a)[0], tensor_dims(b)[1]};
    Product job = {.inner = divider_of(tensor_dims(a)[1]),
                   .width = dims[1],
                   .value_bytes = b->element_bytes,
                   .places = places};
    Use uses[USES] = {{NULL, XM_WRITE}, {a, XM_READ}, {b, XM_READ}, {met, XM_READ}, {ends, XM_READ}};
    TRY_OR_NULL(run_pass(&job, uses));
    int64_t entries = 0;
    for (size_t part = 0; part < job.parts; part++) {
        entries += places[part];
        places[part] = entries - places[part];
    }
    XTensor *result = tensor_new_sparse(pool, b->dtype, 2, dims, entries);
    uses[RESULT].tensor = result;
    return result ? tensor_if_ok(result, run_pass(&job, uses)) : NULL;
}
