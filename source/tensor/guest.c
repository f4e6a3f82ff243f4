#include "tensor/guest.h"

#include "device/disk_view.h"
#include "spill/spill.h"
#include "tensor/away.h"
#include "tensor/snapshot.h"

static Buffer *buffer_of(const XTensor *guest) {
    return guest->storage->data.buffer;
}

/* ---- joining and leaving ---- */

/* A watcher may be given an address in any tier. */
static XStatus prepare(XMem *pool) {
    ASSERT(pool->spill && pool_options(pool)->placement);
    Disk *disk = arena_disk(pool_last_tier(pool)->arena);
    return disk ? disk_open_view(disk) : XM_OK;
}

XTensor *guest_admit(XMem *pool, size_t bytes, Watcher *watcher) {
    ASSERT(bytes > 0);
    if (prepare(pool) != XM_OK)
        return NULL;
    XTensor *guest = tensor_new(pool, XM_U8, 1, &(int64_t){(int64_t)bytes});
    if (!guest)
        return NULL;
    Buffer *buffer = buffer_of(guest);
    buffers_lock(pool);
    buffer->residence->watcher = watcher;
    if (buffer_is_away(buffer)) /* another thread was quick */
        residence_tell_watchers(buffer->residence);
    else
        spill_note_filling(buffer, marks_new(1));
    buffers_unlock(pool);
    return guest;
}

static bool is_below(const XMem *tier, const XMem *pool) {
    while (pool->spill)
        if ((pool = pool->spill->to) == tier)
            return true;
    return false;
}

/* Moves a twin down its data's backings, as far as they have its values, until it is in a tier below `pool`.
 * Returns the buffer that it ends in. */
static const Buffer *descend(Storage *twin, const XMem *pool) {
    const XMem *held = storage_lock(twin);
    for (const Residence *own; !is_below(twin->pool, pool) && (own = twin->data.buffer->residence) &&
                               own->saved && !own->departing;)
        storage_move(twin, (Place){own->backing.buffer, own->backing.start + twin->data.start});
    buffers_unlock(held);
    return twin->data.buffer;
}

/* Takes a twin in a file that is only read over to another pool on disk. */
static XStatus share_file(Storage *twin, XMem *to) {
    const XMem *from = twin->pool;
    const char *address = place_address(twin->data);
    Disk *file = disk_at(address);
    Buffer *buffer = buffer_in_file(to, file, (size_t)(address - disk_address(file, 0)), twin->bytes);
    if (!buffer)
        return noted_cause()->status;
    buffers_lock_both(from, to);
    storage_move(twin, (Place){buffer});
    buffers_unlock_both(from, to);
    return XM_OK;
}

static XStatus bring_below(Storage *twin, XMem *pool) {
    const Buffer *data = descend(twin, pool);
    if (is_below(twin->pool, pool))
        return XM_OK;
    bool is_in_file = data->read_only && twin->pool->traits.on_disk;
    return is_in_file && pool_last_tier(pool)->traits.on_disk ? share_file(twin, pool_last_tier(pool))
                                                              : twin_copy_into(pool->spill->to, twin);
}

/* Locked. */
static Buffer *last_backing(Buffer *buffer) {
    while (buffer->residence && buffer->residence->backing.buffer)
        buffer = buffer->residence->backing.buffer;
    return buffer;
}

static XStatus settle_away(XTensor *guest, XMem *pool, Watcher *watcher) {
    TRY(prepare(pool));
    TRY(bring_below(guest->storage, pool));
    TRY(away_raise(guest->storage, pool));
    Buffer *buffer = buffer_of(guest);
    buffers_lock(pool);
    const Buffer *last = last_backing(buffer);
    XStatus status = last->pool->traits.on_disk ? disk_open_view(disk_at(last->address)) : XM_OK;
    if (status == XM_OK) {
        buffer->residence->watcher = watcher;
        residence_tell_watchers(buffer->residence);
    }
    buffers_unlock(pool);
    return status;
}

/* A guest's own buffer must stay private, where any other may be shared as it lies. */
XTensor *guest_adopt(XMem *pool, const XTensor *source, Watcher *watcher) {
    ASSERT(source->row_major && tensor_bytes(source) > 0);
    const XMem *from = tensor_place(source);
    bool is_guest = from->spill && pool_options(from)->placement;
    XTensor *guest = is_guest ? tensor_snapshot(source) : tensor_clone(source);
    return guest ? tensor_if_ok(guest, settle_away(guest, pool, watcher)) : NULL;
}

void guest_end(XTensor *guest) {
    const XMem *pool = storage_lock(guest->storage);
    residence_leave_home(buffer_of(guest)->residence);
    buffer_of(guest)->residence->watcher = NULL;
    buffers_unlock(pool);
    xm_release(guest);
}

/* ---- use ---- */

XStatus guests_acquire(Use *uses, size_t count, XStream *stream, size_t work) {
    ASSERT(count > 0);
    TRY(uses_acquire(uses, count, stream));
    const XMem *pool = uses->hold.buffer->pool;
    buffers_lock(pool);
    spill_note_work(pool->spill, work);
    for (const Use *use = uses; use < uses + count; use++) {
        Residence *residence = use->hold.buffer->residence;
        if (residence->home.buffer)
            residence->watcher->moved(residence->watcher, use->data, false);
        residence_leave_home(residence);
    }
    buffers_unlock(pool);
    return XM_OK;
}

