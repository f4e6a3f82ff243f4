#include "mem/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>

#include "base/link.h"
#include "base/lock_order.h"

enum { BUFFER_BYTES = 4096, LONGEST_LINE = 64 };

static struct {
    pthread_mutex_t lock; /* keeps the ids rising */
    char path[PATH_MAX];  /* "" if nothing is traced */
    FILE *file;           /* exit flushes it */
    bool is_due;          /* a forked child makes its own file at its first request */
    uint64_t first_id, next_id;
    long dev_id;
    struct timespec loaded;
    Cause failure;
} trace = {PTHREAD_MUTEX_INITIALIZER};

/* ---- the file ---- */

__attribute__((constructor)) static void note_time(void) {
    clock_gettime(CLOCK_REALTIME, &trace.loaded);
}

static bool is_after(struct timespec a, struct timespec b) {
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

/* Empties the file, unless it is the trace of a program that runs, or has run, beside this one. */
static bool claim(int descriptor) {
    struct stat old;
    if (fstat(descriptor, &old) != 0 || !S_ISREG(old.st_mode))
        return true;
    if ((flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || fstat(descriptor, &old) != 0 ||
        (old.st_size > 0 && is_after(old.st_mtim, trace.loaded))) {
        errno = EWOULDBLOCK;
        return false;
    }
    return ftruncate(descriptor, 0) == 0;
}

/* Programs that this one starts inherit the descriptor, so that the lock lasts even if they outlive it. */
static FILE *open_file(const char *path) {
    struct stat target;
    bool is_link = readlink(path, &(char){0}, 1) > 0 && !link_names_open_file(path);
    if (is_link && (stat(path, &target) != 0 || S_ISREG(target.st_mode)) && unlink(path) != 0)
        return NULL;
    int descriptor = open(path, O_WRONLY | O_CREAT | O_NOCTTY, DEFFILEMODE); // NOLINT(android-cloexec-open)
    FILE *file = descriptor >= 0 && claim(descriptor) ? fdopen(descriptor, "w") : NULL;
    if (!file && descriptor >= 0)
        close(descriptor);
    return file;
}

static FILE *open_own_file(void) {
    char path[sizeof trace.path + 16];
    (void)snprintf(path, sizeof path, "%s.%d", trace.path, getpid());
    return link_names_open_file(trace.path) ? NULL : open_file(path);
}

static XStatus open_trace(const char *path, const char *device) {
    char *end = NULL;
    trace.dev_id = device && *device ? strtol(device, &end, 10) : XM_NO_DEVICE;
    if (end && (*end != '\0' || trace.dev_id < XM_CPU))
        return fail(XM_ERR_ARGUMENT, "XMEM_TRACE_DEVICE must be a device id: -1 for the host, or 0 and up");
    (void)snprintf(trace.path, sizeof trace.path, "%s", path);
    trace.file = open_file(path);
    if (!trace.file && errno == EWOULDBLOCK)
        trace.file = open_own_file();
    char buffer[64];
    if (!trace.file)
        return fail(XM_ERR_FILE, "the file that XMEM_TRACE names cannot be made: %s",
                    strerror_r(errno, buffer, sizeof buffer));
    static char lines[BUFFER_BYTES];
    (void)setvbuf(trace.file, lines, _IOFBF, sizeof lines);
    return XM_OK;
}

static void read_environment(void) {
    const char *path = secure_getenv("XMEM_TRACE");
    if (path && *path && open_trace(path, secure_getenv("XMEM_TRACE_DEVICE")) != XM_OK)
        trace.failure = *noted_cause();
}

/* ---- forks ---- */

static void lock_trace(void) {
    pthread_mutex_lock(&trace.lock);
}

static void unlock_trace(void) {
    pthread_mutex_unlock(&trace.lock);
}

/* The lines so far, and the blocks that they name, are the parent's. */
static void leave_parents_trace(void) {
    struct stat status;
    if (trace.file) {
        __fpurge(trace.file);
        trace.is_due = fstat(fileno(trace.file), &status) == 0 && S_ISREG(status.st_mode);
    }
    trace.file = NULL;
    trace.first_id = trace.next_id;
    unlock_trace();
}

AT_FORK(LOCK_TRACE, lock_trace, unlock_trace, leave_parents_trace)

/* A child often ends by _exit, which flushes nothing, so each of its lines is written at once. */
static void begin_childs_trace(void) {
    trace.is_due = false;
    trace.file = open_own_file();
    if (trace.file)
        (void)setvbuf(trace.file, NULL, _IOLBF, 0);
}

/* ---- the lines ---- */

XStatus trace_wants(const Device *device, bool *wanted) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_environment);
    *wanted = trace.path[0] && (trace.dev_id == XM_NO_DEVICE || trace.dev_id == device->id);
    return trace.failure.status == XM_OK ? XM_OK : adopt_cause(&trace.failure);
}

/* Only whole lines reach the file, so that a program that is killed leaves a trace that can be replayed. */
static void end_line(void) {
    if (__fpending(trace.file) > BUFFER_BYTES - LONGEST_LINE)
        (void)fflush(trace.file);
}

uint64_t trace_allocation(size_t bytes) {
    lock_trace();
    if (trace.is_due)
        begin_childs_trace();
    uint64_t id = trace.next_id++;
    if (trace.file) {
        (void)fprintf(trace.file, "a %" PRIu64 " %zu\n", id, bytes);
        end_line();
    }
    unlock_trace();
    return id;
}

void trace_free(uint64_t id) {
    lock_trace();
    if (trace.file && id >= trace.first_id) {
        (void)fprintf(trace.file, "f %" PRIu64 "\n", id);
        end_line();
    }
    unlock_trace();
}
