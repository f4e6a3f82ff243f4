#include "tensor/guest.h"

#include "spill/spill.h"

static Buffer *buffer_of(const XTensor *guest) {
    return guest->storage->data.buffer;
}

XTensor *guest_admit(XMem *pool, size_t bytes, Watcher *watcher) {
    ASSERT(pool->spill && !pool->spill->to->spill && pool_options(pool)->placement && bytes > 0);
    XTensor *guest = tensor_new(pool, XM_U8, 1, &(int64_t){(int64_t)bytes});
    if (!guest)
        return NULL;
    Buffer *buffer = buffer_of(guest);
    buffers_lock(pool);
    buffer->residence->watcher = watcher;
    if (buffer_is_away(buffer)) /* another thread was quick */
        residence_tell_watcher(buffer->residence);
    else
        spill_note_filling(buffer, marks_new(1));
    buffers_unlock(pool);
    return guest;
}

void guest_end(XTensor *guest) {
    const XMem *pool = storage_lock(guest->storage);
    residence_unlock_home(buffer_of(guest)->residence);
    buffer_of(guest)->residence->watcher = NULL;
    buffers_unlock(pool);
    xm_release(guest);
}

XStatus guests_acquire(Use *uses, size_t count, XStream *stream, size_t work) {
    ASSERT(count > 0);
    TRY(uses_acquire(uses, count, stream));
    const XMem *pool = uses->hold.buffer->pool;
    buffers_lock(pool);
    spill_note_work(pool->spill, work);
    for (const Use *use = uses; use < uses + count; use++) {
        Residence *residence = use->hold.buffer->residence;
        if (residence->home)
            residence->watcher->moved(residence->watcher, use->data, false);
        residence_unlock_home(residence);
    }
    buffers_unlock(pool);
    return XM_OK;
}

size_t guests_set_limit(XMem *pool, size_t limit) {
    spill_set_limit(pool->spill, limit);
    return pool->traits.limit;
}

XStatus guest_send_home(const XTensor *guest) {
    Buffer *buffer = buffer_of(guest);
    TRY(spill_send_away(buffer));
    buffers_lock(buffer->pool);
    const Buffer *home = buffer->residence->home;
    Fence earlier = home ? home->writes : (Fence){0};
    if (home)
        fence_join(&earlier, &home->reads);
    buffers_unlock(buffer->pool);
    XStatus status = fence_wait(stream_current(pool_device(buffer->pool)), &earlier);
    if (status != XM_OK)
        guest_recall(guest);
    return status;
}

void guest_recall(const XTensor *guest) {
    Buffer *buffer = buffer_of(guest);
    Stamp now = stream_now(stream_current(pool_device(buffer->pool)));
    buffers_lock(buffer->pool);
    if (buffer->residence->home)
        buffer_stamp(buffer->residence->home, XM_WRITE, now);
    residence_unpin(buffer->residence);
    buffers_unlock(buffer->pool);
}
