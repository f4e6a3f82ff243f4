#include "transfer/slots.h"

#include <string.h>

#include "base/thread.h"
#include "device/pinned.h"

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t returned;
    size_t pinned;  /* slots that exist */
    size_t pinning; /* and that are being made */
    size_t idle_count;
    Slot idle[MOST_SLOTS]; /* in the order of their return */
} Set;

static Set sets[] = {{PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER},
                     {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}};

/* They are never given back, so both sets take no more than a sixteenth of the host's memory. */
static size_t most_slots(SlotSize size) {
    return clamp_size(device_host()->capacity / 32 / slot_bytes(size), 1,
                      size == SMALL_SLOTS ? MOST_SLOTS : 9);
}

/* Under the lock, which it lets go while it pins. */
static bool pin_slots(SlotSize size, size_t count) {
    Set *set = &sets[size];
    count = min_size(count, most_slots(size) - set->pinned - set->pinning);
    if (count == 0)
        return false;
    set->pinning += count;
    pthread_mutex_unlock(&set->lock);
    void *memory = NULL;
    bool pinned = pinned_allocate(count * slot_bytes(size), &memory) == XM_OK;
    lock_briefly(&set->lock);
    set->pinning -= count;
    for (size_t i = 0; pinned && i < count; i++, set->pinned++)
        set->idle[set->idle_count++] = (Slot){(char *)memory + i * slot_bytes(size)};
    pthread_cond_broadcast(&set->returned);
    return pinned;
}

bool slots_prepare(SlotSize size, size_t wanted) {
    Set *set = &sets[size];
    lock_briefly(&set->lock);
    size_t missing = wanted - min_size(wanted, set->pinned + set->pinning);
    if (!pin_slots(size, missing) && set->pinned == 0)
        pin_slots(size, 1);
    bool any = set->pinned > 0;
    pthread_mutex_unlock(&set->lock);
    return any;
}

/* The idle slot to take, or MOST_SLOTS if all are busy with other streams' copies, which may be far off. */
static size_t choose_idle(const Set *set, const XStream *stream) {
    size_t own = 0;
    size_t oldest_own = MOST_SLOTS;
    /* Of the slots known to be ready, the last returned is the likeliest to be in a cache still. */
    for (size_t index = set->idle_count; index-- > 0;) {
        if (stamp_passed(set->idle[index].last_use))
            return index;
        if (same_stream(set->idle[index].last_use, stream_now(stream))) {
            own++;
            oldest_own = index;
        }
    }
    if (own >= SLOTS_A_STREAM)
        return oldest_own;
    for (size_t index = 0; index < set->idle_count; index++)
        if (stamp_poll(set->idle[index].last_use))
            return index;
    return MOST_SLOTS;
}

bool slot_take(SlotSize size, Slot *slot, const XStream *stream, bool needed) {
    Set *set = &sets[size];
    lock_briefly(&set->lock);
    size_t index = choose_idle(set, stream);
    if (index == MOST_SLOTS && needed) {
        pin_slots(size, 1);
        while (set->idle_count == 0)
            pthread_cond_wait(&set->returned, &set->lock);
        index = choose_idle(set, stream) % MOST_SLOTS;
    }
    if (index < MOST_SLOTS) {
        *slot = set->idle[index];
        memmove(&set->idle[index], &set->idle[index + 1], (--set->idle_count - index) * sizeof *slot);
    }
    pthread_mutex_unlock(&set->lock);
    return index < MOST_SLOTS;
}

void slot_give(SlotSize size, Slot slot) {
    Set *set = &sets[size];
    lock_briefly(&set->lock);
    set->idle[set->idle_count++] = slot;
    pthread_mutex_unlock(&set->lock);
    pthread_cond_signal(&set->returned);
}
