#ifndef TRANSFORMER_SEED_H
#define TRANSFORMER_SEED_H

#include <stdint.h>

/* The n-th number of SplitMix64 from a seed. No generator's state has to be saved with a run. */
static inline uint64_t seed_at(uint64_t seed, uint64_t n) {
    uint64_t bits = seed + (n + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

#endif
