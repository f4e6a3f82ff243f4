/* The library's worker threads. They start on first need, spin briefly when idle, and then sleep. */
#ifndef XMEM_BASE_WORKERS_H
#define XMEM_BASE_WORKERS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* How many threads can work at once, the caller included: xm_thread_count, but at most 32. */
size_t workers_available(void);

/* Runs work(context) on the calling thread and on up to threads - 1 idle workers, and returns when all have
 * returned. Any number may turn up, so each takes tasks from the context until none is left. */
void workers_run(size_t threads, void (*work)(void *context), void *context);

/* For threads that work together: returns when the word changes, or soon. */
void workers_await(atomic_uint *word, unsigned value);

/* A grain for copying so many bytes. A few MiB are dealt evenly to all threads that they are worth. */
size_t workers_copy_grain(size_t bytes);

/* Calls body(context, begin, end) over [0, count) in parts of `grain`, on as many threads as can help. */
void workers_for(size_t count, size_t grain, void (*body)(void *context, size_t begin, size_t end),
                 void *context);

/* The same, on at most `threads`. */
void workers_for_some(size_t threads, size_t count, size_t grain,
                      void (*body)(void *context, size_t begin, size_t end), void *context);

/* The same, on those for which is_able() holds. It must for the caller. */
void workers_for_able(bool (*is_able)(void), size_t threads, size_t count, size_t grain,
                      void (*body)(void *context, size_t begin, size_t end), void *context);

#endif
