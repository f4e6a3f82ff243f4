/* The system's calls on a pool's file, as the linker's --wrap hands them to us. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#include "test/harness.h"

ssize_t __real_pread(int descriptor, void *into, size_t bytes, off_t position);
ssize_t __real_pwrite(int descriptor, const void *from, size_t bytes, off_t position);
int __real_fallocate(int descriptor, int mode, off_t position, off_t bytes);
ssize_t __wrap_pread(int descriptor, void *into, size_t bytes, off_t position);
ssize_t __wrap_pwrite(int descriptor, const void *from, size_t bytes, off_t position);
int __wrap_fallocate(int descriptor, int mode, off_t position, off_t bytes);

static _Atomic DiskFault fault;
static atomic_size_t calls, first_doomed, last_doomed;

void disk_fail(DiskFault kind, size_t first, size_t last) {
    fault = DISK_SOUND;
    calls = 0;
    first_doomed = first;
    last_doomed = last;
    fault = kind;
}

bool disk_stop_failing(void) {
    return atomic_exchange(&fault, DISK_SOUND) != DISK_SOUND && calls >= first_doomed;
}

static bool fails_as(DiskFault kind, int error) {
    size_t number = fault == kind ? ++calls : 0;
    bool fails = number > 0 && number >= first_doomed && number <= last_doomed;
    errno = fails ? error : errno;
    return fails;
}

static bool refuses_direct(int descriptor) {
    return fault == DISK_REFUSES_DIRECT && fcntl(descriptor, F_GETFL) & O_DIRECT &&
           fails_as(DISK_REFUSES_DIRECT, EINVAL);
}

ssize_t __wrap_pread(int descriptor, void *into, size_t bytes, off_t position) {
    if (fails_as(DISK_READ_ERROR, EIO) || refuses_direct(descriptor))
        return -1;
    if (fails_as(DISK_SHORT_READ, 0))
        return __real_pread(descriptor, into, round_down(bytes / 2, 4 * KIB), position);
    return __real_pread(descriptor, into, bytes, position);
}

ssize_t __wrap_pwrite(int descriptor, const void *from, size_t bytes, off_t position) {
    if (fails_as(DISK_WRITE_ERROR, EIO) || fails_as(DISK_FULL_ON_WRITE, ENOSPC) || refuses_direct(descriptor))
        return -1;
    return __real_pwrite(descriptor, from, bytes, position);
}

int __wrap_fallocate(int descriptor, int mode, off_t position, off_t bytes) {
    if ((mode == 0 && fails_as(DISK_FULL, ENOSPC)) || fails_as(DISK_CANNOT_PROMISE, EOPNOTSUPP))
        return -1;
    return __real_fallocate(descriptor, mode, position, bytes);
}
