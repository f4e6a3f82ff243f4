#include "device/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/printable.h"
#include "base/size.h"
#include "device/disk_private.h"

/* An arena takes twice as many addresses, which is the longest file of ext4. */
static const size_t MOST_CAPACITY = (size_t)1 << 43;

static Disk *_Atomic disks[MOST_DISKS];

/* ---- addresses ---- */

char *disk_address(const Disk *disk, size_t position) {
    uintptr_t base = (uintptr_t)(MOST_DISKS + disk->device.ordinal) << POSITION_BITS;
    return (char *)(base + position); // NOLINT(performance-no-int-to-ptr)
}

Disk *disk_at(const void *address) {
    return (uintptr_t)address >> DISK_BIT == 1 ? disks[((uintptr_t)address >> POSITION_BITS) - MOST_DISKS]
                                               : NULL;
}

/* ---- reading and writing ---- */

XStatus fail_disk(const Disk *disk, const char *action, int error) {
    bool is_full = error == ENOSPC || error == EDQUOT || error == EFBIG;
    return fail(is_full ? XM_ERR_NO_MEMORY : XM_ERR_FILE, "%s %s: %s", disk->name, action, strerror(error));
}

/* A file that has been cut is never lengthened again, since its gap would read as zeros. */
static XStatus check_unchanged(const Disk *disk) {
    size_t length = disk->length;
    struct stat now;
    if (disk->has_lost_a_write)
        return fail(XM_ERR_FILE, "%s could not be written from the page cache, and has lost data",
                    disk->name);
    if (fstat(disk->descriptor, &now) != 0)
        return fail_disk(disk, "cannot be examined", errno);
    if ((size_t)now.st_size < length)
        return fail(XM_ERR_FILE, "%s has been cut short, from %zu bytes to %zu", disk->name, length,
                    (size_t)now.st_size);
    if (!disk->creator && ((size_t)now.st_size > length || now.st_mtim.tv_sec != disk->written.tv_sec ||
                           now.st_mtim.tv_nsec != disk->written.tv_nsec))
        return fail(XM_ERR_FILE, "%s has been written since it was opened", disk->name);
    return XM_OK;
}

/* Writing past the process's limit would raise a signal that ends it. */
static bool may_reach(size_t end) {
    struct rlimit limit;
    errno = EFBIG;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || end <= limit.rlim_cur;
}

/* A file system may take the flag of direct I/O, and then refuse the requests. */
static ssize_t request(Disk *disk, bool writes, char *memory, size_t bytes, size_t position) {
    for (;;) {
        bool was_direct = disk->is_direct;
        ssize_t done = writes ? pwrite(disk->descriptor, memory, bytes, (off_t)position)
                              : pread(disk->descriptor, memory, bytes, (off_t)position);
        if (done < 0 && errno == EINVAL && was_direct && fcntl(disk->descriptor, F_SETFL, 0) == 0)
            disk->is_direct = false;
        else if (done >= 0 || errno != EINTR)
            return done;
    }
}

/* Writes what the page cache holds of these bytes, and has it forget them. */
static XStatus drop_cached(const Disk *disk, size_t position, size_t bytes) {
    const unsigned wholly = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    if (disk->creator && sync_file_range(disk->descriptor, (off_t)position, (off_t)bytes, wholly) != 0 &&
        errno != ENOSYS)
        return fail_disk(disk, "cannot be written", errno);
    (void)posix_fadvise(disk->descriptor, (off_t)position, (off_t)bytes, POSIX_FADV_DONTNEED);
    return XM_OK;
}

static XStatus exchange(Disk *disk, bool writes, char *memory, size_t bytes, size_t position) {
    const size_t whole = round_up(bytes, SECTOR);
    for (size_t done = 0; done < bytes;) {
        size_t start = disk->is_direct ? round_down(done, SECTOR) : done;
        ssize_t more = request(disk, writes, memory + start, whole - start, position + start);
        if (more < 0)
            return fail_disk(disk, writes ? "cannot be written" : "cannot be read", errno);
        if (start + (size_t)more <= done)
            return fail(XM_ERR_FILE, "%s is cut short: a %s stops at byte %zu", disk->name,
                        writes ? "write" : "read", position + done);
        done = start + (size_t)more;
    }
    return disk->is_direct ? XM_OK : drop_cached(disk, position, whole);
}

