#include "core/cpu/sort.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

/* One pass of a radix sort. */
static void sort_by_digit(SortItem *to, const SortItem *from, int64_t count, unsigned shift) {
    int64_t place[DIGITS + 1] = {0};
    for (int64_t i = 0; i < count; i++)
        place[(from[i].key >> shift) % DIGITS + 1]++;
    for (int digit = 1; digit < DIGITS; digit++)
        place[digit] += place[digit - 1];
    for (int64_t i = 0; i < count; i++)
        to[place[(from[i].key >> shift) % DIGITS]++] = from[i];
}

void cpu_sort_items(SortItem *items, int64_t count, int64_t bound) {
    SortItem *from = items;
    SortItem *to = items + count;
    for (unsigned shift = 0; shift <= floor_log2((size_t)bound); shift += DIGIT_BITS) {
        sort_by_digit(to, from, count, shift);
        SortItem *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != items)
        memcpy(items, from, (size_t)count * sizeof *items);
}
