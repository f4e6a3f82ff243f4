/* Replacing a file in one step. The new one is written beside it, and takes its name once it is on the disk.
 */
#ifndef XMEM_IO_OUTPUT_H
#define XMEM_IO_OUTPUT_H

#include "base/error.h"
#include "base/size.h"

typedef struct Output Output;

/* Has `write` fill the new file. After any failure the old one is as it was, and nothing else is left. */
XStatus replace_file(const char *path, XStatus (*write)(Output *output, const void *context),
                     const void *context);

XStatus output_write(Output *output, const void *data, size_t bytes);

/* The file's next bytes, at most MOST_CLAIMED, for the caller to fill before its next call. */
#define MOST_CLAIMED (8 * MIB)
XStatus output_claim(Output *output, size_t bytes, void **room);

/* Gives back the last bytes of that room. */
void output_unclaim(Output *output, size_t bytes);

#endif
