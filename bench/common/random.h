/* Repeatable pseudo-random numbers. Any state is a valid seed. */
#ifndef BENCH_RANDOM_H
#define BENCH_RANDOM_H

#include <stddef.h>
#include <stdint.h>

/* In [0, 1), from the high bits of a linear congruential generator with Knuth's constants. */
static inline double random_fraction(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)(*state >> 11) * 0x1p-53;
}

static inline size_t random_below(uint64_t *state, size_t bound) {
    return (size_t)(random_fraction(state) * (double)bound);
}

#endif
