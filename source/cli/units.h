/* Sizes and times as people write them. */
#ifndef XMEM_CLI_UNITS_H
#define XMEM_CLI_UNITS_H

#include <stdbool.h>
#include <stddef.h>

/* Reads 4096, 512M, 2GiB or 1.5GB, in either case, to the nearest byte. K, M, G and T are powers of 1,024
 * alone or before iB, and of 1,000 before B. False for anything else, and for 2^63 bytes or more. */
bool parse_size(const char *text, size_t *bytes);

typedef struct {
    char text[32];
} Label;

Label count_label(size_t count);     /* 1,234,567 */
Label size_label(size_t bytes);      /* 1.18 MiB */
Label seconds_label(double seconds); /* 12.3 ms */

/* The largest power of 1,024 that is at most `bytes`, and its name. */
typedef struct {
    size_t bytes;
    const char *name;
} Unit;
Unit unit_for(size_t bytes);

double seconds_now(void);

#endif
