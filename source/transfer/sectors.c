/* Direct I/O takes whole sectors at aligned addresses, so most data goes through a bounce buffer. */
#include "transfer/sectors.h"

#include <string.h>

#include "base/lock_order.h"
#include "transfer/routes.h"

static uintptr_t place_on_disk(const Transfer *transfer, Piece piece) {
    return (uintptr_t)(transfer->to.on_disk ? piece.to : piece.from);
}

/* Whether the rest of a sector can be passed over, as if it were a part. */
static bool skips_gaps(const Transfer *transfer) {
    return !transfer->to.on_disk || transfer->fills_blocks;
}

void sectors_cut(Sectors *run, Transfer *transfer) {
    run->begin = run->end = place_on_disk(transfer, *transfer->pieces);
    const uintptr_t limit = round_down(run->begin, SECTOR) + REQUEST_BYTES;
    for (run->count = 0; run->count < REQUEST_PARTS && transfer->count > 0;) {
        Piece *rest = transfer->pieces;
        uintptr_t at = place_on_disk(transfer, *rest);
        if (at < run->end || at >= limit ||
            at > (skips_gaps(transfer) ? round_up(run->end, SECTOR) : run->end))
            return;
        size_t bytes = min_size(rest->bytes, limit - at);
        run->parts[run->count++] = (Piece){rest->to, rest->from, bytes};
        run->end = at + bytes;
        *rest = (Piece){rest->to + bytes, rest->from + bytes, rest->bytes - bytes};
        transfer->pieces += rest->bytes == 0;
        transfer->count -= rest->bytes == 0;
    }
}

/* Whether the disk can use the host's memory as it lies. */
static bool is_aligned(const Sectors *run, Side other) {
    const Piece *part = run->parts;
    return run->count == 1 && device_is_host(other.device) && !other.on_disk &&
           ((uintptr_t)part->to | (uintptr_t)part->from | part->bytes) % SECTOR == 0;
}

/* Between the bounce buffer and memory. */
static XStatus copy_parts(Side to, Side from, Piece *parts, size_t count) {
    const Device *device = transfer_device(to, from);
    if (device_is_host(device)) {
        for (const Piece *part = parts; part < parts + count; part++)
            memcpy(part->to, part->from, part->bytes);
        return XM_OK;
    }
    XStream *stream = stream_beside(device, device_is_host(to.device) ? SIDE_DISK_WRITES : SIDE_DISK_READS);
    return stream ? copy_unstaged(&(Transfer){to, from, parts, count}, stream, &(size_t){0})
                  : noted_cause()->status;
}

/* ---- reading ---- */

/* Leaves the first byte as far into `bounce` as it lies into its sector. */
static XStatus read_sectors(const char *from, size_t bytes, char *bounce) {
    size_t skew = (uintptr_t)from % SECTOR;
    return disk_read(from - skew, bounce, skew + bytes);
}

static XStatus read_run(const Sectors *run, const Transfer *transfer, char *bounce) {
    const Piece *first = run->parts;
    if (is_aligned(run, transfer->to))
        return disk_read(first->from, first->to, first->bytes);
    TRY(read_sectors(first->from, run->end - run->begin, bounce));
    Piece parts[REQUEST_PARTS];
    for (size_t i = 0; i < run->count; i++)
        parts[i] = (Piece){first[i].to, bounce + run->begin % SECTOR + (first[i].from - first->from),
                           first[i].bytes};
    return copy_parts(transfer->to, caller_side(), parts, run->count);
}

/* ---- writing ---- */

static XStatus gather(const Transfer *transfer, Piece *parts, size_t count, char *spare) {
    if (transfer->feed.read)
        return transfer->feed.read(transfer->feed.context, parts, count);
    if (!transfer->from.on_disk)
        return copy_parts(caller_side(), transfer->from, parts, count);
    for (const Piece *part = parts; part < parts + count; part++) {
        TRY(read_sectors(part->from, part->bytes, spare));
        memcpy(part->to, spare + (uintptr_t)part->from % SECTOR, part->bytes);
    }
    return XM_OK;
}

static XStatus write_bounced(const Sectors *run, const Transfer *transfer, char *bounce, bool is_ragged) {
    char *const start = run->parts->to - run->begin % SECTOR;
    const size_t bytes = round_up(run->end, SECTOR) - (uintptr_t)start;
    if (is_ragged) {
        TRY(disk_read(start, bounce, SECTOR));
        TRY(disk_read(start + bytes - SECTOR, bounce + bytes - SECTOR, SECTOR));
    }
    Piece parts[REQUEST_PARTS];
    for (size_t i = 0; i < run->count; i++)
        parts[i] = (Piece){bounce + (run->parts[i].to - start), run->parts[i].from, run->parts[i].bytes};
    TRY(gather(transfer, parts, run->count, bounce + REQUEST_BYTES));
    return disk_write(start, bounce, bytes);
}

/* A sector that is written in part is read first, and may have other parts that are under way. */
static pthread_mutex_t ragged_lock = PTHREAD_MUTEX_INITIALIZER;

static void free_lock(void) {
    pthread_mutex_init(&ragged_lock, NULL);
}

AT_FORK(LOCK_DISK, NULL, NULL, free_lock)

static XStatus write_run(const Sectors *run, const Transfer *transfer, char *bounce) {
    if (is_aligned(run, transfer->from) && !transfer->feed.read)
        return disk_write(run->parts->to, run->parts->from, run->parts->bytes);
    if (transfer->fills_blocks || (run->begin | run->end) % SECTOR == 0)
        return write_bounced(run, transfer, bounce, false);
    pthread_mutex_lock(&ragged_lock);
    XStatus status = write_bounced(run, transfer, bounce, true);
    pthread_mutex_unlock(&ragged_lock);
    return status;
}

XStatus sectors_copy(const Sectors *run, const Transfer *transfer, char *bounce) {
    return (transfer->to.on_disk ? write_run : read_run)(run, transfer, bounce);
}
