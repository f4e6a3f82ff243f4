/* What a disk's file and its view share. */
#ifndef XMEM_DEVICE_DISK_PRIVATE_H
#define XMEM_DEVICE_DISK_PRIVATE_H

#include <stdatomic.h>
#include <sys/types.h>
#include <time.h>

#include "device/backend.h"

/* An address is this bit, the file's place in the table, and a position. */
enum { DISK_BIT = 62, POSITION_BITS = 50, MOST_DISKS = 1 << (DISK_BIT - POSITION_BITS) };

struct Disk {
    Device device; /* first, for the back end's functions */
    int descriptor;
    atomic_int refs;
    atomic_bool is_direct;
    pid_t creator;           /* 0 for a file that is only read, */
    struct timespec written; /* and when that was last written */
    atomic_size_t length;    /* that the file has, at least */
    size_t extent;           /* of its addresses */
    char *_Atomic view;
    atomic_int cached;         /* a descriptor without direct I/O, from the view's first loan on; or -1 */
    atomic_uint loans, writes; /* of the view, and under way that may be direct */
    atomic_bool is_swept, has_lost_a_write;
    char name[160]; /* for messages */
};

static inline size_t position_of(const void *address) {
    return (uintptr_t)address % ((size_t)1 << POSITION_BITS);
}

#endif
