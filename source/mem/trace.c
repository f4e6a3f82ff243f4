#include "mem/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>

#include "base/fork.h"

static struct {
    pthread_mutex_t lock; /* keeps the ids rising */
    FILE *file;           /* exit flushes it */
    uint64_t next_id;
    long dev_id;
    Cause failure;
} trace = {PTHREAD_MUTEX_INITIALIZER};

/* A child's lines would be mixed into its parent's. */
static void stop_tracing(void) {
    if (trace.file)
        __fpurge(trace.file);
    trace.file = NULL;
}

AT_FORK(FORK_TRACE, NULL, NULL, stop_tracing)

static XStatus open_trace(const char *path, const char *device) {
    char *end = NULL;
    trace.dev_id = device && *device ? strtol(device, &end, 10) : XM_NO_DEVICE;
    if (end && (*end != '\0' || trace.dev_id < XM_CPU))
        return fail(XM_ERR_ARGUMENT, "XMEM_TRACE_DEVICE must be a device id: -1 for the host, or 0 and up");
    trace.file = fopen(path, "we");
    char buffer[64];
    return trace.file ? XM_OK
                      : fail(XM_ERR_FILE, "the file that XMEM_TRACE names cannot be made: %s",
                             strerror_r(errno, buffer, sizeof buffer));
}

static void read_environment(void) {
    const char *path = secure_getenv("XMEM_TRACE");
    if (path && *path && open_trace(path, secure_getenv("XMEM_TRACE_DEVICE")) != XM_OK)
        trace.failure = *noted_cause();
}

XStatus trace_wants(const Device *device, bool *wanted) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_environment);
    *wanted = trace.file && (trace.dev_id == XM_NO_DEVICE || trace.dev_id == device->id);
    return trace.failure.status == XM_OK ? XM_OK : adopt_cause(&trace.failure);
}

uint64_t trace_allocation(size_t bytes) {
    if (!trace.file)
        return 0;
    pthread_mutex_lock(&trace.lock);
    uint64_t id = trace.next_id++;
    (void)fprintf(trace.file, "a %" PRIu64 " %zu\n", id, bytes);
    pthread_mutex_unlock(&trace.lock);
    return id;
}

void trace_free(uint64_t id) {
    if (trace.file)
        (void)fprintf(trace.file, "f %" PRIu64 "\n", id);
}
