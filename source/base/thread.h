/* Starting threads, putting them to sleep, and seeing them end. */
#ifndef XMEM_BASE_THREAD_H
#define XMEM_BASE_THREAD_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

/* Starts a detached thread that takes none of the program's signals, and may run on any of the process's
 * cores, whichever its creator is bound to. Returns 0 or an errno value. */
int thread_start(const char *name, void *(*run)(void *argument), void *argument);

/* Sleeps if the word has the value: until woken, for at most `longest` unless that is NULL, or for no reason.
 * Waking only names the address, so the word may have been freed. Many are woken in one call, with no mutex
 * to queue on. */
void sleep_while(atomic_uint *word, unsigned value, const struct timespec *longest);
void wake_sleepers(atomic_uint *word, unsigned threads);

/* A function that threads can have called when they end. Define it as {function, PTHREAD_ONCE_INIT}. */
typedef struct {
    void (*run)(void *unused);
    pthread_once_t once;
    bool has_key;
    pthread_key_t key;
} ExitHook;

/* For the calling thread, once however often it asks. False if the system has no room to note it. */
bool at_thread_exit(ExitHook *exit_hook);

/* How long a thread sleeps before it looks again for what no one will wake it for. */
static const struct timespec NAP = {.tv_nsec = 200000};

static inline void nap(void) {
    nanosleep(&NAP, NULL);
}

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
