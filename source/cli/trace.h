/* Allocation traces. In a file, the line `a ID BYTES` allocates and `f ID` frees. An id is any 64-bit number,
 * and may come again once it has been freed. Lines end in LF, CRLF or CR. A byte order mark, blank lines and
 * extra blanks are passed over. A first line `v N` gives the version of the format, which without it is 1. */
#ifndef XMEM_CLI_TRACE_H
#define XMEM_CLI_TRACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NEVER_FREED SIZE_MAX

typedef struct {
    size_t bytes;
    size_t allocated, freed; /* the events that do so */
} TraceBlock;

typedef struct {
    size_t block;
    size_t line;
    bool frees;
} TraceEvent;

typedef struct {
    TraceEvent *events;
    TraceBlock *blocks; /* in the order of their allocation */
    size_t event_count, block_count;
    size_t peak_bytes; /* the most that is live at once, as requested */
} Trace;

typedef struct {
    char text[4400];
} TraceProblem;

/* Reads a trace of at least one event. If that fails, it leaves nothing to free and describes the problem as
 * "PATH:LINE: cause", which may quote any bytes of the file. */
bool trace_read(const char *path, Trace *trace, TraceProblem *problem);
void trace_free(Trace *trace);

/* Whether the block is live after the first `done` events. */
static inline bool trace_is_live(const TraceBlock *block, size_t done) {
    return block->allocated < done && done <= block->freed;
}

#endif
