/* Seeded random numbers: SplitMix64, with a state for each thread. */
#include <string.h>

#include "test/harness/runner.h"

static _Thread_local uint64_t state;

void random_seed(uint64_t seed) {
    state = seed;
}

uint64_t random_bits(void) {
    return random_next(&state);
}

size_t random_below(size_t bound) {
    return random_bits() % bound;
}

int64_t random_between(int64_t least, int64_t most) {
    return least + (int64_t)random_below((size_t)(most - least) + 1);
}

double random_unit(void) {
    return (double)(random_bits() >> 11) * 0x1p-53;
}

void random_fill(void *memory, size_t bytes) {
    char *next = memory;
    uint64_t local = random_bits();
    uint64_t word;
    for (; bytes >= sizeof word; bytes -= sizeof word, next += sizeof word) {
        word = random_next(&local);
        memcpy(next, &word, sizeof word);
    }
    word = random_next(&local);
    if (bytes > 0)
        memcpy(next, &word, bytes);
}
