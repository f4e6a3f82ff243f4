/* A storage is the data that a tensor and its views share, and says where that lies now. No tensor holds an
 * address, so moving a storage moves every view. The lock of the buffers of its root's pool guards it.
 * Functions here take that themselves, unless they are marked "locked". */
#ifndef XMEM_TENSOR_STORAGE_H
#define XMEM_TENSOR_STORAGE_H

#include "buffer/buffer.h"

enum { STORAGE_DENSE = -1 };

typedef struct Storage {
    /* These four change only by a write or a flush, so a call on one of its tensors reads them unlocked. */
    struct Storage *_Atomic parent; /* once packed, it is the part of its parent that begins at data.start */
    XMem *_Atomic pool;
    size_t bytes;
    int64_t entries; /* of a sparse tensor, or STORAGE_DENSE */

    Place data;
    union {
        _Atomic uint64_t mark; /* for a pass over a list to find it again; it only rises */
        struct Storage *next_dead;
    };
    uint32_t locks;
    uint32_t write_spans;           /* open ones, of storage_begin_writes */
    struct Storage *mirror;         /* a lazy clone on the host, which the next write drops; or NULL */
    uint32_t writes, member_writes; /* for tapes: through its own tensors, and through those of its members */
    bool write_locked;              /* by one of the present locks */
    bool has_members;               /* others have been packed into it */
    uint32_t steps;                 /* that optimizers have counted for it; a lazy clone goes on from there */
    atomic_size_t refs;             /* tensors, storages packed into it, and the one that it mirrors */
    size_t element_bytes;           /* for the pool's placement */
    struct Label *label;            /* NULL unless it has been named */
    _Atomic uint64_t serial;        /* 0 until it is asked for */
} Storage;

static inline Storage *storage_root(Storage *storage) {
    for (Storage *parent; (parent = storage->parent);)
        storage = parent;
    return storage;
}

/* Where its bytes begin within its root's. */
static inline size_t storage_offset(const Storage *storage) {
    size_t offset = 0;
    for (const Storage *parent; (parent = storage->parent); storage = parent)
        offset += storage->data.start;
    return offset;
}

/* As buffers_relock, for a root whose pool may change until that is locked. */
static inline void storage_relock(const XMem **held, const Storage *root) {
    for (const XMem *pool; (pool = root->pool) != *held;)
        buffers_relock(held, pool);
    ASSERT(*held);
}

/* Returns the pool, for buffers_unlock. */
static inline const XMem *storage_lock(const Storage *root) {
    const XMem *held = NULL;
    storage_relock(&held, root);
    return held;
}

/* ---- life ---- */

/* A root with one reference and no data yet; or NULL, with a cause. */
Storage *storage_new(XMem *pool, size_t bytes, int64_t entries, size_t element_bytes);

/* Drops a reference, under any lock or none. With the last the storage joins a list, for the second to end.
 */
static inline void storage_drop(Storage *storage, Storage **dead) {
    if (storage->refs == 1 || --storage->refs == 0) {
        storage->next_dead = *dead;
        *dead = storage;
    }
}
void storages_destroy(Storage *dead);

/* Both at once. NULL is ignored. */
void storage_unref(Storage *storage);

/* ---- where its data lies ---- */

/* Locked, and so is the pool of the new place: takes a reference to that buffer, and lets the old one go. */
void storage_move(Storage *root, Place data);

/* Makes a root the part of `flat` at `offset`, which holds its values already. */
void storage_pack_into(Storage *root, Storage *flat, size_t offset);

/* Writes to a root by giving it the data of another, which it then shares as a clone does. */
void storage_assign(Storage *root, Storage *source);

/* Its mirror with one more reference, or NULL. The second takes a reference to the new one, if there is one.
 */
Storage *storage_mirror(const Storage *root);
void storage_set_mirror(Storage *root, Storage *mirror);

/* Locked: whether a write would show in a clone, in another storage's mirror, or in read-only memory. Within
 * a span of writes there is no clone, and any other reference is that of a call on another view. */
static inline bool storage_is_shared(const Storage *root) {
    const Buffer *buffer = root->data.buffer;
    return !buffer_is_private(buffer) && root->write_spans == 0 &&
           (buffer->read_only || buffer->stray_readers ||
            buffer->refs > 1U + (root->mirror && root->mirror->data.buffer == buffer));
}

/* Locked: follows each write to it. */
static inline void storage_note_write(Storage *storage, Storage **dead) {
    for (storage->writes++; storage->parent;)
        (storage = storage->parent)->member_writes++;
    if (storage->mirror)
        storage_drop(storage->mirror, dead);
    storage->mirror = NULL;
}

/* What is so of a root at one moment. */
typedef struct {
    char *address; /* NULL while it is spilled */
    bool locked, write_locked, shared;
} StorageState;
StorageState storage_state(const Storage *root);

/* ---- numbers ---- */

/* Marks a root, unless it has a mark from `first` on: from this pass, or from a later one of another thread.
 */
static inline bool storage_claim(Storage *root, uint64_t first, uint64_t mark) {
    uint64_t old = root->mark;
    return old < first && atomic_compare_exchange_strong(&root->mark, &old, mark);
}

/* A number that every write to its bytes changes, and no move does. */
uint32_t storage_version(const Storage *storage);

/* Its serial number, which no other storage ever has. */
uint64_t storage_number(Storage *storage);

/* Counts one more of an optimizer's steps, and returns the count. */
uint32_t storage_count_step(Storage *storage);

#endif
