/* A loop over more tensors than their pool holds. It repeats a random program, so that the pool learns it,
 * and changes a line now and then. Its calls are those of calls.h. */
#ifndef XMEM_TEST_SOAK_LOOP_H
#define XMEM_TEST_SOAK_LOOP_H

#include "test/harness.h"

enum { LOOP_SLOTS = 24, LOOP_LINES = 40, LOOP_STREAMS = 2 };

typedef struct {
    size_t action, to, from;
} Line;

/* A tensor's elements all have one value, so that the model costs nothing. */
typedef struct {
    XMem *pool;
    XMem *elsewhere[2];
    XStream *streams[LOOP_STREAMS]; /* NULL on the host */
    int64_t width;
    bool shares_pool; /* then it locks nothing, since a pool does not wait for another thread's lock */
    XTensor *tensors[LOOP_SLOTS];
    int64_t values[LOOP_SLOTS];
    Line program[LOOP_LINES];
} Loop;

/* For tensors of about `bytes`. The test's own thread calls it; any one thread may call the others. */
Loop loop_new(XMem *pool, size_t bytes);

/* Makes the tensors and a program. */
void loop_begin(Loop *loop);

/* Runs the program once, and leaves xm_pool_step to the caller. */
void loop_pass(Loop *loop);

/* Checks and releases the tensors, and goes back to the default stream. */
void loop_end(Loop *loop);

#endif
