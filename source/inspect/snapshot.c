#include "inspect/snapshot.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/printable.h"
#include "tensor/label.h"
#include "tensor/storage.h"

static uintptr_t start_of(const BlockEntry *entry) {
    return (uintptr_t)entry->block.address;
}

static int by_address(const void *a, const void *b) {
    return compare_sizes(start_of(a), start_of(b));
}

static int locate(const void *address, const void *element) {
    const BlockEntry *entry = element;
    return (uintptr_t)address < start_of(entry) ? -1
                                                : (uintptr_t)address - start_of(entry) >= entry->block.bytes;
}

static XStatus list_entries(Snapshot *snapshot, XMem *pool) {
    BlockReport *blocks = NULL;
    size_t count = 0;
    TRY(arena_list_blocks(pool->arena, &blocks, &count));
    snapshot->entries = calloc(max_size(count, 1), sizeof *snapshot->entries);
    for (size_t i = 0; snapshot->entries && i < count; i++) {
        const Buffer *buffer = blocks[i].use == BLOCK_TENSOR ? blocks[i].owner : NULL;
        snapshot->entries[snapshot->entry_count++] =
            (BlockEntry){blocks[i], buffer ? buffer->locks : 0, buffer ? buffer->refs : 0};
    }
    free(blocks);
    if (!snapshot->entries)
        return fail_records();
    qsort(snapshot->entries, count, sizeof *snapshot->entries, by_address);
    return XM_OK;
}

/* `holder` is the root storage, of which the labelled one may be a packed part, or its mirror. */
static XStatus add_named(Snapshot *snapshot, const Label *label, const Storage *holder, bool mirror) {
    if (!holder || holder->pool->lock != snapshot->pool->lock)
        return XM_OK;
    Place place = holder->data;
    bool spilled = buffer_is_away(place.buffer);
    place = place_at_hand(place);
    if (place.buffer->pool != snapshot->pool || !place.buffer->block || label->storage->bytes == 0)
        return XM_OK;
    const char *address = place_address(place) + storage_offset(label->storage);
    BlockEntry *entry = bsearch(address, snapshot->entries, snapshot->entry_count, sizeof *entry, locate);
    if (!entry || !entry_is_live(entry))
        return XM_OK;
    NamedData *data = malloc(sizeof *data);
    if (!data)
        return fail_records();
    *data = (NamedData){.next = entry->named,
                        .name = printable_copy(label->name),
                        .dtype = label->dtype,
                        .shape = {label->rank},
                        .sparse = label->storage->entries != STORAGE_DENSE,
                        .mirror = mirror,
                        .spilled = spilled,
                        .offset = (uintptr_t)address - start_of(entry),
                        .bytes = label->storage->bytes};
    memcpy(data->shape.dim, label->dims, (size_t)label->rank * sizeof *label->dims);
    entry->named = data;
    return data->name ? XM_OK : fail_records();
}

/* Under the lock of the pool's buffers. The newest come first, and end up last in their entries. */
static XStatus survey(Snapshot *snapshot, XMem *pool, const Ring *labels) {
    TRY(list_entries(snapshot, pool));
    for (const Ring *link = labels->older; link != labels; link = link->older) {
        const Label *label = (const Label *)link;
        const Storage *root = storage_root(label->storage);
        TRY(add_named(snapshot, label, root, false));
        if (root->pool->lock != pool->lock || !label->mirror ||
            label->mirror->data.buffer != root->data.buffer)
            TRY(add_named(snapshot, label, label->mirror, true));
    }
    return XM_OK;
}

/* A mirror's own lock is not that of the storage that names it, so they are all found first. */
static XStatus survey_locked(Snapshot *snapshot, XMem *pool) {
    Ring *labels = labels_lock();
    registry_lock();
    RING_FOR_EACH(Label, label, labels) {
        label->mirror = storage_mirror(storage_root(label->storage));
    }
    buffers_lock(pool);
    XStatus status = survey(snapshot, pool, labels);
    buffers_unlock(pool);
    Storage *dead = NULL;
    RING_FOR_EACH(Label, label, labels) {
        if (label->mirror)
            storage_drop(label->mirror, &dead);
    }
    registry_unlock();
    labels_unlock();
    storages_destroy(dead);
    return status;
}

static XStatus take(Snapshot *snapshot, XMem *pool) {
    for (int which = 0; which < COUNTERS; which++)
        snapshot->counters[which] = xm_pool_stat(pool, (XMemStat)which);
    return survey_locked(snapshot, pool);
}

static void destroy(Snapshot *snapshot) {
    for (size_t i = 0; i < snapshot->entry_count; i++) {
        for (NamedData *data = snapshot->entries[i].named, *next = NULL; data; data = next) {
            next = data->next;
            free(data->name);
            free(data);
        }
    }
    free(snapshot->entries);
}

static XStatus write_out(Snapshot *snapshot, SnapshotWriter *writer, FILE *file) {
    errno = 0;
    XStatus status = writer(snapshot, file);
    if (fflush(file) != 0 || ferror(file))
        return fail(XM_ERR_FILE, "cannot write to the file: %s", strerror(errno ? errno : EIO));
    return status;
}

XStatus snapshot_write(XMem *pool, SnapshotWriter *writer, FILE *file) {
    if (!file)
        return fail(XM_ERR_ARGUMENT, "the file is NULL");
    Snapshot snapshot = {pool};
    XStatus status = take(&snapshot, pool);
    if (status == XM_OK)
        status = write_out(&snapshot, writer, file);
    destroy(&snapshot);
    return status;
}
