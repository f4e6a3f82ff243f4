#include "io/output.h"

#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/link.h"
#include "io/message.h"
#include "xmem/file.h"

struct Output {
    int folder;
    char name[NAME_MAX + 1];
    int descriptor;
    char temporary[48]; /* the new file's name, or "" while it has none */
    size_t written;
    char *buffer;
    size_t buffered;
};

/* ---- the target ---- */

static XStatus find_target(Output *output, const char *given) {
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
    memcpy(output->name, name, strlen(name) + 1);
    if (slash)
        slash[1] = '\0';
    output->folder = open(slash ? path : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return output->folder >= 0 ? XM_OK : fail_system("created");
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

static XStatus begin(Output *output, const char *path) {
    TRY(output->buffer ? find_target(output, path) : fail_records());
    return create_successor(output);
}

XStatus replace_file(const char *path, XStatus (*write)(Output *output, const void *context),
                     const void *context) {
    if (!path)
        return fail(XM_ERR_ARGUMENT, "the path is NULL");
    Output output = {.folder = -1, .descriptor = -1, .buffer = malloc(MOST_CLAIMED)};
    XStatus status = begin(&output, path);
    if (status == XM_OK)
        status = write(&output, context);
    if (status == XM_OK)
        status = take_place(&output);
    if (output.temporary[0])
        unlinkat(output.folder, output.temporary, 0);
    if (output.descriptor >= 0)
        close(output.descriptor);
    if (output.folder >= 0)
        close(output.folder);
    free(output.buffer);
    return in_file(path, status);
}

typedef struct {
    const void *data;
    size_t bytes;
} Contents;

static XStatus write_contents(Output *output, const void *context) {
    const Contents *contents = context;
    return contents->bytes > 0 ? output_write(output, contents->data, contents->bytes) : XM_OK;
}

XStatus xm_save_bytes(const char *path, const void *data, size_t bytes) {
    if (!data && bytes > 0)
        return REPORT(fail(XM_ERR_ARGUMENT, "the address of the %zu bytes is NULL", bytes));
    return REPORT(replace_file(path, write_contents, &(Contents){data, bytes}));
}
