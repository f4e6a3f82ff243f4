/* Threads that belong to the library. */
#ifndef XMEM_BASE_THREAD_H
#define XMEM_BASE_THREAD_H

/* Starts a detached thread that takes none of the program's signals. Returns 0 or an errno value. */
int thread_start(const char *name, void *(*run)(void *argument), void *argument);

#endif