XStatus disk_read(const char *from, char *into, size_t bytes) {
    TRY(exchange(disk_at(from), false, into, bytes, position_of(from)));
    return check_unchanged(disk_at(from));
}

/* A failure may be that of any page that has been written through the view. */
void disk_drop_viewed(Disk *disk, size_t position, size_t bytes) {
    size_t begin = round_down(position, SECTOR);
    size_t end = round_up(position + bytes, SECTOR);
    (void)madvise(disk->view + begin, end - begin, MADV_DONTNEED);
    if (drop_cached(disk, begin, end - begin) != XM_OK)
        disk->has_lost_a_write = true;
}

/* The kernel caches runs of pages as one. A write through the view marks all of its run as changed, and the
 * old bytes of a neighbour there would then undo a direct write. */
static XStatus write_beside_loans(Disk *disk, const char *from, size_t bytes, size_t position) {
    for (size_t done = 0; done < bytes;) {
        ssize_t more = pwrite(disk->cached, from + done, bytes - done, (off_t)(position + done));
        if (more == 0 || (more < 0 && errno != EINTR))
            return fail_disk(disk, "cannot be written", more == 0 ? EIO : errno);
        done += more > 0 ? (size_t)more : 0;
    }
    disk_drop_viewed(disk, position, bytes);
    return check_unchanged(disk);
}

XStatus disk_write(char *to, const char *from, size_t bytes) {
    Disk *disk = disk_at(to);
    TRY(check_unchanged(disk));
    if (!may_reach(position_of(to) + bytes))
        return fail_disk(disk, "cannot be written", errno);
    disk->writes++;
    bool is_lent = disk->loans > 0;
    XStatus status = is_lent ? XM_OK : exchange(disk, true, (char *)from, bytes, position_of(to));
    disk->writes--;
    return is_lent ? write_beside_loans(disk, from, round_up(bytes, SECTOR), position_of(to)) : status;
}

/* ---- space ---- */

static void *reserve(const Device *device, size_t bytes) {
    Disk *disk = (Disk *)device;
    disk_retain(disk);
    disk->extent = bytes;
    return disk_address(disk, 0);
}

static void unreserve(const Device *device, void *range, size_t bytes) {
    (void)range, (void)bytes;
    disk_release((Disk *)device);
}

/* A forked child leaves its parent's data alone. */
static void give_space(const Device *device, void *pages, size_t bytes, size_t piece) {
    const Disk *disk = (const Disk *)device;
    (void)piece;
    if (disk->creator == getpid())
        (void)fallocate(disk->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                        (off_t)position_of(pages), (off_t)bytes);
}

/* For a file system that cannot promise space. */
static XStatus write_zeros(char *pages, size_t bytes) {
    static _Alignas(SECTOR) char zeros[MIB];
    for (size_t done = 0; done < bytes; done += sizeof zeros)
        TRY(disk_write(pages + done, zeros, min_size(bytes - done, sizeof zeros)));
    return XM_OK;
}

static XStatus take_space(const Device *device, void *pages, size_t bytes, size_t piece) {
    Disk *disk = (Disk *)device;
    size_t end = position_of(pages) + bytes;
    TRY(check_unchanged(disk));
    int error = may_reach(end) ? EINTR : errno;
    while (error == EINTR)
        error = fallocate(disk->descriptor, 0, (off_t)position_of(pages), (off_t)bytes) == 0 ? 0 : errno;
    XStatus status = error == 0            ? XM_OK
                     : error == EOPNOTSUPP ? write_zeros(pages, bytes)
                                           : fail_disk(disk, "cannot grow", error);
    if (status == XM_OK)
        disk->length = max_size(disk->length, end);
    else
        give_space(device, pages, bytes, piece);
    return status;
}

const Device *disk_device(const Disk *disk) {
    return &disk->device;
}

/* ---- life ---- */

