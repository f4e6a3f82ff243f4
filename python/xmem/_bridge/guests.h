/* What xmem._core offers for offloading: the calls of source/tensor/guest.h, on PyTorch's streams. */
#ifndef XMEM_PYTHON_GUESTS_H
#define XMEM_PYTHON_GUESTS_H

#include "core.h"

#define GUESTS_CAPSULE "xmem._core.guests"

enum { GUEST_STEP = 64 }; /* PyTorch's alignment on the host */

typedef struct Guest Guest;
typedef struct Acquired Acquired;

/* It is called under the library's locks, whenever the data can no longer be read at its former address. */
typedef void Moved(void *owner, char *address, bool is_away);

typedef struct {
    Guest *guest;
    bool writes;
    bool leaves; /* it ends with this use, and its block stays with its owner */
} GuestUse;

/* False or NULL leaves the thread's last error. Only those with Python's objects need the GIL, and they
 * raise. */
typedef struct {
    PyObject *(*new_pool)(PyTypeObject *type, int dev_id, size_t limit, PyObject *spill_to,
                          Placement *placement);
    struct SharedPool *(*retain)(struct SharedPool *pool);
    void (*let_go)(struct SharedPool *pool);
    size_t (*live_bytes)(const struct SharedPool *pool);
    size_t (*set_limit)(struct SharedPool *pool, size_t limit, TorchStream stream);
    bool (*end_pass)(struct SharedPool *pool, TorchStream stream);

    Guest *(*admit)(struct SharedPool *pool, size_t bytes, TorchStream stream, Moved *moved, void *owner);
    Guest *(*adopt)(struct SharedPool *pool, const struct XTensor *source, TorchStream stream, Moved *moved,
                    void *owner);
    const struct XTensor *(*tensor_of_array)(PyObject *array, size_t *bytes);
    void (*end)(Guest *guest, TorchStream stream);

    /* `work` is the bytes that were touched outside the pool since the last call. */
    Acquired *(*acquire)(const GuestUse *uses, size_t count, TorchStream stream, size_t work);
    void (*release)(Acquired *acquired, const GuestUse *uses);

    bool (*read)(const Guest *guest, void *into, TorchStream stream);
    bool (*send_home)(Guest *guest, TorchStream stream);
    void (*recall)(Guest *guest, TorchStream stream);

    /* A vector of its bytes wherever they lie, for a passing use. */
    PyObject *(*array_of)(const Guest *guest, struct SharedPool *pool);

    /* Raw blocks of a host pool, for work on the stream. */
    void *(*allocate)(struct SharedPool *pool, size_t bytes, TorchStream stream);
    void (*free)(struct SharedPool *pool, void *block, TorchStream stream);
} CoreGuests;

#endif
