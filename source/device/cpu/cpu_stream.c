/* A stream on the host is a thread that makes queued calls in order. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/thread.h"
#include "device/cpu/cpu.h"

typedef struct Call {
    void (*function)(void *argument);
    void *argument;
    struct Call *next;
} Call;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Call *first, **end;
    atomic_uint_fast64_t queued, finished;
} CallQueue;

typedef struct {
    CallQueue *_Atomic queue;
    atomic_uint_fast64_t calls; /* it has passed once this many have finished */
} Event;

static void *make_calls(void *argument) {
    CallQueue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    for (;;) {
        while (!queue->first)
            pthread_cond_wait(&queue->changed, &queue->lock);
        Call *call = queue->first;
        pthread_mutex_unlock(&queue->lock);
        call->function(call->argument);
        pthread_mutex_lock(&queue->lock);
        queue->first = call->next;
        if (!queue->first)
            queue->end = &queue->first;
        free(call);
        queue->finished++;
        pthread_cond_broadcast(&queue->changed);
    }
    return NULL;
}

XStatus cpu_stream_create(const Device *device, void **handle) {
    (void)device;
    CallQueue *queue = malloc(sizeof *queue);
    if (!queue)
        return fail_records();
    *queue = (CallQueue){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .end = &queue->first};
    int error = thread_start("xmem stream", make_calls, queue);
    if (error != 0) {
        free(queue);
        return fail(XM_ERR_NO_MEMORY, "the system refuses another thread (error %d)", error);
    }
    *handle = queue;
    return XM_OK;
}

XStatus cpu_call(Queue queue, void (*function)(void *argument), void *argument) {
    CallQueue *calls = queue.handle;
    if (!calls) {
        function(argument);
        return XM_OK;
    }
    Call *call = malloc(sizeof *call);
    if (!call)
        return fail_records();
    *call = (Call){function, argument};
    pthread_mutex_lock(&calls->lock);
    *calls->end = call;
    calls->end = &call->next;
    calls->queued++;
    pthread_cond_broadcast(&calls->changed);
    pthread_mutex_unlock(&calls->lock);
    return XM_OK;
}

XStatus cpu_event_create(const Device *device, void **event) {
    (void)device;
    *event = calloc(1, sizeof(Event));
    return *event ? XM_OK : fail_records();
}

XStatus cpu_event_record(Queue queue, void *event) {
    Event *recorded = event;
    CallQueue *calls = queue.handle;
    recorded->queue = calls;
    recorded->calls = calls->queued;
    return XM_OK;
}

XStatus cpu_event_sync(const Device *device, void *event) {
    (void)device;
    CallQueue *queue = ((Event *)event)->queue;
    uint_fast64_t calls = ((Event *)event)->calls;
    pthread_mutex_lock(&queue->lock);
    while (queue->finished < calls)
        pthread_cond_wait(&queue->changed, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
    return XM_OK;
}

bool cpu_event_passed(const Device *device, void *event) {
    (void)device;
    Event *recorded = event;
    return recorded->queue->finished >= recorded->calls;
}
