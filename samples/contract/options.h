/* The command line. */
#ifndef CONTRACT_OPTIONS_H
#define CONTRACT_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_SLICED = 40 };

typedef struct {
    const char *file; /* NULL if only the help was wanted */
    size_t limit;     /* in bytes, or 0 */
    bool cpu, search, is_double, is_single, open, only_plan;
    double effort;
    uint64_t seed;
    int64_t slices;
    const char *sliced[MOST_SLICED];
    size_t sliced_count;
} Options;

/* It complains if it fails. */
bool options_read(Options *options, int count, char **arguments);

#endif
