/* The bytes that the benchmarks move: a sequence of 64-bit words in which none comes twice. A list holds it
 * as if packed, starting from the word that its version names. A new version changes every word, so a byte
 * that is stale, missing or misplaced shows. */
#ifndef BENCH_PATTERN_H
#define BENCH_PATTERN_H

#include "list.h"

enum { PATTERN_VERSIONS = 1 << 16 };

/* The version after the one last given; they start again from 0 after PATTERN_VERSIONS. */
size_t pattern_next_version(void);

/* `addresses` has one host address for each tensor of the list, aligned for words. */
void pattern_write(const List *list, void *const *addresses, size_t version);

/* Ends the program, blaming `mover`, unless every byte is as pattern_write would leave it. */
void pattern_check(const List *list, void *const *addresses, size_t version, const char *mover);

#endif
