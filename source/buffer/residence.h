/* The books of a pool that spills: where the data of each buffer is, and when it was used. spill/ decides
 * what moves. While a buffer is away it keeps its record and its pool, so storages notice nothing. */
#ifndef XMEM_BUFFER_RESIDENCE_H
#define XMEM_BUFFER_RESIDENCE_H

#include "buffer/pool.h"
#include "schedule/forecast.h"

/* A clone of a slice takes only part of a buffer. */
typedef struct {
    struct Buffer *buffer;
    size_t start;
} Place;

/* Evicting a buffer that is backed needs no more room in `spill_to`. */
typedef enum { UNSETTLED, UNBACKED, BACKED, LOCKED, AWAY, RESIDENCE_STATES } ResidenceState;

/* Whoever keeps an address of a buffer's data between its uses. It is told under the lock. */
typedef struct Watcher {
    void (*moved)(struct Watcher *self, char *address, bool is_away);
} Watcher;

typedef struct Residence {
    Ring link;
    struct Buffer *buffer;
    ResidenceState state;
    Place backing;      /* in `spill_to`. It outlasts a write, for the next copy, unless others share it */
    bool saved;         /* the backing has its present values */
    bool moving;        /* a thread is starting a copy of it, which takes a moment and calls no user's code */
    bool copied;        /* since its last use */
    Stamp arriving;     /* an unattended copy from a disk that has yet to be confirmed, or 0, */
    Stamp departing;    /* or one to a disk, */
    unsigned failures;  /* and the count of their failures before it */
    uint32_t pins;      /* among the buffer's holds */
    uint32_t own_holds; /* of the holder: it has at least so many */
    pthread_t holder;   /* the thread that began the buffer's latest hold, */
    pthread_t locker;   /* and its latest lock */
    Usage usage;
    Watcher *watcher; /* or NULL */
    Place home;       /* in a tier below, while the watcher has its address */
    struct Residence *lodgers,
        *next_lodger; /* those whose home it is. One that cannot spill is locked instead */
} Residence;

struct Spill {
    XMem *pool, *to;
    Ring staying; /* by their latest use */
    Ring due;     /* those that the schedule sends away, */
    Ring leaving; /* and the same once their copies have been started. They stay until their room is needed */
    Ring away;
    size_t count[RESIDENCE_STATES], bytes[RESIDENCE_STATES];
    size_t largest; /* of its buffers so far */
    History history;
    Forecast forecast;
    bool turn_taken;
    bool is_led;   /* its last pass was ended from the tier above */
    uint64_t mark; /* as a buffer's */
    struct {
        size_t count, bytes; /* the most that any of them asks for */
        bool tight;
    } reservations;
    size_t out_bytes, in_bytes, misses;
    _Atomic uint64_t stall_nanoseconds; /* not under the lock */
};

/* Whether its block is known to hold them. If not, its backing does. */
static inline bool residence_has_values(const Residence *residence) {
    return residence->state != AWAY && !residence->arriving;
}

/* Takes it out of its ring, and makes it the newest of this one. */
static inline void residence_list(Residence *residence, Ring *ring) {
    ring_remove(&residence->link);
    ring_append(ring, &residence->link);
}

static inline Residence *residence_of_usage(Usage *usage) {
    return usage ? (Residence *)((char *)usage - offsetof(Residence, usage)) : NULL;
}

/* Whether this thread surely has a hold on it. */
static inline bool residence_is_held_by_caller(const Residence *residence) {
    return residence->own_holds > 0 && pthread_equal(residence->holder, pthread_self());
}

static inline void residence_note_hold(Residence *residence) {
    residence->own_holds = residence_is_held_by_caller(residence) ? residence->own_holds + 1 : 1;
    residence->holder = pthread_self();
}

#endif
