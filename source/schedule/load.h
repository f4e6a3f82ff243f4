/* The bytes in a pool at each moment of a pass. Stretches of moments are changed and searched in logarithmic
 * time. A stretch may begin in the next pass or run on into it, but is no longer than one. */
#ifndef XMEM_SCHEDULE_LOAD_H
#define XMEM_SCHEDULE_LOAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    size_t begin, end;
} Stretch;

typedef struct {
    size_t moments;
    struct LoadNode *nodes;
} Load;

/* No bytes at any moment; or false. */
bool load_begin(Load *load, size_t moments);
void load_clear(Load *load);
void load_end(Load *load);

void load_add(Load *load, Stretch stretch, int64_t bytes);

/* INT64_MIN for an empty stretch. */
int64_t load_peak(const Load *load, Stretch stretch);

#endif
