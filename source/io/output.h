/* Replacing a file in one step. The new one is written beside it, and takes its name once it is on the disk.
 */
#ifndef XMEM_IO_OUTPUT_H
#define XMEM_IO_OUTPUT_H

#include <limits.h>
#include <sys/types.h>

#include "base/size.h"
#include "io/meter.h"

/* The file that a path names now, whatever becomes of the working directory. */
typedef struct {
    char *path; /* as it was given, for messages; NULL unless it is open */
    int folder;
    dev_t device; /* and inode, of the folder */
    ino_t inode;
    char name[NAME_MAX + 1];
} Target;

/* The first is for a zeroed one. The second passes over one that is not open. */
XStatus target_open(Target *target, const char *path);
void target_close(Target *target);

/* Whether they may be one file, since some file systems ignore the case of a name. They may have been closed.
 */
bool same_target(const Target *a, const Target *b);

typedef struct Output Output;

typedef XStatus Writer(Output *output, const void *context);

/* Has `write` fill the new file, of which only the last few mebibytes stay in the page cache. After any
 * failure the old one is as it was, and nothing else is left. */
XStatus replace_file(const Target *target, Writer *write, const void *context, Meter *meter);

XStatus output_write(Output *output, const void *data, size_t bytes);

/* The file's next bytes, at most MOST_CLAIMED, for the caller to fill before its next call. */
#define MOST_CLAIMED (8 * MIB)
XStatus output_claim(Output *output, size_t bytes, void **room);

/* Gives back the last bytes of that room. */
void output_unclaim(Output *output, size_t bytes);

#endif
