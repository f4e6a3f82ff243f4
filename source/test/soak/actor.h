/* One thread of the soak: what it has, and what it can do. An action registers itself, as a test does:
 *
 *     ACTION(read_a_view, 6) {
 *         return view_check(any_view(actor));
 *     }
 *
 * It runs in a scope, with at least one item and room for one more, and returns whether it has succeeded. */
#ifndef XMEM_TEST_SOAK_ACTOR_H
#define XMEM_TEST_SOAK_ACTOR_H

#include <pthread.h>

#include "test/soak/loop.h"
#include "test/soak/model.h"
#include "test/support/by_hand.h"

enum { MOST_ITEMS = 40, MOST_RAW = 4, OWN_STREAMS = 3, COMMON_ITEMS = 8, MAIL_SLOTS = 4, MOST_ACTIONS = 64 };

/* What the threads share. */
typedef struct {
    Home homes[HOMES];
    const Home *favourite;      /* of the round, so that threads meet there */
    size_t band_odds;           /* of the round: one target in so many is the band */
    Item *common[COMMON_ITEMS]; /* which all may read, and none changes */
    pthread_mutex_t mail_lock;
    Item *mail[MAIL_SLOTS]; /* on their way from one thread to another */
} World;

typedef struct {
    XStream *stream; /* NULL while there is none */
    Queue wrapped;   /* if the stream is the actor's own making */
} OwnStream;

/* A raw block that has one value in all of its bytes, once the work on its stream has run. */
typedef struct {
    const Home *home;
    void *address; /* NULL while there is none */
    size_t bytes;
    uint8_t value;
    XStream *stream; /* NULL on the host */
} RawBlock;

typedef struct {
    CallCounts calls;
    size_t successes[MOST_ACTIONS];
    size_t compacted_bytes; /* that were seen to move */
} Tally;

typedef struct {
    World *world;
    Item *items[MOST_ITEMS];
    size_t item_count;
    Item *band; /* its own rows of a tensor that all threads write */
    RawBlock raw[MOST_RAW];
    OwnStream streams[OWN_STREAMS];
    Loop loop; /* in a pool of its own, since a pool learns one thread's loop */
    Tally *tally;
} Actor;

typedef struct {
    const char *name;
    bool (*run)(Actor *actor);
    size_t weight;
    unsigned backends;
} Action;

void action_register(Action action);

/* All that are registered. */
const Action *actions_all(size_t *count);

#define ACTION_ON(name, weight, backends)                            \
    static bool name(Actor *actor);                                  \
    __attribute__((constructor)) static void register_##name(void) { \
        action_register((Action){#name, name, weight, backends});    \
    }                                                                \
    static bool name(Actor *actor)

#define ACTION(name, weight) ACTION_ON(name, weight, ON_ALL)

/* Runs random actions for about so many calls, and then checks and gives up all that it has. */
void actor_run(Actor *actor, size_t calls);

/* ---- for actions. Choosing a thing excuses the refusals that it can cause ---- */

const Home *any_home(const Actor *actor, size_t room);
Item *any_item(const Actor *actor);
View *any_view(const Actor *actor);

/* The same, or now and then the band; and for a source also a common item. Neither may move or go. */
const View *any_target(const Actor *actor);
const View *any_source(const Actor *actor);

/* Gives the actor an item. False for NULL. */
bool actor_take(Actor *actor, Item *item);

/* Takes one from it. */
void actor_part_with(Actor *actor, const Item *item);

/* Both may fail. A stream's raw blocks go before it. */
bool raw_block_free(RawBlock *block);
bool own_stream_free(Actor *actor, OwnStream *own);

#endif
