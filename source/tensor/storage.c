#include "tensor/storage.h"

#include "base/records.h"
#include "tensor/label.h"

/* Clearing the record as a whole would be slower. */
Storage *storage_new(XMem *pool, size_t bytes, int64_t entries, size_t element_bytes) {
    Storage *storage = record_take(sizeof *storage);
    if (!storage) {
        (void)fail_records();
        return NULL;
    }
    atomic_init(&storage->parent, NULL);
    atomic_init(&storage->pool, pool);
    atomic_init(&storage->mark, 0);
    atomic_init(&storage->refs, 1);
    atomic_init(&storage->serial, 0);
    storage->bytes = bytes;
    storage->entries = entries;
    storage->element_bytes = element_bytes;
    storage->data = (Place){0};
    storage->locks = storage->write_spans = storage->writes = storage->member_writes = storage->steps = 0;
    storage->write_locked = storage->has_members = false;
    storage->mirror = NULL;
    storage->label = NULL;
    return storage;
}

/* Only a mirror dies with a lock: the one that lends its address. */
void storages_destroy(Storage *dead) {
    const XMem *held = NULL;
    for (Storage *storage; (storage = dead); record_give(storage, sizeof *storage)) {
        dead = storage->next_dead;
        ASSERT(storage->write_spans == 0);
        if (storage->label) {
            buffers_relock(&held, NULL);
            label_replace(&storage->label, NULL);
        }
        if (storage->mirror)
            storage_drop(storage->mirror, &dead);
        if (storage->parent)
            storage_drop(storage->parent, &dead);
        if (!storage->data.buffer)
            continue;
        buffers_relock(&held, storage->pool);
        if (storage->locks > 0)
            buffer_add_locks(storage->data.buffer, -(int)storage->locks);
        buffer_unref(storage->data.buffer);
    }
    buffers_relock(&held, NULL);
}

void storage_unref(Storage *storage) {
    Storage *dead = NULL;
    if (storage)
        storage_drop(storage, &dead);
    storages_destroy(dead);
}

void storage_move(Storage *root, Place data) {
    ASSERT(!root->parent && data.buffer->pool->lock->latch.taken &&
           data.start + root->bytes <= data.buffer->bytes);
    place_set(&root->data, data);
    atomic_store_explicit(&root->pool, data.buffer->pool, memory_order_release);
}

void storage_pack_into(Storage *root, Storage *flat, size_t offset) {
    storage_set_mirror(root, NULL);
    flat->refs++;
    flat->has_members = true;
    flat->writes = 0; /* filling it has changed no member */
    const XMem *pool = storage_lock(root);
    place_set(&root->data, (Place){NULL, offset});
    root->parent = flat;
    buffers_unlock(pool);
}

void storage_assign(Storage *root, Storage *source) {
    const XMem *from = root->pool;
    const XMem *to = source->pool;
    Storage *dead = NULL;
    buffers_lock_both(from, to);
    storage_note_write(root, &dead);
    root->bytes = source->bytes;
    root->entries = source->entries;
    storage_move(root, source->data);
    buffers_unlock_both(from, to);
    storages_destroy(dead);
}

Storage *storage_mirror(const Storage *root) {
    const XMem *pool = storage_lock(root);
    Storage *mirror = root->mirror;
    if (mirror)
        mirror->refs++;
    buffers_unlock(pool);
    return mirror;
}

void storage_set_mirror(Storage *root, Storage *mirror) {
    if (mirror)
        mirror->refs++;
    const XMem *pool = storage_lock(root);
    Storage *old = root->mirror;
    root->mirror = mirror;
    buffers_unlock(pool);
    storage_unref(old);
}

StorageState storage_state(const Storage *root) {
    const XMem *pool = storage_lock(root);
    StorageState state = {buffer_is_away(root->data.buffer) ? NULL : place_address(root->data),
                          root->locks > 0, root->write_locked, storage_is_shared(root)};
    buffers_unlock(pool);
    return state;
}

uint32_t storage_version(const Storage *storage) {
    const XMem *pool = storage_lock(storage_root((Storage *)storage));
    uint32_t version = storage->member_writes;
    for (; storage; storage = storage->parent)
        version += storage->writes;
    buffers_unlock(pool);
    return version;
}

uint64_t storage_number(Storage *storage) {
    if (storage->serial == 0)
        atomic_compare_exchange_strong(&storage->serial, &(uint64_t){0}, marks_new(1));
    return storage->serial;
}

uint32_t storage_count_step(Storage *storage) {
    const XMem *pool = storage_lock(storage_root(storage));
    uint32_t steps = ++storage->steps;
    buffers_unlock(pool);
    return steps;
}
