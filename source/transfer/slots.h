/* Staging slots: bounded sets of pinned memory that all transfers share, one for small transfers and one for
 * large. They are pinned as needed. */
#ifndef XMEM_TRANSFER_SLOTS_H
#define XMEM_TRANSFER_SLOTS_H

#include "base/size.h"
#include "device/stream.h"

typedef enum { SMALL_SLOTS, LARGE_SLOTS } SlotSize;

/* MOST_SLOTS is for the small ones. One stream's copies queue in SLOTS_A_STREAM before it waits for one. */
enum { MOST_SLOTS = 24, SLOTS_A_STREAM = 4 };

static inline size_t slot_bytes(SlotSize size) {
    return size == SMALL_SLOTS ? MIB + 64 * KIB : 8 * MIB;
}

typedef struct {
    char *memory;
    Stamp last_use; /* the taker waits for it, and sets it again */
} Slot;

/* Pins slots, in one go, until there are `wanted`. Returns whether there is any, which there is not where the
 * system refuses to pin. */
bool slots_prepare(SlotSize size, size_t wanted);

/* The slot that is ready soonest for a copy on `stream`. If all are taken, it waits for one or, unless
 * `needed`, returns false. Whoever holds a slot never needs one. */
bool slot_take(SlotSize size, Slot *slot, const XStream *stream, bool needed);
void slot_give(SlotSize size, Slot slot);

#endif
