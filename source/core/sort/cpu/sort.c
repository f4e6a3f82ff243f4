/* Sorting on the host. Threads share out the rows, or the parts of one long row. */
#include "base/workers.h"
#include "core/cpu/kernels.h"
#include "core/sort/cpu/short.h"

enum {
    SHORTEST_PART = 1 << 15, /* of a row that threads share */
    ADDITIONS_TO_SORT = 32,  /* one element, */
    ADDITIONS_TO_SIEVE = 4   /* and to pass it over */
};

/* ---- items ---- */

typedef struct {
    uint64_t key, place;
} Item;

/* A narrow item is one word with its key on top, and a wide one is two. */
typedef struct {
    uint64_t *words;
    bool wide;
} Items;

static inline Item item_at(Items items, int64_t i) {
    if (items.wide)
        return (Item){items.words[2 * i], items.words[2 * i + 1]};
    return (Item){items.words[i] >> 32, (uint32_t)items.words[i]};
}

static inline void set_item(Items items, int64_t i, Item item) {
    if (items.wide) {
        items.words[2 * i] = item.key;
        items.words[2 * i + 1] = item.place;
    } else {
        items.words[i] = item.key << 32 | item.place;
    }
}

static Items items_from(Items items, int64_t first) {
    return (Items){items.words + (items.wide ? 2 * first : first), items.wide};
}

/* Two lists of one length, of which the first holds the items. */
typedef struct {
    Items now, spare;
} Lists;

static Lists lists_in(void *memory, bool wide, int64_t length) {
    Items now = {memory, wide};
    return (Lists){now, items_from(now, length)};
}

static void swap_lists(Lists *lists) {
    *lists = (Lists){lists->spare, lists->now};
}

static void read_items(const Sorting *sorting, int64_t row, int64_t begin, int64_t end, Items items) {
    uint64_t keys[KEYS_AT_ONCE];
    for (int64_t first = begin; first < end; first += KEYS_AT_ONCE) {
        int64_t count = lesser(KEYS_AT_ONCE, end - first);
        read_keys(sorting, row, first, count, keys);
        for (int64_t i = 0; i < count; i++)
            set_item(items, first + i, (Item){keys[i], (uint64_t)(first + i)});
    }
}

static void write_results(const Sorting *shared, int64_t row, int64_t begin, int64_t end, Items items) {
    const Sorting sorting = *shared; /* which the stores cannot change */
    for (int64_t rank = begin; rank < lesser(end, sorting.plan.k); rank++) {
        Item item = item_at(items, rank);
        set_result(&sorting, row, rank, item.key, (int64_t)item.place);
    }
}

/* ---- passes ---- */

static void count_digits(Items items, int64_t begin, int64_t end, int shift, int64_t *restrict counts) {
    memset(counts, 0, DIGITS * sizeof *counts);
    for (int64_t i = begin; i < end; i++)
        counts[(item_at(items, i).key >> shift) % DIGITS]++;
}

/* Turns each part's counts into the places where its items go. False if all have one digit. */
static bool place_digits(int64_t *counts, int64_t parts, int64_t length) {
    int64_t place = 0;
    for (int digit = 0; digit < DIGITS; digit++) {
        int64_t first = place;
        for (int64_t part = 0; part < parts; part++) {
            int64_t count = counts[part * DIGITS + digit];
            counts[part * DIGITS + digit] = place;
            place += count;
        }
        if (place - first == length)
            return false;
    }
    return true;
}

static void deal_out(Lists lists, int64_t begin, int64_t end, int shift, int64_t *restrict places) {
    Items spare = {lists.spare.words, lists.now.wide};
    for (int64_t i = begin; i < end; i++) {
        Item item = item_at(lists.now, i);
        set_item(spare, places[(item.key >> shift) % DIGITS]++, item);
    }
}

static void sort_items(Lists *lists, int64_t count, int key_bits) {
    int64_t counts[DIGITS];
    for (int shift = 0; shift < key_bits; shift += DIGIT_BITS) {
        count_digits(lists->now, 0, count, shift, counts);
        if (place_digits(counts, 1, count)) {
            deal_out(*lists, 0, count, shift, counts);
            swap_lists(lists);
        }
    }
}

/* ---- a row to a thread ---- */

static void sort_row(const Sorting *sorting, int64_t row, void *memory) {
    int64_t length = sorting->plan.length;
    Lists lists = lists_in(memory, sorting->plan.wide, length);
    read_items(sorting, row, 0, length, lists.now);
    sort_items(&lists, length, sorting->key_bits);
    write_results(sorting, row, 0, length, lists.now);
}

static void sieve_row(const Sorting *sorting, int64_t row, void *tiles) {
    const SortPlan *plan = &sorting->plan;
    Lists lists = lists_in(tiles, plan->wide, SORT_TILE_BYTES / item_bytes(plan->wide));
    uint64_t keys[KEYS_AT_ONCE];
    uint64_t bar = 0; /* once there is one, the key that an element has to beat */
    bool has_bar = false;
    int64_t held = 0;
    for (int64_t first = 0; first < plan->length; first += KEYS_AT_ONCE) {
        int64_t count = lesser(KEYS_AT_ONCE, plan->length - first);
        if (read_keys(sorting, row, first, count, keys) >= bar && has_bar)
            continue;
        for (int64_t i = 0; i < count; i++)
            if (keys[i] < bar || !has_bar)
                set_item(lists.now, held++, (Item){keys[i], (uint64_t)(first + i)});
        if (held >= 2 * plan->k + KEYS_AT_ONCE) {
            sort_items(&lists, held, sorting->key_bits);
            held = plan->k;
            bar = item_at(lists.now, held - 1).key;
            has_bar = true;
        }
    }
    sort_items(&lists, held, sorting->key_bits);
    write_results(sorting, row, 0, held, lists.now);
}

