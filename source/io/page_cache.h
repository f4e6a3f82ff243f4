/* What the page cache has of a file, and filling it at the disk's rate. All of it is advice: where the system
 * refuses any, reading is only slower. */
#ifndef XMEM_IO_PAGE_CACHE_H
#define XMEM_IO_PAGE_CACHE_H

#include <stdatomic.h>

#include "io/input.h"

/* Bytes of a file that are wanted, and lie close together. */
typedef struct {
    size_t begin, end;
    size_t bytes; /* without the gaps */
    bool is_cached;
    atomic_uint has_arrived; /* reading ahead is done with it */
} Stretch;

/* Judges each by a few of its pages. The system tells only those who may write to the file, and for others
 * none is cached. */
void page_cache_survey(const Input *input, Stretch *stretches, size_t count);

/* Drops these bytes, and what the kernel may have read beyond them. */
void page_cache_forget(const Input *input, size_t position, size_t bytes);

/* Threads that bring in, in their order, the stretches that are not cached. */
typedef struct {
    const Input *input;
    Stretch *stretches;
    size_t count;
    atomic_size_t next;
    atomic_bool stops;
    atomic_uint threads;
} ReadAhead;

void read_ahead_begin(ReadAhead *ahead, const Input *input, Stretch *stretches, size_t count);

/* Whether there is nothing more to wait for, after sleeping for at most `longest`. */
bool read_ahead_await(const ReadAhead *ahead, Stretch *stretch, struct timespec longest);

/* Stops them, and waits for that. It takes a zeroed one too. */
void read_ahead_end(ReadAhead *ahead);

#endif
