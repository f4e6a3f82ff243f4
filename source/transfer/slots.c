#include "transfer/slots.h"

#include <string.h>

#include "base/thread.h"
#include "device/pinned.h"

static struct {
    pthread_mutex_t lock;
    pthread_cond_t returned;
    size_t pinned;  /* slots that exist */
    size_t pinning; /* and that are being made */
    size_t idle_count;
    Slot idle[MOST_SLOTS]; /* in the order of their return */
} ring = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* They are never given back, so they take no more than a sixteenth of the host's memory. */
static size_t most_slots(void) {
    return clamp_size(device_host()->capacity / 16 / SLOT_BYTES, SLOTS_A_STREAM, MOST_SLOTS);
}

/* Under the lock, which it lets go while it pins. */
static bool pin_slots(size_t count) {
    count = min_size(count, most_slots() - ring.pinned - ring.pinning);
    if (count == 0)
        return false;
    ring.pinning += count;
    pthread_mutex_unlock(&ring.lock);
    void *memory = NULL;
    bool pinned = pinned_allocate(count * SLOT_BYTES, &memory) == XM_OK;
    lock_briefly(&ring.lock);
    ring.pinning -= count;
    for (size_t i = 0; pinned && i < count; i++, ring.pinned++)
        ring.idle[ring.idle_count++] = (Slot){(char *)memory + i * SLOT_BYTES};
    pthread_cond_broadcast(&ring.returned);
    return pinned;
}

bool slots_prepare(size_t wanted) {
    lock_briefly(&ring.lock);
    size_t missing = wanted - min_size(wanted, ring.pinned + ring.pinning);
    if (!pin_slots(missing) && ring.pinned == 0)
        pin_slots(1);
    bool any = ring.pinned > 0;
    pthread_mutex_unlock(&ring.lock);
    return any;
}

/* The idle slot to take, or MOST_SLOTS if all are busy with other streams' copies, which may be far off. */
static size_t choose_idle(const XStream *stream) {
    size_t own = 0;
    size_t oldest_own = MOST_SLOTS;
    /* Of the slots known to be ready, the last returned is the likeliest to be in a cache still. */
    for (size_t index = ring.idle_count; index-- > 0;) {
        if (stamp_passed(ring.idle[index].last_use))
            return index;
        if (same_stream(ring.idle[index].last_use, stream_now(stream))) {
            own++;
            oldest_own = index;
        }
    }
    if (own >= SLOTS_A_STREAM)
        return oldest_own;
    for (size_t index = 0; index < ring.idle_count; index++)
        if (stamp_poll(ring.idle[index].last_use))
            return index;
    return MOST_SLOTS;
}

bool slot_take(Slot *slot, const XStream *stream, bool needed) {
    lock_briefly(&ring.lock);
    size_t index = choose_idle(stream);
    if (index == MOST_SLOTS && needed) {
        pin_slots(1);
        while (ring.idle_count == 0)
            pthread_cond_wait(&ring.returned, &ring.lock);
        index = choose_idle(stream) % MOST_SLOTS;
    }
    if (index < MOST_SLOTS) {
        *slot = ring.idle[index];
        memmove(&ring.idle[index], &ring.idle[index + 1], (--ring.idle_count - index) * sizeof *slot);
    }
    pthread_mutex_unlock(&ring.lock);
    return index < MOST_SLOTS;
}

void slot_give(Slot slot) {
    lock_briefly(&ring.lock);
    ring.idle[ring.idle_count++] = slot;
    pthread_mutex_unlock(&ring.lock);
    pthread_cond_signal(&ring.returned);
}
