#include "core/sort/cpu/short.h"

#include "core/cpu/vector.h"

VECTORIZED uint64_t read_keys(const Sorting *sorting, int64_t row, int64_t first, int64_t count,
                              uint64_t *restrict keys) {
    const KeyForm form = sorting->form;
    int64_t start = row * sorting->plan.length + first;
    uint64_t least = UINT64_MAX;
#define READ_KEYS(word)                                                           \
    for (int64_t i = 0; i < count; i++) {                                         \
        keys[i] = key_of_bits(&form, load_u64(word, sorting->source, start + i)); \
        least = keys[i] < least ? keys[i] : least;                                \
    }
    if (form.word == XM_U32)
        READ_KEYS(XM_U32)
    else if (form.word == XM_U64)
        READ_KEYS(XM_U64)
    else if (form.word == XM_U16)
        READ_KEYS(XM_U16)
    else
        READ_KEYS(XM_U8)
#undef READ_KEYS
    return least;
}

/* ---- counting ---- */

/* An element's rank is the number of lesser keys, and of equal ones before it. */
VECTORIZED void sort_by_counting(const Sorting *sorting, int64_t row) {
    int64_t length = sorting->plan.length;
    uint64_t keys[LONGEST_COUNTED_ROW];
    uint8_t equals[LONGEST_COUNTED_ROW] = {0};
    read_keys(sorting, row, 0, length, keys);
    for (int64_t place = 0; place < length; place++) {
        int64_t rank = 0;
        for (int64_t other = 0; other < length; other++)
            rank += keys[other] < keys[place];
        int earlier = equals[rank]++;
        if (rank + earlier < sorting->plan.k)
            set_result(sorting, row, rank + earlier, keys[place], place);
    }
}

/* ---- a network ---- */

/* A key and its place fit the fraction of a double from 1 to 2, and for doubles every width of vector has a
 * minimum and a maximum. No two are equal, so the network is stable. */
#define BITS_OF_ONE UINT64_C(0x3ff0000000000000)
enum { PLACE_BITS = 16 };

typedef union {
    _Alignas(64) double number[NETWORK_ROWS];
    uint64_t bits[NETWORK_ROWS];
} Wire;

static inline void order_wires(double *restrict low, double *restrict high) {
#pragma GCC unroll 1
    for (int lane = 0; lane < NETWORK_ROWS; lane++) {
        double a = low[lane];
        double b = high[lane];
        low[lane] = a < b ? a : b;
        high[lane] = b < a ? a : b;
    }
}

/* Batcher's odd-even merge of the two sorted halves of `2 * half` wires, of which only `count` are there. */
static inline void merge_wires(Wire *wires, int64_t half, int64_t count) {
    for (int64_t gap = half; gap > 0; gap /= 2) {
        int64_t skipped = gap < half ? gap : 0;
        for (int64_t pair = 0;; pair++) {
            int64_t low = skipped + pair + (pair & -gap);
            if (low + gap >= count)
                break;
            order_wires(wires[low].number, wires[low + gap].number);
        }
    }
}

/* Each merge follows as soon as its halves are sorted, while they are in the cache. */
VECTORIZED static void sort_wires(Wire *wires, int64_t count) {
    for (int64_t end = 2; end - 2 < count; end += 2)
        for (int64_t half = 1; half < count && ((end & (2 * half - 1)) == 0 || end >= count); half *= 2) {
            int64_t start = (end - 1) & -(2 * half);
            merge_wires(wires + start, half, lesser(2 * half, count - start));
        }
}

void sort_by_network(const Sorting *sorting, int64_t top_row) {
    const Sorting own = *sorting; /* which the stores cannot change */
    Wire wires[LONGEST_NETWORK_ROW];
    uint64_t keys[LONGEST_NETWORK_ROW];
    for (int lane = 0; lane < NETWORK_ROWS; lane++) {
        read_keys(sorting, top_row + lane, 0, own.plan.length, keys);
        for (int64_t place = 0; place < own.plan.length; place++)
            wires[place].bits[lane] = BITS_OF_ONE | keys[place] << PLACE_BITS | (uint64_t)place;
    }
    sort_wires(wires, own.plan.length);
    for (int lane = 0; lane < NETWORK_ROWS; lane++) {
        for (int64_t rank = 0; rank < own.plan.k; rank++) {
            uint64_t bits = wires[rank].bits[lane];
            set_result(&own, top_row + lane, rank, (uint32_t)(bits >> PLACE_BITS), (uint16_t)bits);
        }
    }
}