static Disk *new_disk(const char *kind, const char *path) {
    static const Backend backend = {
        .reserve = reserve, .unreserve = unreserve, .map = take_space, .unmap = give_space};
    Disk *disk = malloc(sizeof *disk);
    char *shown = disk ? printable_copy(path) : NULL;
    if (shown) {
        *disk = (Disk){{&backend, XM_CPU, .page = SECTOR}, .descriptor = -1, .refs = 1, .cached = -1};
        (void)snprintf(disk->name, sizeof disk->name, "the %s %s", kind, shown);
        free(shown);
        return disk;
    }
    free(disk);
    (void)fail_records();
    return NULL;
}

static XStatus enter(Disk *disk) {
    disk->is_direct = fcntl(disk->descriptor, F_SETFL, O_DIRECT) == 0;
    (void)posix_fadvise(disk->descriptor, 0, 0, POSIX_FADV_RANDOM);
    for (; disk->device.ordinal < MOST_DISKS; disk->device.ordinal++)
        if (atomic_compare_exchange_strong(&disks[disk->device.ordinal], &(Disk *){NULL}, disk))
            return XM_OK;
    return fail(XM_ERR_NO_MEMORY, "%d files serve as memory already", MOST_DISKS);
}

static void destroy(Disk *disk) {
    if (disk->view)
        munmap(disk->view, disk->extent);
    if (disk->descriptor >= 0)
        close(disk->descriptor);
    if (disk->cached >= 0)
        close(disk->cached);
    free(disk);
}

static Disk *entered_if_ok(Disk *disk, XStatus status) {
    if (status == XM_OK && enter(disk) == XM_OK)
        return disk;
    destroy(disk);
    return NULL;
}

/* Where a file cannot be made without a name, it loses that at once. */
static int create_unnamed(const char *folder) {
    int descriptor = open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    char *path = NULL;
    if (descriptor >= 0 || errno != EOPNOTSUPP || asprintf(&path, "%s/.xmem-XXXXXX", folder) < 0)
        return descriptor;
    if ((descriptor = mkostemp(path, O_CLOEXEC)) >= 0)
        (void)unlink(path);
    (free)(path);
    return descriptor;
}

static XStatus create(Disk *disk, const char *folder) {
    struct statfs system;
    if (statfs(folder, &system) != 0)
        return fail_disk(disk, "cannot be made", errno);
    if (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC || system.f_type == HUGETLBFS_MAGIC)
        return fail(XM_ERR_ARGUMENT, "%s would lie in RAM, since that is %s: give a folder on a disk",
                    disk->name,
                    system.f_type == TMPFS_MAGIC   ? "a tmpfs"
                    : system.f_type == RAMFS_MAGIC ? "a ramfs"
                                                   : "a hugetlbfs");
    if ((disk->descriptor = create_unnamed(folder)) < 0)
        return fail_disk(disk, "cannot be made", errno);
    size_t capacity = round_down(system.f_blocks * (size_t)system.f_bsize, 2 * MIB);
    disk->device.capacity = capacity > 0 ? min_size(capacity, MOST_CAPACITY) : MOST_CAPACITY;
    disk->creator = getpid();
    return XM_OK;
}

Disk *disk_create(const char *folder) {
    Disk *disk = new_disk("spill file in", folder);
    return disk ? entered_if_ok(disk, create(disk, folder)) : NULL;
}

Disk *disk_open(int descriptor, const struct stat *description, const char *path) {
    Disk *disk = new_disk("file", path);
    if (!disk)
        return NULL;
    disk->descriptor = descriptor_reopen(descriptor, O_RDONLY);
    disk->written = description->st_mtim;
    disk->length = disk->extent = (size_t)description->st_size;
    return entered_if_ok(disk,
                         disk->descriptor < 0 ? fail_disk(disk, "cannot be opened again", errno) : XM_OK);
}

void disk_retain(Disk *disk) {
    disk->refs++;
}

void disk_release(Disk *disk) {
    if (--disk->refs > 0)
        return;
    disks[disk->device.ordinal] = NULL;
    destroy(disk);
}
