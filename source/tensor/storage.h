/* A storage is the data that a tensor and its views share, and says where that lies now. No tensor holds an
 * address, so moving a storage moves every view. The ledger's lock guards it, where nothing else is said. */
#ifndef XMEM_TENSOR_STORAGE_H
#define XMEM_TENSOR_STORAGE_H

#include <stdatomic.h>

#include "tensor/buffer.h"

/* A clone of a slice takes only part of a buffer. */
typedef struct {
    Buffer *buffer;
    size_t start;
} Place;

enum { STORAGE_DENSE = -1 };

typedef struct Label Label;

typedef struct Storage {
    /* These four change only by a write or a flush, so a call on one of its tensors reads them unlocked. */
    struct Storage *parent; /* once packed, it is the part of its parent that begins at data.start */
    XMem *pool;
    size_t bytes;
    int64_t entries; /* of a sparse tensor, or STORAGE_DENSE */

    Place data;
    _Atomic uint64_t mark; /* for a pass over a list to find it again */
    uint32_t locks;
    uint32_t write_spans; /* open ones, of tensors_begin_writes */
    bool write_locked;    /* by one of the present locks */
    bool may_share;       /* false if its data surely has neither a clone nor a mirror */
    bool mirror_lent;     /* the user has the mirror's address */
    bool has_members;     /* others have been packed into it */
    uint32_t steps;       /* that optimizers have counted for it; a lazy clone goes on from there */
    Place mirror;         /* without a buffer if there is none */
    size_t refs;          /* tensors, and storages packed into it */
    size_t element_bytes; /* for the pool's placement */
    Label *label;         /* NULL unless it has been named */

    /* For tapes. */
    uint32_t writes, member_writes; /* through its own tensors, and through those of its members */
    _Atomic uint64_t serial;        /* 0 until it is asked for */
} Storage;

static inline Storage *storage_root(Storage *storage) {
    while (storage->parent)
        storage = storage->parent;
    return storage;
}

/* Where its bytes begin within its root's. */
static inline size_t storage_offset(const Storage *storage) {
    size_t offset = 0;
    for (; storage->parent; storage = storage->parent)
        offset += storage->data.start;
    return offset;
}

static inline char *place_address(Place place) {
    return place.buffer->address + place.start;
}

/* Takes a reference to the new buffer, if there is one, and lets the old one go. */
void place_set(Place *place, Place to);

/* Marks a root, unless it has a mark from `first` on already. Workers may race for it while their caller
 * holds the ledger's lock for them. */
static inline bool storage_claim(Storage *root, uint64_t first, uint64_t mark) {
    uint64_t old = root->mark;
    return old < first && atomic_compare_exchange_strong(&root->mark, &old, mark);
}

static inline void storage_count_write(Storage *storage) {
    for (storage->writes++; (storage = storage->parent);)
        storage->member_writes++;
}

/* A number that every write to its bytes changes, and no move does. Not under the lock. */
uint32_t storage_version(const Storage *storage);

/* Its serial number, which no other storage ever has. It needs no lock. */
uint64_t storage_number(Storage *storage);

void storage_unref(Storage *storage);

/* Each takes a reference of its own to the new buffer, and lets the old one go. */
void storage_move(Storage *root, Place data);
void storage_set_mirror(Storage *root, Place mirror);

/* Makes a root the part of `flat` at `offset`, which holds its values already. */
void storage_pack_into(Storage *root, Storage *flat, size_t offset);

/* Gives a root the data of another, which it then shares as a clone does. */
void storage_assign(Storage *root, Storage *source);

/* Whether a write would show in a clone, in another storage's mirror, or in read-only memory. */
bool storage_is_shared(const Storage *root);

#endif
