/* The staging ring: a bounded set of pinned slots that all transfers share. They are pinned as needed. */
#ifndef XMEM_TRANSFER_SLOTS_H
#define XMEM_TRANSFER_SLOTS_H

#include "base/size.h"
#include "device/stream.h"

#define SLOT_BYTES (2 * MIB)
enum { MOST_SLOTS = 48, SLOTS_A_STREAM = 3 };

typedef struct {
    char *memory;
    Stamp last_use; /* the taker waits for it, and sets it again */
} Slot;

/* Pins slots, in one go, until there are `wanted`. Returns whether there is any, which there is not where the
 * system refuses to pin. */
bool slots_prepare(size_t wanted);

/* The slot that is ready soonest for a copy on `stream`. If all are taken, it waits for one or, unless
 * `needed`, returns false. Whoever holds a slot never needs one. */
bool slot_take(Slot *slot, const XStream *stream, bool needed);
void slot_give(Slot slot);

#endif
