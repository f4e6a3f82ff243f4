/* Data that stays in its checkpoint, which so serves as part of a disk. */
#include <unistd.h>

#include "base/clock.h"
#include "io/members.h"
#include "io/packing.h"
#include "tensor/tensor.h"

/* A write leaves a file's time as it is within one tick of the kernel's clock, or of the file system's if
 * that counts seconds, perhaps in twos. */
static void outwait_tick(struct timespec written) {
    const int64_t second = (int64_t)NANOSECONDS_A_SECOND;
    int64_t tick = second / 50 + (written.tv_nsec == 0 ? 2 * second : 0);
    for (struct timespec now; clock_gettime(CLOCK_REALTIME, &now) == 0;) {
        double age =
            difftime(now.tv_sec, written.tv_sec) * (double)second + (double)(now.tv_nsec - written.tv_nsec);
        if (age >= (double)tick || age <= -(double)tick)
            return;
        int64_t left = tick - (int64_t)age;
        nanosleep(&(struct timespec){left / second, left % second}, NULL);
    }
}

/* From here on, any write changes the file's time. One through a mapping does that only to a clean page. */
static XStatus open_as_disk(Shard *shard, const Input *input, const char *path) {
    outwait_tick(input->as_opened.st_mtim);
    (void)fdatasync(input->descriptor);
    Disk *disk = disk_open(input->descriptor, &input->as_opened, path);
    if (!disk)
        return noted_cause()->status;
    if (!atomic_compare_exchange_strong(&shard->disk, &(Disk *){NULL}, disk))
        disk_release(disk);
    return XM_OK;
}

/* All loads from a shard share one descriptor. */
static XStatus find_disk(const XFile *file, size_t number, Disk **disk) {
    Shard *shard = &file->shards[number];
    Input input;
    XStatus status = shard_enter(file, number, &input);
    if (status == XM_OK && !shard->disk)
        status = open_as_disk(shard, &input, shard_path(file, number));
    *disk = shard->disk;
    return shard_leave(file, number, &input, status);
}

static bool lies_as_it_is(const Reading *reading, const Member *member, size_t *position) {
    const Item *item = member->item;
    *position = item->body.position;
    if (item->body.entries != STORAGE_DENSE || member->whole->storage->bytes == 0 ||
        packed_bits(item->dtype) > 0 || reading->file->swapped_bytes > 0)
        return false;
    if (!member->overlay)
        return true;
    const Item *whole = overlay_whole(member->overlay);
    *position = whole ? whole->body.position : 0;
    return whole != NULL;
}

XStatus member_leave_in_file(const Reading *reading, const Member *member, XMem *disk, bool *is_left) {
    size_t position = 0;
    if (!(*is_left = lies_as_it_is(reading, member, &position)))
        return XM_OK;
    Disk *file = NULL;
    TRY(find_disk(reading->file, member->item->body.shard, &file));
    Storage *storage = member->whole->storage;
    Buffer *buffer = buffer_in_file(disk, file, position, storage->bytes);
    if (!buffer)
        return XM_ERR_NO_MEMORY;
    buffers_lock(disk);
    storage_move(storage, (Place){buffer});
    buffers_unlock(disk);
    return XM_OK;
}
