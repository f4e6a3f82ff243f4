/* Threads that belong to the library. */
#ifndef XMEM_BASE_THREAD_H
#define XMEM_BASE_THREAD_H

#include <pthread.h>

/* Starts a detached thread that takes none of the program's signals. Returns 0 or an errno value. */
int thread_start(const char *name, void *(*run)(void *argument), void *argument);

/* For the body of a spinning loop. */
static inline void relax(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

/* For a mutex that workers want all at once and hold for nanoseconds: sleeping on it is the last resort. */
static inline void lock_briefly(pthread_mutex_t *mutex) {
    for (int tries = 0; tries < 1000; tries++) {
        if (pthread_mutex_trylock(mutex) == 0)
            return;
        relax();
    }
    pthread_mutex_lock(mutex);
}

#endif
