#include "test/support/by_hand.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

Queue current_queue(int dev_id) {
    return stream_queue(stream_current(device_find(dev_id)));
}

Queue own_queue_new(void) {
    Queue queue = {device_find(test_device())};
    CHECK_OK(queue.device->backend->stream_create(queue.device, &queue.handle));
    return queue;
}

void own_queue_destroy(Queue queue) {
    queue.device->backend->stream_destroy(queue);
}

void raw_fill(Queue queue, void *address, uint8_t value, size_t bytes) {
    CHECK_MADE(address);
    CHECK_OK(queue.device->backend->fill(queue, address, value, bytes));
}

void raw_write(Queue queue, void *address, const void *values, size_t bytes) {
    CHECK_MADE(address);
    if (device_is_host(queue.device))
        memcpy(address, values, bytes);
    else
        CHECK_OK(
            queue.device->backend->copy(queue, queue.device, device_host(), (Piece){address, values, bytes}));
}

void raw_read(Queue queue, const void *address, void *values, size_t bytes) {
    CHECK_MADE(address);
    if (device_is_host(queue.device)) {
        memcpy(values, address, bytes);
        return;
    }
    CHECK_OK(
        queue.device->backend->copy(queue, device_host(), queue.device, (Piece){values, address, bytes}));
    CHECK_OK(queue.device->backend->stream_sync(queue));
}

void check_raw(Site site, Queue queue, const void *address, const void *expected, size_t bytes) {
    void *values = uncounted_alloc(bytes);
    raw_read(queue, address, values, bytes);
    check_bytes(site, values, expected, bytes);
    free(values);
}

uint8_t *bytes_of(uint8_t value, size_t bytes) {
    return memset(test_buffer(bytes), value, bytes);
}

/* ---- barriers ---- */

enum { LATCH_PATIENCE_SECONDS = 20 };

struct Barrier {
    sem_t opened;
    atomic_bool gave_way;
};

static void hold_up(void *argument) {
    Barrier *barrier = argument;
    struct timespec deadline = {.tv_sec = time(NULL) + LATCH_PATIENCE_SECONDS};
    if (sem_timedwait(&barrier->opened, &deadline) != 0)
        barrier->gave_way = true;
}

Barrier *barrier_close(XStream *stream) {
    Barrier *barrier = test_buffer(sizeof *barrier);
    sem_init(&barrier->opened, 0, 0);
    CHECK_OK(xm_stream_call(stream, hold_up, barrier));
    return barrier;
}

bool barrier_open(Barrier *barrier) {
    bool held = !barrier->gave_way;
    sem_post(&barrier->opened);
    return held;
}
