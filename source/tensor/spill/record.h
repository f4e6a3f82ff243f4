/* The inside of a pool's spilling, for this folder alone. The rules of spill.h hold. */
#ifndef XMEM_TENSOR_SPILL_RECORD_H
#define XMEM_TENSOR_SPILL_RECORD_H

#include "tensor/spill/schedule.h"
#include "tensor/spill/spill.h"

typedef struct {
    Residence *latest; /* whose latest visit this is, while it lives */
    uint32_t before;   /* its last visit in the pass before, if this is its first since; or NO_VISIT */
} Visitor;

/* The pass under way. */
typedef struct {
    Visit *visits;
    Visitor *visitors;
    size_t count, room;
    size_t earlier_count; /* of the pass before */
    uint32_t moments;
    uint64_t mark; /* of the gate's entry that made the latest moment */
    bool is_kept;  /* from the first xm_pool_step on, unless it grows too long */
} History;

/* What the pass under way should be like. */
typedef struct {
    Visit *visits;
    Residence **expected; /* at each visit, as far as is known */
    size_t count, budget;
    Schedule schedule;
    size_t cursor;     /* the visit that should come next */
    size_t next_fetch; /* the first that has not been started */
    size_t surprises;  /* since the last use that was expected */
} Forecast;

struct Spill {
    XMem *pool, *to;
    Ring staying; /* by their latest use */
    Ring due;     /* those that the schedule sends away, */
    Ring leaving; /* and the same once their copies have been started. They stay until their room is needed */
    Ring away;
    bool turn_taken;
    uint64_t pass; /* from 1 */
    History history;
    Forecast forecast;
    size_t locked_bytes, away_bytes, out_bytes, in_bytes, misses;
};

static inline Spill *spill_of(const Residence *residence) {
    return pool_traits(residence->buffer->pool)->spill;
}

static inline size_t room_of(const Residence *residence) {
    return round_up(residence->buffer->bytes, pool_traits(residence->buffer->pool)->step);
}

/* ---- residence.c ---- */

#define FOR_EACH_RESIDENCE(residence, ring)                                                  \
    for (Residence * (residence) = (Residence *)(ring)->newer; &(residence)->link != (ring); \
         (residence) = (Residence *)(residence)->link.newer)

/* Takes it out of any ring, and makes it the newest of this one. */
void residence_list(Residence *residence, Ring *ring);

/* A pin keeps it alive, and from being evicted. */
void residence_pin(Residence *residence);
void residence_unpin(Residence *residence);

/* Whether this thread surely has a hold or a pin on it. */
bool residence_is_held_by_caller(const Residence *residence);

void residence_set_stash(Residence *residence, Place stash);

/* ---- travel.c ---- */

/* Pinned residences that travel as one: a large one alone, or many small ones. */
enum { MOST_IN_A_PARTY = 256 };
typedef struct {
    size_t count, bytes;
    Residence *members[MOST_IN_A_PARTY];
} Party;

/* The list is long, and is left unset. */
static inline void party_begin(Party *party) {
    party->count = party->bytes = 0;
}

/* Pins it and adds it, unless the party is full. */
bool party_add(Party *party, Residence *residence);

/* Unpins all, and empties the party. */
void party_disband(Party *party);

/* Each starts the copies of those that need one, beside the computation. May unlock. A party that is fetched
 * `ahead` takes only room that the schedule has freed. */
XStatus party_save(Spill *spill, const Party *party);
XStatus party_fetch(Spill *spill, const Party *party, bool ahead);

/* ---- evict.c ---- */

/* Sends it away, if it is here and idle. May unlock. */
XStatus residence_evict(Residence *residence);

/* Not under the lock. */
XStatus spill_evict(Spill *spill, Eviction whom, size_t tensor_blocks);

/* ---- history.c ---- */

void history_note_use(Spill *spill, Residence *residence, uint64_t mark);
void history_note_death(Spill *spill, const Residence *residence);

/* Links the visits of those that live on to the next pass. Then history_restart begins that. */
void history_close(History *history);
void history_restart(History *history);
void history_free(History *history);

/* ---- forecast.c ---- */

/* Whether there is one, and the pass keeps to it. */
bool forecast_holds(const Forecast *forecast);

/* Returns whether the schedule sends it away after this use. */
bool forecast_note_use(Forecast *forecast, Residence *residence);
void forecast_forget(Forecast *forecast, Residence *residence);
void forecast_free(Forecast *forecast);

#endif
