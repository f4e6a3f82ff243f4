/* Actions that make, switch, hold up, wait for and free streams. */
#include <time.h>

#include "test/soak/actor.h"

static bool own_stream_new(OwnStream *own) {
    if (random_below(3) != 0) {
        int dev_id = random_below(4) == 0 ? peer_device() : test_device();
        *own = (OwnStream){MADE(xm_stream_new(dev_id))};
        return own->stream != NULL;
    }
    own->wrapped = own_queue_new();
    own->stream = MADE(xm_stream_wrap(test_device(), own->wrapped.handle));
    if (!own->stream)
        own_queue_destroy(own->wrapped);
    return own->stream != NULL;
}

bool own_stream_free(Actor *actor, OwnStream *own) {
    for (RawBlock *block = actor->raw; block < actor->raw + MOST_RAW; block++)
        if (block->address && block->stream == own->stream && !raw_block_free(block))
            return false;
    if (!DONE(xm_stream_free(own->stream)))
        return false;
    if (own->wrapped.handle)
        own_queue_destroy(own->wrapped);
    *own = (OwnStream){0};
    return true;
}

ACTION_ON(switch_stream, 90, ON_DEVICES) {
    if (random_below(8) == 0)
        return DONE(xm_stream_set_current(xm_stream_default(test_device())));
    OwnStream *own = &actor->streams[random_below(OWN_STREAMS)];
    return (own->stream || own_stream_new(own)) && DONE(xm_stream_set_current(own->stream));
}

ACTION_ON(free_a_stream, 5, ON_DEVICES) {
    OwnStream *own = &actor->streams[random_below(OWN_STREAMS)];
    return own->stream && own_stream_free(actor, own);
}

static void dawdle(void *unused) {
    (void)unused;
    nanosleep(&(struct timespec){.tv_nsec = 300000}, NULL);
}

/* A real GPU would else be done with each small task before the next call. The simulated one is always late.
 */
ACTION_ON(hold_up_the_stream, 25, ON_GPU) {
    (void)actor;
    return DONE(xm_stream_call(xm_stream_current(test_device()), dawdle, NULL));
}

ACTION_ON(wait_for_the_stream, 4, ON_DEVICES) {
    (void)actor;
    return DONE(xm_stream_sync(xm_stream_current(test_device())));
}

ACTION(wait_for_a_device, 2) {
    int dev_id = home_device(any_home(actor, 1));
    return DONE(xm_sync(dev_id));
}
