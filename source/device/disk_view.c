#include "device/disk_view.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/assert.h"
#include "base/descriptor.h"
#include "base/resident.h"
#include "base/size.h"
#include "base/thread.h"
#include "device/disk_private.h"

XStatus disk_open_view(Disk *disk) {
    if (disk->view)
        return XM_OK;
    char *view = mmap(NULL, disk->extent, disk->creator ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED,
                      disk->descriptor, 0);
    if (view == MAP_FAILED)
        return fail_disk(disk, "cannot be mapped", errno);
    if (!atomic_compare_exchange_strong(&disk->view, &(char *){NULL}, view))
        munmap(view, disk->extent);
    return XM_OK;
}

char *disk_view_of(char *address) {
    const Disk *disk = disk_at(address);
    return disk ? disk->view + position_of(address) : address;
}

/* Nothing tells when a borrower is done with a page, and it may be reading all of the file. */
static void *sweep(void *argument) {
    const struct timespec pause = {.tv_nsec = 5000000};
    Disk *disk = argument;
    size_t least = SIZE_MAX;
    do {
        for (; disk->loans > 0; nanosleep(&pause, NULL)) {
            size_t mapped = resident_read().mapped_bytes;
            least = min_size(least, mapped);
            if (mapped - least > 16 * MIB) {
                disk_drop_viewed(disk, 0, disk->length);
                least = resident_read().mapped_bytes;
            }
        }
        disk->is_swept = false;
    } while (disk->loans > 0 && !atomic_exchange(&disk->is_swept, true));
    disk_release(disk);
    return NULL;
}

XStatus disk_begin_loan(const char *address) {
    Disk *disk = disk_at(address);
    if (!disk)
        return XM_OK;
    ASSERT(disk->creator && disk->view);
    int cached = disk->cached < 0 ? descriptor_reopen(disk->descriptor, O_RDWR) : disk->cached;
    if (cached < 0)
        return fail_disk(disk, "cannot be opened again", errno);
    if (!atomic_compare_exchange_strong(&disk->cached, &(int){-1}, cached) && cached != disk->cached)
        close(cached);
    for (disk->loans++; disk->writes > 0;)
        nap();
    if (!atomic_exchange(&disk->is_swept, true)) {
        disk_retain(disk);
        if (thread_start("xmem sweep", sweep, disk) != 0) { /* the system still reclaims the pages */
            disk->is_swept = false;
            disk->refs--;
        }
    }
    return XM_OK;
}

void disk_end_loan(const char *address, size_t bytes) {
    Disk *disk = disk_at(address);
    if (!disk)
        return;
    disk_drop_viewed(disk, position_of(address), bytes);
    disk->loans--;
}
