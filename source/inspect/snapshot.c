#include "inspect/snapshot.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/printable.h"
#include "tensor/label.h"
#include "tensor/spill/spill.h"

const char *pool_kind_name(const XMem *pool) {
    static const char *const names[] = {
        [XM_PLAIN] = "plain", [XM_PINNED] = "pinned", [XM_MANAGED] = "managed"};
    return names[pool_options(pool)->kind];
}

static uintptr_t start_of(const Plot *plot) {
    return (uintptr_t)plot->block.address;
}

static int by_address(const void *a, const void *b) {
    return compare_sizes(start_of(a), start_of(b));
}

static int locate(const void *address, const void *element) {
    const Plot *plot = element;
    return (uintptr_t)address < start_of(plot) ? -1
                                               : (uintptr_t)address - start_of(plot) >= plot->block.bytes;
}

/* Under the ledger's lock, as are the next three. */
static XStatus list_plots(Snapshot *snapshot, XMem *pool) {
    BlockReport *blocks = NULL;
    size_t count = 0;
    TRY(pool_list_blocks(pool, &blocks, &count));
    snapshot->plots = calloc(max_size(count, 1), sizeof *snapshot->plots);
    for (size_t i = 0; snapshot->plots && i < count; i++) {
        const Buffer *buffer = blocks[i].use == BLOCK_TENSOR ? blocks[i].owner : NULL;
        snapshot->plots[snapshot->plot_count++] =
            (Plot){blocks[i], buffer ? buffer->locks : 0, buffer ? buffer->refs : 0};
    }
    free(blocks);
    if (!snapshot->plots)
        return fail_records();
    qsort(snapshot->plots, count, sizeof *snapshot->plots, by_address);
    return XM_OK;
}

/* The place is that of the root storage, of which the labelled one may be a packed part. */
static XStatus add_tenant(Snapshot *snapshot, const Label *label, Place place, bool mirror) {
    if (!place.buffer)
        return XM_OK;
    bool spilled = buffer_is_away(place.buffer);
    place = place_at_hand(place);
    if (place.buffer->pool != snapshot->pool || !place.buffer->block || label->storage->bytes == 0)
        return XM_OK;
    const char *address = place_address(place) + storage_offset(label->storage);
    Plot *plot = bsearch(address, snapshot->plots, snapshot->plot_count, sizeof *plot, locate);
    if (!plot || !plot_is_live(plot))
        return XM_OK;
    Tenant *tenant = malloc(sizeof *tenant);
    if (!tenant)
        return fail_records();
    *tenant = (Tenant){.next = plot->tenants,
                       .name = printable_copy(label->name),
                       .dtype = label->dtype,
                       .shape = {label->rank},
                       .sparse = label->storage->entries != STORAGE_DENSE,
                       .mirror = mirror,
                       .spilled = spilled,
                       .offset = (uintptr_t)address - start_of(plot),
                       .bytes = label->storage->bytes};
    memcpy(tenant->shape.dim, label->dims, (size_t)label->rank * sizeof *label->dims);
    plot->tenants = tenant;
    return tenant->name ? XM_OK : fail_records();
}

static XStatus add_tenants(Snapshot *snapshot) {
    for (const Label *label = label_newest(); label; label = label->older) {
        const Storage *root = storage_root(label->storage);
        TRY(add_tenant(snapshot, label, root->data, false));
        if (root->mirror.buffer != root->data.buffer)
            TRY(add_tenant(snapshot, label, root->mirror, true));
    }
    return XM_OK;
}

static XStatus survey(Snapshot *snapshot, XMem *pool) {
    TRY(list_plots(snapshot, pool));
    return add_tenants(snapshot);
}

static XStatus take(Snapshot *snapshot, XMem *pool) {
    for (int which = 0; which < COUNTERS; which++)
        snapshot->counters[which] = xm_pool_stat(pool, (XMemStat)which);
    ledger_lock();
    XStatus status = survey(snapshot, pool);
    ledger_unlock();
    return status;
}

static void destroy(Snapshot *snapshot) {
    for (size_t i = 0; i < snapshot->plot_count; i++) {
        for (Tenant *tenant = snapshot->plots[i].tenants, *next = NULL; tenant; tenant = next) {
            next = tenant->next;
            free(tenant->name);
            free(tenant);
        }
    }
    free(snapshot->plots);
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
