/* What a back end gives the library: one table of functions. A function that fails notes its cause. Any of
 * them may be called from any thread. */
#ifndef XMEM_DEVICE_BACKEND_H
#define XMEM_DEVICE_BACKEND_H

#include <stdbool.h>

#include "xmem/tensor.h"

typedef struct Backend Backend;

typedef struct {
    const Backend *backend;
    int id;              /* the public dev_id */
    int ordinal;         /* its number within the back end */
    size_t capacity;     /* bytes of memory */
    size_t page;         /* the least that map takes; a power of two */
    bool reaches_pinned; /* whether its kernels can use the host addresses of pinned memory */
    size_t shared_bytes; /* the most that a block of a kernel's threads can share; 0 if it does not say */
} Device;

/* A back end's own stream. A NULL handle is the device's default stream, which on the host runs at once. */
typedef struct {
    const Device *device;
    void *handle;
} Queue;

typedef struct {
    char *to;
    const char *from;
    size_t bytes;
} Piece;

/* Copies a `word` for each index of `dim`. Strides count bytes, and all addresses are multiples of the word.
 * The rank is at least 1, no dimension is 0, and to_stride falls from axis to axis. */
typedef struct {
    char *to;
    const char *from;
    size_t word; /* 1, 2, 4, 8 or 16 bytes */
    int rank;
    int64_t dim[XM_MAX_RANK + 1];
    int64_t to_stride[XM_MAX_RANK + 1];
    int64_t from_stride[XM_MAX_RANK + 1];
} StridedCopy;

static inline size_t strided_copy_words(const StridedCopy *copy) {
    size_t words = 1;
    for (int axis = 0; axis < copy->rank; axis++)
        words *= (size_t)copy->dim[axis];
    return words;
}

/* Copies value i to element keys[i] of `to`. */
typedef struct {
    char *to;
    const int64_t *keys;
    const char *values;
    size_t count;
    size_t element_bytes;
} Scatter;

struct Backend {
    /* May be NULL, as it is for the host. */
    XStatus (*describe)(const Device *device, XDeviceInfo *info);

    /* Memory in separate segments. */
    XStatus (*allocate)(const Device *device, size_t bytes, void **memory);
    void (*release)(const Device *device, void *memory, size_t bytes);

    /* Memory that the host can address too; release frees it. The host has no such function. */
    XStatus (*allocate_managed)(const Device *device, size_t bytes, void **memory);

    /* Memory inside a range of addresses, aligned to 2 MiB; reserve gives NULL where none can be had. Map and
     * unmap take a run of pieces of one size, a multiple of the device's page, and each piece is unmapped
     * whole. A failed map leaves none of them mapped; unmap does not wait. */
    void *(*reserve)(const Device *device, size_t bytes);
    void (*unreserve)(const Device *device, void *range, size_t bytes);
    XStatus (*map)(const Device *device, void *pages, size_t bytes, size_t piece);
    void (*unmap)(const Device *device, void *pages, size_t bytes, size_t piece);

    /* Makes host memory reachable from all of the back end's devices. The host has neither function. */
    XStatus (*pin)(const Device *device, void *memory, size_t bytes);
    void (*unpin)(const Device *device, void *memory);

    /* Streams. Destroying one does not wait, and its queued work still runs. The host's streams take nothing
     * but calls and events, and are never destroyed. */
    XStatus (*stream_create)(const Device *device, void **handle);
    void (*stream_destroy)(Queue queue);
    XStatus (*stream_sync)(Queue queue);
    bool (*is_capturing)(Queue queue); /* if so, it takes no work and no event */
    XStatus (*device_sync)(const Device *device);
    XStatus (*call)(Queue queue, void (*function)(void *argument), void *argument);

    /* Events, which last as long as the process. A wait is for the event's latest record at the time of the
     * call, and may name an event of any device of the back end. The host has no event_wait. */
    XStatus (*event_create)(const Device *device, void **event);
    XStatus (*event_record)(Queue queue, void *event);
    XStatus (*event_wait)(Queue queue, void *event);
    XStatus (*event_sync)(const Device *device, void *event);
    bool (*event_passed)(const Device *device, void *event);

    /* Events that also note the time, and the nanoseconds between two that have passed. The host has none. */
    XStatus (*timer_create)(const Device *device, void **event);
    uint64_t (*timers_apart)(const Device *device, void *earlier, void *later);

    /* One DMA. Each side is the host or a device of this back end. With pageable memory it may block, and the
     * memory is done with when it returns. The host has neither this nor gather. */
    XStatus (*copy)(Queue queue, const Device *to, const Device *from, Piece piece);
    /* Many pieces, of any size and alignment, in the device's own memory or, if over_bus, in pinned memory on
     * one side. The list is done with when it returns. Adds the kernels it took to `launches`. */
    XStatus (*gather)(Queue queue, const Piece *pieces, size_t count, bool over_bus, size_t *launches);

    /* Within the device's own memory. */
    XStatus (*copy_strided)(Queue queue, const StridedCopy *copy);
    XStatus (*scatter)(Queue queue, const Scatter *scatter);
    XStatus (*fill)(Queue queue, void *memory, unsigned char value, size_t bytes);
    /* Copies to a lower address or apart, all or nothing. Both ends and the size are multiples of 16. */
    XStatus (*slide)(Queue queue, Piece piece);
};

extern const Backend cpu_backend;

#endif
