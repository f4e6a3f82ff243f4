/* What xmem._core offers to the bridge. This is C, and includes neither xmem's headers nor PyTorch's. */
#ifndef XMEM_PYTHON_CORE_H
#define XMEM_PYTHON_CORE_H

#include <Python.h>
#include <stdbool.h>

#define CORE_CAPSULE "xmem._core.bridge"

enum { HOST = -1 };

/* One of PyTorch's streams, which are never destroyed; or none, for the HOST. */
typedef struct {
    int dev_id;
    void *handle;
} TorchStream;

/* Bytes of a pool that stay where they are until the lease ends. */
typedef struct {
    void *data;
    struct XTensor *tensor;
    struct SharedPool *pool;
    TorchStream stream; /* which they are ready on, and are freed behind */
} Lease;

typedef struct {
    const void *from;
    int from_dev_id;
    size_t bytes;
    Lease to;
} Copy;

/* With a pool, the copies land in one block of it, under new leases. Without, each lands at `to.data`. */
typedef struct {
    Copy *copies;
    size_t count;
    int dev_id;
    struct SharedPool *pool;
    TorchStream stream;
    struct XTensor **handles; /* two NULLs for each copy, to work in */
} Batch;

/* An allocator that places each block of a pool, on the thread's current stream. */
typedef struct Placement {
    void *(*allocate)(struct Placement *self, size_t bytes); /* NULL if there is no room */
    void (*free)(struct Placement *self, void *block);
    void (*shutdown)(struct Placement *self);
} Placement;

typedef struct {
    int rank;
    const int64_t *dims, *strides;
} Axes;

/* False or NULL leaves the thread's last error, unless the function needs the GIL: then it raises that. */
typedef struct {
    /* These need the GIL. */
    PyObject *(*raise_last_error)(void);
    PyObject *(*refuse)(const char *cause);     /* raises an ArgumentError */
    int (*as_pool)(PyObject *pool, void *into); /* a converter for "O&" */
    PyObject *(*new_pool)(int gpu, Placement *placement);
    bool (*take)(PyObject *array, TorchStream stream, Lease *lease,
                 Axes *axes); /* it leaves the array empty */

    const char *(*last_error)(void);
    bool (*ran_out_of_memory)(void);
    bool (*is_pageable)(const struct SharedPool *pool);
    Placement *(*placement_of)(const struct SharedPool *pool);

    bool (*finish)(TorchStream stream);
    bool (*send)(Batch *batch);        /* it may take copies that have arrived out of the batch */
    bool (*await)(const Batch *batch); /* follows each batch that was sent, and returns when it has arrived */

    /* The bytes are not reused before the work that is queued on the stream now has ended. */
    void (*used_on)(const Lease *lease, TorchStream stream);
    void (*end_lease)(const Lease *lease);
} Core;

#define ALLOCATOR_CAPSULE "xmem._core.allocator"

/* The pools that `serve_torch` has named, by their GPUs. None of this needs the GIL. */
typedef struct {
    void *(*allocate)(size_t bytes, TorchStream stream);
    void (*free)(void *block, TorchStream stream);
    bool (*used_on)(void *block, int gpu, TorchStream stream);
    bool (*sync)(int gpu);

    /* These take a GPU without a pool too. */
    bool (*serves)(int gpu);
    bool (*trim)(int gpu);
    size_t (*live_bytes)(int gpu);
    size_t (*reserved_bytes)(int gpu);
    size_t (*capacity)(int gpu);
    size_t (*largest_block)(int gpu);
} CoreAllocator;

#endif
