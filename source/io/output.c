#include "io/output.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/link.h"
#include "io/message.h"

struct Output {
    int folder;
    const char *name;
    Meter *meter;
    int descriptor;
    char temporary[48];      /* the new file's name, or "" while it has none */
    size_t written, settled; /* the second have left the page cache */
    char *buffer;
    size_t buffered;
};

/* ---- the target ---- */

static XStatus find_target(Target *target, const char *given) {
    char path[PATH_MAX];
    if (!(link_names_open_file(given) && realpath(given, path)) &&
        snprintf(path, sizeof path, "%s", given) >= PATH_MAX)
        return fail(XM_ERR_FILE, "the path is too long");
    if (link_names_open_file(path))
        return fail(XM_ERR_FILE, "it is not a regular file with a name");
    char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    if (!*name || strlen(name) > NAME_MAX)
        return fail(XM_ERR_FILE, "the name of the file is %s", *name ? "too long" : "missing");
    memcpy(target->name, name, strlen(name) + 1);
    if (slash)
        slash[1] = '\0';
    struct stat folder;
    target->folder = open(slash ? path : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (target->folder < 0 || fstat(target->folder, &folder) != 0)
        return fail_system("created");
    target->device = folder.st_dev;
    target->inode = folder.st_ino;
    return XM_OK;
}

XStatus target_open(Target *target, const char *path) {
    target->folder = -1;
    target->path = strdup(path);
    XStatus status = target->path ? find_target(target, path) : fail_records();
    if (status != XM_OK)
        target_close(target);
    return in_file(path, status);
}

void target_close(Target *target) {
    if (target->path && target->folder >= 0)
        close(target->folder);
    free(target->path);
    target->path = NULL;
}

bool same_target(const Target *a, const Target *b) {
    return a->device == b->device && a->inode == b->inode && strcasecmp(a->name, b->name) == 0;
}

/* ---- the new file ---- */

/* Tries names until `make` finds one free. Returns what that does. */
static int name_temporary(Output *output, int (*make)(const Output *output, mode_t mode), mode_t mode) {
    static atomic_uint serial;
    int result = -1;
    do {
        (void)snprintf(output->temporary, sizeof output->temporary, ".xmem-%d-%u.tmp", getpid(), serial++);
        result = make(output, mode);
    } while (result < 0 && errno == EEXIST);
    if (result < 0)
        output->temporary[0] = '\0';
    return result;
}

static int create_named(const Output *output, mode_t mode) {
    return openat(output->folder, output->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
}

static int link_unnamed(const Output *output, mode_t unused) {
    (void)unused;
    char path[48];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", output->descriptor);
    return linkat(AT_FDCWD, path, output->folder, output->temporary, AT_SYMLINK_FOLLOW);
}

/* A file without a name vanishes with its process. Not every file system has those, and naming one needs
 * /proc. */
static XStatus create(Output *output, mode_t mode) {
    if (access("/proc/self/fd", X_OK) == 0)
        output->descriptor = openat(output->folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
    if (output->descriptor < 0)
        output->descriptor = name_temporary(output, create_named, mode);
    return output->descriptor >= 0 ? XM_OK : fail_system("created");
}

/* The successor of a link is as private as its target was. But it is the caller's own and writable, since
 * what protects the target is no concern of a file that leaves it alone. */
static XStatus create_successor(Output *output) {
    struct stat old;
    if (fstatat(output->folder, output->name, &old, 0) != 0)
        return errno == ENOENT ? create(output, DEFFILEMODE) : fail_system("examined");
    TRY(check_regular(old.st_mode));
    if (readlinkat(output->folder, output->name, &(char){0}, 1) > 0) {
        old.st_uid = geteuid();
        old.st_mode |= S_IRUSR | S_IWUSR;
    } else if (faccessat(output->folder, output->name, W_OK, AT_EACCESS) != 0) {
        return fail_system("written");
    }
    TRY(create(output, old.st_mode & S_IRWXU));
    /* Only root may give a file away, and some file systems have neither owners nor modes. */
    bool keeps_group = fchown(output->descriptor, old.st_uid, old.st_gid) == 0 ||
                       fchown(output->descriptor, (uid_t)-1, old.st_gid) == 0;
    (void)fchmod(output->descriptor, old.st_mode & (keeps_group ? ACCESSPERMS : S_IRWXU | S_IRWXO));
    return XM_OK;
}

/* ---- writing ---- */

/* Writing past the process's limit would raise a signal that ends it. */
static ssize_t write_some(const Output *output, const char *data, size_t bytes) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && output->written >= limit.rlim_cur) {
        errno = EFBIG;
        return -1;
    }
    return write(output->descriptor, data, min_size(bytes, MOST_CLAIMED));
}

/* A failure of the disk is told only once, so the final sync would not hear of one that this meets. */
static bool reaches_disk(int descriptor, size_t start, size_t bytes) {
    const unsigned wait = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    if (sync_file_range(descriptor, (off_t)start, (off_t)bytes, wait) == 0)
        return true;
    bool is_refused = errno == ENOSYS || errno == EINVAL || errno == EOPNOTSUPP || errno == EPERM;
    return (is_refused || errno == EINTR) && fdatasync(descriptor) == 0;
}

/* Waits for all but the latest writes, and drops them from the page cache. */
static XStatus settle(Output *output) {
    const size_t lag = 32 * MIB;
    if (output->written - output->settled < 2 * lag)
        return XM_OK;
    if (!reaches_disk(output->descriptor, output->settled, lag))
        return fail_system("written to the disk");
    (void)posix_fadvise(output->descriptor, (off_t)output->settled, (off_t)lag, POSIX_FADV_DONTNEED);
    output->settled += lag;
    return XM_OK;
}

/* The disk starts on each part while the next is copied, which leaves little for the final sync. */
static XStatus write_all(Output *output, const char *data, size_t bytes) {
    for (const char *end = data + bytes; data < end;) {
        ssize_t done = write_some(output, data, (size_t)(end - data));
        if (done < 0 && errno == EINTR)
            continue;
        if (done < 0)
            return fail(XM_ERR_FILE, "it cannot be written past byte %zu: %s", output->written,
                        strerror(errno));
        (void)sync_file_range(output->descriptor, (off_t)output->written, done, SYNC_FILE_RANGE_WRITE);
        output->written += (size_t)done;
        data += done;
        TRY(settle(output));
        TRY(meter_advance(output->meter, (size_t)done));
    }
    return XM_OK;
}

static XStatus drain(Output *output) {
    size_t bytes = output->buffered;
    output->buffered = 0;
    return write_all(output, output->buffer, bytes);
}

XStatus output_claim(Output *output, size_t bytes, void **room) {
    if (output->buffered + bytes > MOST_CLAIMED)
        TRY(drain(output));
    *room = output->buffer + output->buffered;
    output->buffered += bytes;
    return XM_OK;
}

void output_unclaim(Output *output, size_t bytes) {
    output->buffered -= bytes;
}

XStatus output_write(Output *output, const void *data, size_t bytes) {
    if (bytes >= MOST_CLAIMED / 8) {
        TRY(drain(output));
        return write_all(output, data, bytes);
    }
    void *room = NULL;
    TRY(output_claim(output, bytes, &room));
    memcpy(room, data, bytes);
    return XM_OK;
}

static XStatus take_place(Output *output) {
    TRY(drain(output));
    if (fsync(output->descriptor) != 0)
        return fail_system("written to the disk");
    if ((!output->temporary[0] && name_temporary(output, link_unnamed, 0) != 0) ||
        renameat(output->folder, output->temporary, output->folder, output->name) != 0)
        return fail_system("replaced");
    output->temporary[0] = '\0';
    if (fsync(output->folder) != 0 && errno != EINVAL) /* which says that this folder needs none */
        return fail(XM_ERR_FILE, "it has been replaced, but its folder cannot be synced: %s",
                    strerror(errno));
    return XM_OK;
}

XStatus replace_file(const Target *target, Writer *write, const void *context, Meter *meter) {
    Output output = {target->folder, target->name, meter, .descriptor = -1, .buffer = malloc(MOST_CLAIMED)};
    XStatus status = output.buffer ? create_successor(&output) : fail_records();
    if (status == XM_OK)
        status = write(&output, context);
    if (status == XM_OK)
        status = take_place(&output);
    if (output.temporary[0])
        unlinkat(output.folder, output.temporary, 0);
    if (output.descriptor >= 0)
        close(output.descriptor);
    free(output.buffer);
    return in_file(target->path, status);
}
