/* A user's allocator that takes its memory from another pool, and notes what it is told. It serves one
 * thread. */
#ifndef XMEM_TEST_SUPPORT_RECORDER_H
#define XMEM_TEST_SUPPORT_RECORDER_H

#include "test/harness.h"

enum { RECORDER_MOST_BLOCKS = 256, RECORDER_BLOCK_UNIT = 4096 };

typedef struct {
    char *block;
    size_t bytes;
    int locks;
} Grant;

typedef struct {
    XAllocator allocator; /* with every callback. A block takes whole RECORDER_BLOCK_UNITs */
    XMem *beneath;

    /* How it behaves. */
    XStatus start_status;
    size_t skew;          /* added to each address */
    size_t requests_left; /* after which it refuses all */
    bool trim_helps;      /* whether a trim allows one more request */
    double pressure;

    /* What it has seen. */
    int dev_id;
    size_t starts, shutdowns, requests, refusals, frees, trims;
    XRequest last_request;
    XStream *last_free_stream;
    Grant grants[RECORDER_MOST_BLOCKS];
    size_t grant_count;
} Recorder;

/* `beneath` must outlive the pools that use the recorder, as does any that the test has borrowed earlier. */
Recorder *recorder_new(XMem *beneath);

#endif
