/* The library's locks. A thread that holds one takes only those above it here, and unlocks what it has
 * locked. None is held across a call to the user's code. Test builds check the order of those that are
 * latches. */
#ifndef XMEM_BASE_LOCK_ORDER_H
#define XMEM_BASE_LOCK_ORDER_H

#include <pthread.h>

/* clang-format off */
typedef enum {
    /* Lock         One for         It guards */
    LOCK_LEAF,      /* several      one list or sum, such as a shard of handles; nothing is called under it */
    LOCK_BLAS,      /* the process  the calls into OpenBLAS */
    LOCK_WORKERS,   /* the process  the starting of workers */
    LOCK_DEVICES,   /* the process  the list of devices */
    LOCK_STREAMS,   /* a stream     its events; one more guards the table of streams */
    LOCK_DISK,      /* the process  the queues of reads and writes; one more, sectors that are written in part */
    LOCK_STOPWATCH, /* the process  the waits that are being timed */
    LOCK_TRACE,     /* the process  the file of XMEM_TRACE */
    LOCK_ARENA,     /* a pool       its blocks, ranges and counters */
    LOCK_BUFFERS,   /* a pool       its buffers and their storages; a pool that spills has its spill_to's */
    LOCK_REGISTRY,  /* the process  the list of pools */
    LOCK_LABELS,    /* the process  the list of named storages */
    LOCK_RANKS
} LockRank;
/* clang-format on */

/* Each part takes its lock before a fork, in that order, and lets it go after: in the parent, and in the
 * child, where it also forgets the threads that are gone. LOCK_RANKS is for what no lock may be held across.
 */
#define FORK_PRIORITY(rank) (200 + (rank))
#define AT_FORK(rank, before, in_parent, in_child)                                    \
    __attribute__((constructor(FORK_PRIORITY(rank)))) static void watch_forks(void) { \
        pthread_atfork(before, in_parent, in_child);                                  \
    }

#endif
