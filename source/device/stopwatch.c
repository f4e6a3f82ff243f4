#include "device/stopwatch.h"

#include "base/clock.h"
#include "base/lock_order.h"

/* A host that is further ahead of its GPU than this is made to wait. */
enum { LAPS = 1024 };

typedef struct {
    void *start, *stop;
    _Atomic uint64_t *total;
} Lap;

/* A ring for each device, since its events serve no other. */
typedef struct {
    const Device *device;
    size_t begun, collected;
    Lap laps[LAPS];
} Track;

static Track tracks[MAX_DEVICES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_tracks(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_tracks(void) {
    pthread_mutex_unlock(&lock);
}

static void forget_laps(void) {
    for (Track *track = tracks; track < tracks + MAX_DEVICES; track++)
        track->collected = track->begun;
    unlock_tracks();
}

AT_FORK(LOCK_STOPWATCH, lock_tracks, unlock_tracks, forget_laps)

static void collect(Track *track) {
    for (; track->collected < track->begun; track->collected++) {
        const Lap *lap = &track->laps[track->collected % LAPS];
        if (!track->device->backend->event_passed(track->device, lap->stop))
            return;
        if (lap->total)
            *lap->total += track->device->backend->timers_apart(track->device, lap->start, lap->stop);
    }
}

static XStatus time_on_stream(Track *track, _Atomic uint64_t *total, XStream *stream, const Fence *fence) {
    Queue queue = stream_queue(stream);
    const Backend *backend = queue.device->backend;
    Lap *lap = &track->laps[track->begun % LAPS];
    track->device = queue.device;
    if (track->begun - track->collected == LAPS) {
        TRY(backend->event_sync(queue.device, lap->stop));
        collect(track);
    }
    if (!lap->start)
        TRY(backend->timer_create(queue.device, &lap->start));
    if (!lap->stop)
        TRY(backend->timer_create(queue.device, &lap->stop));
    TRY(backend->event_record(queue, lap->start));
    TRY(fence_wait(stream, fence));
    TRY(backend->event_record(queue, lap->stop));
    lap->total = total;
    track->begun++;
    return XM_OK;
}

static XStatus time_on_host(_Atomic uint64_t *total, XStream *stream, const Fence *fence) {
    uint64_t start = nanoseconds_now();
    XStatus status = fence_wait(stream, fence);
    *total += nanoseconds_now() - start;
    return status;
}

XStatus stopwatch_wait(_Atomic uint64_t *total, XStream *stream, const Fence *fence) {
    if (fence_is_behind(stream, fence))
        return XM_OK;
    if (fence_blocks_thread(stream, fence))
        return time_on_host(total, stream, fence);
    lock_tracks();
    XStatus status = time_on_stream(&tracks[device_index(stream_queue(stream).device)], total, stream, fence);
    unlock_tracks();
    return status;
}

void stopwatch_collect(void) {
    lock_tracks();
    for (Track *track = tracks; track < tracks + MAX_DEVICES; track++)
        collect(track);
    unlock_tracks();
}

void stopwatch_forget(const _Atomic uint64_t *total) {
    lock_tracks();
    for (Track *track = tracks; track < tracks + MAX_DEVICES; track++)
        for (size_t lap = track->collected; lap < track->begun; lap++)
            if (track->laps[lap % LAPS].total == total)
                track->laps[lap % LAPS].total = NULL;
    unlock_tracks();
}