size_t guests_set_limit(XMem *pool, size_t limit) {
    spill_set_limit(pool->spill, limit);
    return pool->traits.limit;
}

XStatus guest_read(const XTensor *guest, void *into) {
    Buffer *buffer = buffer_of(guest);
    XMem *foreign = pool_foreign(pool_device(buffer->pool));
    if (!foreign)
        return noted_cause()->status;
    TRY(stream_check_ready(stream_current(pool_device(foreign))));
    Move move;
    (void)move_begin(&move, foreign, 1, 0);
    move.parts[move_add(&move, TO_ADDRESS, buffer->bytes, NULL, NULL)].to = into;
    buffers_lock(buffer->pool);
    move_read(&move, 0, (Place){buffer});
    buffers_unlock(buffer->pool);
    XStatus status = move_copy(&move);
    Fence done = {{move.legs->done}};
    move_finish(&move);
    return status == XM_OK ? fence_wait(NULL, &done) : status;
}

/* ---- loans at home ---- */

static bool shares_backing(const Buffer *guest) {
    bool shares = false;
    buffers_lock(guest->pool);
    const Buffer *home = guest->residence->home.buffer;
    for (const Buffer *buffer = guest; buffer->residence && (buffer = buffer->residence->backing.buffer);)
        shares |= buffer->read_only || buffer->stray_readers || buffer->refs > 1U + (buffer == home);
    buffers_unlock(guest->pool);
    return shares;
}

/* For one that is away, and pinned. */
static XStatus replace_backing(const XTensor *guest) {
    Buffer *buffer = buffer_of(guest);
    XTensor *twin = tensor_twin(guest, false);
    if (!twin)
        return noted_cause()->status;
    XStatus status = twin_copy_into(pool_last_tier(buffer->pool), twin->storage);
    if (status == XM_OK && (status = away_raise(twin->storage, buffer->pool->spill->to)) == XM_OK) {
        buffers_lock(buffer->pool);
        residence_set_backing(buffer->residence, twin->storage->data, true);
        buffers_unlock(buffer->pool);
    }
    xm_release(twin);
    return status;
}

/* For one that is away, and pinned. Leaves all its backings so that can be, or after a failure none. */
static XStatus send_backings_away(const Buffer *buffer) { // NOLINT(misc-no-recursion): once for each tier
    Buffer *backing = buffer->residence->backing.buffer;
    if (!backing->residence)
        return XM_OK;
    TRY(spill_send_away(backing));
    XStatus status = send_backings_away(backing);
    if (status != XM_OK) {
        buffers_lock(backing->pool);
        residence_unpin(backing->residence);
        buffers_unlock(backing->pool);
    }
    return status;
}

/* Locked. */
static void unpin_in_all_tiers(Buffer *buffer) {
    for (; buffer && buffer->residence; buffer = buffer->residence->backing.buffer)
        residence_unpin(buffer->residence);
}

/* NULL on a GPU, which cannot follow the address of a disk's view. */
static const char *address_for_host(const Buffer *guest) {
    return device_is_host(pool_device(guest->pool)) && guest->residence->home.buffer
               ? place_address(guest->residence->home)
               : NULL;
}

/* For one that is pinned in all tiers. */
static XStatus begin_loan(Buffer *buffer) {
    buffers_lock(buffer->pool);
    const Buffer *home = buffer->residence->home.buffer;
    const char *address = address_for_host(buffer);
    Fence earlier = home->writes;
    fence_join(&earlier, &home->reads);
    buffers_unlock(buffer->pool);
    TRY(fence_wait(stream_current(pool_device(buffer->pool)), &earlier));
    return disk_begin_loan(address);
}

XStatus guest_send_home(const XTensor *guest) {
    Buffer *buffer = buffer_of(guest);
    TRY(spill_send_away(buffer));
    XStatus status = shares_backing(buffer) ? replace_backing(guest) : XM_OK;
    if (status == XM_OK)
        status = send_backings_away(buffer);
    buffers_lock(buffer->pool);
    residence_tell_watchers(buffer->residence);
    if (status != XM_OK)
        residence_unpin(buffer->residence);
    buffers_unlock(buffer->pool);
    if (status == XM_OK && (status = begin_loan(buffer)) != XM_OK) {
        buffers_lock(buffer->pool);
        unpin_in_all_tiers(buffer);
        buffers_unlock(buffer->pool);
    }
    return status;
}

void guest_recall(const XTensor *guest) {
    Buffer *buffer = buffer_of(guest);
    const XMem *pool = buffer->pool;
    Stamp now = stream_now(stream_current(pool_device(pool)));
    buffers_lock(pool);
    const char *address = address_for_host(buffer);
    buffers_unlock(pool);
    disk_end_loan(address, buffer->bytes);
    buffers_lock(pool);
    if (buffer->residence->home.buffer)
        buffer_stamp(buffer->residence->home.buffer, XM_WRITE, now);
    unpin_in_all_tiers(buffer);
    buffers_unlock(pool);
}