static void sort_row_on_stack(const Sorting *sorting, int64_t row) {
    uint64_t tiles[2][SORT_TILE_BYTES / sizeof(uint64_t)];
    if (sorting->plan.method == SORT_BY_SIEVE)
        sieve_row(sorting, row, tiles);
    else if (sorting->plan.length <= LONGEST_COUNTED_ROW)
        sort_by_counting(sorting, row);
    else
        sort_row(sorting, row, tiles);
}

/* The rows that are taken together. */
static int64_t rows_in_group(const SortPlan *plan) {
    return !plan->wide && plan->length <= LONGEST_NETWORK_ROW ? NETWORK_ROWS : 1;
}

static void groups_part(const KernelCall *call, int64_t begin, int64_t end) {
    Sorting sorting = sorting_of(call);
    int64_t group = rows_in_group(&sorting.plan);
    int64_t end_row = lesser(end * group, sorting.plan.rows);
    int64_t row = begin * group;
    for (; group == NETWORK_ROWS && row + group <= end_row; row += group)
        sort_by_network(&sorting, row);
    for (; row < end_row; row++)
        sort_row_on_stack(&sorting, row);
}

/* ---- long rows ---- */

typedef struct {
    Sorting sorting;
    char *items;
    size_t grain; /* the rows, or the elements of one row, that make a part */

    /* Of a row that threads share. */
    int64_t row;
    Lists lists;
    int shift;
} LongRows;

static void whole_rows_part(void *context, size_t begin, size_t end) {
    const LongRows *job = context;
    const SortPlan *plan = &job->sorting.plan;
    char *own = job->items + begin / job->grain * (size_t)(2 * plan->length * item_bytes(plan->wide));
    for (size_t row = begin; row < end; row++)
        sort_row(&job->sorting, (int64_t)row, own);
}

static int64_t *counts_of_part(const LongRows *job, size_t begin) {
    return (int64_t *)job->sorting.workspace + begin / job->grain * DIGITS;
}

static void count_part(void *context, size_t begin, size_t end) {
    const LongRows *job = context;
    if (job->shift == 0)
        read_items(&job->sorting, job->row, (int64_t)begin, (int64_t)end, job->lists.now);
    count_digits(job->lists.now, (int64_t)begin, (int64_t)end, job->shift, counts_of_part(job, begin));
}

static void deal_part(void *context, size_t begin, size_t end) {
    const LongRows *job = context;
    deal_out(job->lists, (int64_t)begin, (int64_t)end, job->shift, counts_of_part(job, begin));
}

static void write_part(void *context, size_t begin, size_t end) {
    const LongRows *job = context;
    write_results(&job->sorting, job->row, (int64_t)begin, (int64_t)end, job->lists.now);
}

static void share_row(LongRows *job) {
    const SortPlan *plan = &job->sorting.plan;
    size_t length = (size_t)plan->length;
    job->lists = lists_in(job->items, plan->wide, plan->length);
    for (job->shift = 0; job->shift < job->sorting.key_bits; job->shift += DIGIT_BITS) {
        workers_for(length, job->grain, count_part, job);
        if (place_digits(counts_of_part(job, 0), (int64_t)divide_up(length, job->grain), plan->length)) {
            workers_for(length, job->grain, deal_part, job);
            swap_lists(&job->lists);
        }
    }
    workers_for((size_t)plan->k, job->grain, write_part, job);
}

static void sort_long_rows(const Sorting *sorting) {
    const SortPlan *plan = &sorting->plan;
    LongRows job = {*sorting, sorting->workspace + counts_bytes(plan)};
    size_t threads = workers_available();
    size_t parts = min_size(2 * threads, (size_t)plan->length / SHORTEST_PART);
    if ((size_t)plan->rows_at_once >= min_size(parts, threads)) {
        job.grain = divide_up((size_t)plan->rows, min_size((size_t)plan->rows_at_once, 4 * threads));
        workers_for((size_t)plan->rows, job.grain, whole_rows_part, &job);
        return;
    }
    job.grain = divide_up((size_t)plan->length, parts);
    for (job.row = 0; job.row < plan->rows; job.row++)
        share_row(&job);
}

XStatus cpu_sort(const KernelCall *call) {
    Sorting sorting = sorting_of(call);
    const SortPlan *plan = &sorting.plan;
    int64_t group = rows_in_group(plan);
    int64_t cost =
        group * plan->length * (plan->method == SORT_IN_TILES ? ADDITIONS_TO_SORT : ADDITIONS_TO_SIEVE);
    if (plan->method == SORT_IN_PASSES)
        sort_long_rows(&sorting);
    else
        cpu_for(call, parts_to_cover(plan->rows, group), cost, groups_part);
    return XM_OK;
}
