#include "core/cpu/scratch.h"

#include <sys/mman.h>

#include "base/thread.h"

static _Thread_local void *scratch;

static void unmap_scratch(void *unused) {
    (void)unused;
    if (scratch)
        munmap(scratch, THREAD_SCRATCH_BYTES);
    scratch = NULL;
}

void *thread_scratch(void) {
    static ExitHook exit_hook = {unmap_scratch, PTHREAD_ONCE_INIT};
    if (!scratch && at_thread_exit(&exit_hook)) {
        void *mapped =
            mmap(NULL, THREAD_SCRATCH_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        scratch = mapped == MAP_FAILED ? NULL : mapped;
    }
    return scratch;
}
