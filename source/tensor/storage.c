#include "tensor/storage.h"

#include "base/records.h"
#include "tensor/label.h"
#include "tensor/spill/spill.h"

void place_set(Place *place, Place to) {
    if (to.buffer)
        to.buffer->refs++;
    buffer_unref(place->buffer);
    *place = to;
}

void storage_move(Storage *root, Place data) {
    place_set(&root->data, data);
    root->pool = data.buffer->pool;
}

void storage_set_mirror(Storage *root, Place mirror) {
    if (root->mirror_lent) {
        root->mirror.buffer->locks--;
        spill_note_locks(root->mirror.buffer);
    }
    root->mirror_lent = false;
    root->may_share |= mirror.buffer != NULL;
    place_set(&root->mirror, mirror);
}

static void let_data_go(Storage *storage) {
    storage_set_mirror(storage, (Place){0});
    place_set(&storage->data, (Place){0});
}

uint32_t storage_version(const Storage *storage) {
    ledger_lock();
    uint32_t version = storage->member_writes;
    for (; storage; storage = storage->parent)
        version += storage->writes;
    ledger_unlock();
    return version;
}

uint64_t storage_number(Storage *storage) {
    static _Atomic uint64_t last;
    if (storage->serial == 0)
        atomic_compare_exchange_strong(&storage->serial, &(uint64_t){0}, ++last);
    return storage->serial;
}

void storage_unref(Storage *storage) {
    while (storage && --storage->refs == 0) {
        Storage *parent = storage->parent;
        let_data_go(storage);
        if (storage->label)
            label_remove(storage);
        record_give(storage, sizeof *storage);
        storage = parent;
    }
}

void storage_pack_into(Storage *root, Storage *flat, size_t offset) {
    let_data_go(root);
    root->data.start = offset;
    root->parent = flat;
    flat->refs++;
    flat->has_members = true;
    flat->writes = 0; /* filling it has changed no member */
}

void storage_assign(Storage *root, Storage *source) {
    storage_count_write(root);
    storage_set_mirror(root, (Place){0});
    storage_move(root, source->data);
    root->bytes = source->bytes;
    root->entries = source->entries;
    root->may_share = source->may_share = true;
}

/* Within a span of writes there is no clone, and any other reference is that of a call on another view. */
bool storage_is_shared(const Storage *root) {
    const Buffer *buffer = root->data.buffer;
    return root->may_share && root->write_spans == 0 &&
           (buffer->read_only || buffer->forsaken || buffer->refs > 1U + (root->mirror.buffer == buffer));
}
