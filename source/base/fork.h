/* Surviving fork. Each part with a lock takes it before a fork and lets it go after, in the parent and in the
 * child, where it also forgets the threads that are gone. */
#ifndef XMEM_BASE_FORK_H
#define XMEM_BASE_FORK_H

#include <pthread.h>

/* Locks are taken from the last of these to the first, as the library always takes them. */
#define FORK_BLAS 200
#define FORK_WORKERS 201
#define FORK_DEVICES 202
#define FORK_STREAMS 203
#define FORK_STOPWATCH 204
#define FORK_TRACE 205
#define FORK_POOLS 206
#define FORK_LEDGER 207
#define FORK_ERRANDS 208 /* no lock, but a wait that none may be held across */

#define AT_FORK(rank, before, in_parent, in_child)                     \
    __attribute__((constructor(rank))) static void watch_forks(void) { \
        pthread_atfork(before, in_parent, in_child);                   \
    }

#endif
