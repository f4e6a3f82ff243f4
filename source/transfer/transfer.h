/* Moving a list of byte ranges from one kind of memory to another, by the fastest route. */
#ifndef XMEM_TRANSFER_TRANSFER_H
#define XMEM_TRANSFER_TRANSFER_H

#include "base/size.h"
#include "device/fence.h"

typedef struct {
    const Device *device;
    bool pinned;
    bool seamless; /* whether one copy may run across any two ranges that touch */
    bool lost;     /* it has stayed with the parent of this forked process */
    bool on_disk;  /* its addresses are those of disk.h, and its device is the host */
} Side;

/* XM_ERR_DEVICE, for any use of memory that is lost. */
XStatus fail_lost_memory(void) __attribute__((cold));

/* Any memory of the host, treated as pageable. */
static inline Side caller_side(void) {
    return (Side){device_host(), .seamless = true};
}

static inline bool same_side(Side a, Side b) {
    return a.device == b.device && a.pinned == b.pinned && a.seamless == b.seamless && a.lost == b.lost &&
           a.on_disk == b.on_disk;
}

/* Other work of the caller's. Where the workers stage a transfer, one of them does this first. */
typedef struct {
    void (*run)(void *context);
    void *context;
} Task;

/* A source outside memory, such as a file. The pieces' `from` are positions in it, and many threads at once
 * have `read` fill some of them. */
typedef struct {
    XStatus (*read)(const void *context, const Piece *parts, size_t count);
    const void *context;
} Feed;

static inline const char *feed_position(size_t position) {
    return (const char *)position; // NOLINT(performance-no-int-to-ptr)
}

/* No destination overlaps another, or a source. */
typedef struct {
    Side to, from;
    Piece *pieces; /* the caller's array; running the transfer uses it up */
    size_t count;
    size_t bytes;       /* of all pieces */
    size_t payload;     /* the same without padding */
    Task meanwhile;     /* may be left undone; only for transfer_run */
    Feed feed;          /* if there is one, `from` is the caller's side; only for transfer_run */
    bool fills_blocks;  /* each piece begins a block, whose rest nobody needs */
    bool is_unattended; /* only for transfer_beside */
} Transfer;

/* Adds a piece, and `padding` bytes after it that both sides own. Carrying those lets runs join. */
static inline void transfer_add(Transfer *transfer, Piece piece, size_t padding) {
    if (piece.bytes == 0)
        return;
    transfer->payload += piece.bytes;
    piece.bytes += padding;
    transfer->bytes += piece.bytes;
    if (transfer->count > 0 && transfer->to.seamless && transfer->from.seamless) {
        Piece *last = &transfer->pieces[transfer->count - 1];
        if (last->to + last->bytes == piece.to && last->from + last->bytes == piece.from) {
            last->bytes += piece.bytes;
            return;
        }
    }
    transfer->pieces[transfer->count++] = piece;
}

/* The device whose streams order a transfer: the destination, unless that is the host. */
static inline const Device *transfer_device(Side to, Side from) {
    return device_is_host(to.device) ? from.device : to.device;
}

/* Queues the transfer on a stream of that device, or makes it at once if that is the host. Pageable memory
 * and disks are done with on return. After a failure too, the stream covers whatever was started. */
XStatus transfer_run(Transfer *transfer, XStream *stream);

/* Starts it on the library's own streams, behind `after`, and leaves staging to a thread in the background.
 * All of the memory is in use until `done`, which is set after a failure too.
 *
 * A disk can fail at any time, so it is waited for, unless the transfer is unattended. Such a one has
 * succeeded if the count of their failures is the same after `done` as before the call. */
XStatus transfer_beside(Transfer *transfer, const Fence *after, Stamp *done);
unsigned unattended_failures(void);

#endif
