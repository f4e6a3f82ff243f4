#include "transfer/slots.h"

#include <string.h>

#include "base/thread.h"
#include "device/pinned.h"

static struct {
    pthread_mutex_t lock;
    pthread_cond_t returned;
    size_t pinned;  /* slots that exist */
    size_t pinning; /* and that are being made */
    bool refused;   /* since the latest transfer began */
    size_t idle_count;
    Slot idle[MOST_SLOTS]; /* in the order of their return */
} ring = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* Under the lock, which it lets go while it pins. */
static bool pin_slot(Slot *slot, size_t enough) {
    if (ring.refused || ring.pinned + ring.pinning >= min_size(enough, MOST_SLOTS))
        return false;
    ring.pinning++;
    pthread_mutex_unlock(&ring.lock);
    void *memory = NULL;
    bool pinned = pinned_allocate(SLOT_BYTES, &memory) == XM_OK;
    lock_briefly(&ring.lock);
    ring.pinning--;
    ring.pinned += pinned;
    ring.refused = !pinned;
    *slot = (Slot){memory};
    return pinned;
}

bool slots_prepare(void) {
    lock_briefly(&ring.lock);
    ring.refused = false;
    Slot slot;
    if (ring.pinned == 0 && pin_slot(&slot, MOST_SLOTS))
        ring.idle[ring.idle_count++] = slot;
    bool any = ring.pinned > 0;
    pthread_mutex_unlock(&ring.lock);
    return any;
}

static Slot remove_idle(size_t index) {
    Slot slot = ring.idle[index];
    memmove(&ring.idle[index], &ring.idle[index + 1], (--ring.idle_count - index) * sizeof slot);
    return slot;
}

/* Of the slots known to be ready, the last returned is the likeliest to be in a cache still. */
static bool take_ready(Slot *slot, size_t enough) {
    for (size_t index = ring.idle_count; index-- > 0;) {
        if (stamp_passed(ring.idle[index].last_use)) {
            *slot = remove_idle(index);
            return true;
        }
    }
    if (ring.idle_count == 0 || (ring.pinned < enough && !stamp_poll(ring.idle[0].last_use)))
        return false;
    *slot = remove_idle(0);
    return true;
}

bool slot_take(Slot *slot, size_t enough, bool needed) {
    lock_briefly(&ring.lock);
    bool taken = take_ready(slot, enough) || pin_slot(slot, enough);
    while (!taken && needed && ring.idle_count == 0)
        pthread_cond_wait(&ring.returned, &ring.lock);
    if (!taken && ring.idle_count > 0) {
        *slot = remove_idle(0);
        taken = true;
    }
    pthread_mutex_unlock(&ring.lock);
    return taken;
}

void slot_give(Slot slot) {
    lock_briefly(&ring.lock);
    ring.idle[ring.idle_count++] = slot;
    pthread_mutex_unlock(&ring.lock);
    pthread_cond_signal(&ring.returned);
}
