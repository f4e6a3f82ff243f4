/* Spilling, as the rest of the library sees it. Each buffer of a pool that spills has a residence. While its
 * data is away the buffer has no block, and the pool counts it as an empty one. Storages notice nothing.
 *
 * The ledger's lock guards all of it, and functions here are called under that lock where nothing else is
 * said. Those marked "may unlock" return with it held again. */
#ifndef XMEM_TENSOR_SPILL_SPILL_H
#define XMEM_TENSOR_SPILL_SPILL_H

#include "tensor/acquire.h"

typedef struct Ring {
    struct Ring *older, *newer;
} Ring;

typedef struct Residence {
    Ring link;
    Buffer *buffer;
    Place stash;        /* in `spill_to`. It outlasts a write, for the next copy */
    const void *holder; /* the thread that began the buffer's latest hold, */
    uint32_t own_holds; /* which has at least so many of the present ones */
    uint32_t pins;      /* those of the buffer's holds that let it be compacted */
    bool away;
    bool saved;     /* the stash has its present values */
    bool moving;    /* a thread is starting a copy of it, which takes a moment and calls no user's code */
    bool locked;    /* as its pool has it counted */
    bool travelled; /* since its last use */
    struct {
        uint64_t pass;         /* of its latest use, or else of its making */
        uint64_t written_pass; /* 0 for none */
        uint32_t born;         /* the moment in that pass */
        uint32_t first, last;  /* its visits in that pass, or NO_VISIT */
        uint32_t expected;     /* the visit of the schedule that should be its next, or NO_VISIT */
        bool used;
    } track;
} Residence;

static inline bool buffer_is_away(const Buffer *buffer) {
    return buffer->residence && buffer->residence->away;
}

/* Whether it has to be brought back before it is held. */
static inline bool buffer_is_absent(const Buffer *buffer) {
    return buffer->residence && (buffer->residence->away || buffer->residence->moving);
}

/* Where the data can be read now, without bringing it back. */
static inline Place place_at_hand(Place place) {
    while (buffer_is_away(place.buffer)) {
        Place stash = place.buffer->residence->stash;
        place = (Place){stash.buffer, stash.start + place.start};
    }
    return place;
}

/* Gives a new record a residence, if there is memory for one. Not under the lock. */
bool spill_prepare(Buffer *buffer);

/* From the first call on, the data of a buffer that has a residence may be spilled. The second is for a
 * buffer that dies, and needs the lock only after the first. */
void spill_admit(Buffer *buffer);
void spill_dismiss(Buffer *buffer);

/* Follows each change of any buffer's locks. The second gives the bytes that are locked or raw in a pool that
 * spills. */
void spill_note_locks(const Buffer *buffer);
size_t spill_fixed_bytes(const XMem *pool);

/* A buffer of `pool` that begins away, with one reference; not under the lock. spill_adopt gives it its data,
 * which lies in the pool's `spill_to`. */
XStatus spill_new_away(XMem *pool, size_t bytes, Buffer **buffer);
void spill_adopt(Buffer *buffer, Place stash);

/* Two threads that each kept some data in a pool while they made room for more could wait for each other, so
 * they take turns. If another has the turn of the buffer's pool, this only lets it go on, and returns false.
 * May unlock then. A thread has one turn at most, which serves for all that it does meanwhile. */
typedef struct {
    Spill *taken;
} Turn;
bool spill_take_turn(Buffer *buffer, Turn *turn);
void spill_end_turn(Turn turn);

/* Brings back the buffers in the uses' holds, which have not begun, so that all are there at once; or only
 * lets another thread get on with its own. So the caller looks again, and sets the holds anew. May unlock. */
XStatus spill_bring_back(Use *uses, size_t count);

/* Sends it away and brings it back, so that it lies in a segment of its own size. May unlock. */
XStatus spill_regroup(Buffer *buffer);

/* Notes a use by the entry of the gate that has this mark. Returns whether a copy may still delay it. */
bool spill_note_use(Buffer *buffer, XAccess access, uint64_t mark);

/* Starts the copies that the schedule has due. What cannot be done now is left to the call that needs it. Not
 * under the lock. */
void spill_advance(const XMem *pool);

/* In a forked child. */
void spill_forget_other_threads(const XMem *pool);

#endif
