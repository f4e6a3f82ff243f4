#include "core/cpu/scratch.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/thread.h"
#include "base/workers.h"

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

static bool has_scratch(void) {
    return thread_scratch() != NULL;
}

XStatus scratch_for(size_t threads, size_t count, size_t grain,
                    void (*body)(void *context, size_t begin, size_t end), void *context) {
    if (!has_scratch())
        return fail_scratch();
    workers_for_able(has_scratch, threads, count, grain, body, context);
    return XM_OK;
}
