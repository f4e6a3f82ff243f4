#include "base/thread.h"

#include <signal.h>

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
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return error;
}
