#include "base/thread.h"

#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cores.h"

int thread_start(const char *name, void *(*run)(void *argument), void *argument) {
    sigset_t all;
    sigset_t callers;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); /* a crash must still reach the program's handler */
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (error == 0) {
        cpu_set_t cores;
        if (cores_find(&cores))
            pthread_setaffinity_np(thread, sizeof cores, &cores);
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return error;
}

void sleep_while(atomic_uint *word, unsigned value, const struct timespec *longest) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, longest, NULL, 0);
}

void wake_sleepers(atomic_uint *word, unsigned threads) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, threads, NULL, NULL, 0);
}

/* pthread_once passes no argument, but runs its function on the calling thread. */
static _Thread_local ExitHook *in_need_of_key;

static void make_key(void) {
    in_need_of_key->has_key = pthread_key_create(&in_need_of_key->key, in_need_of_key->run) == 0;
}

bool at_thread_exit(ExitHook *exit_hook) {
    in_need_of_key = exit_hook;
    pthread_once(&exit_hook->once, make_key);
    return exit_hook->has_key && pthread_setspecific(exit_hook->key, exit_hook) == 0;
}
