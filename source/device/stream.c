#include "device/stream.h"

#include <stdlib.h>

#include "base/lock_order.h"
#include "base/thread.h"
#include "device/stream_record.h"

static struct {
    pthread_mutex_t lock; /* guards additions */
    XStream *_Atomic beside[MAX_DEVICES][SIDE_STREAMS];
    XStream defaults[MAX_DEVICES]; /* not allocated, so that a thread always has a current stream */
    atomic_bool has_default[MAX_DEVICES];
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local XStream *current[MAX_DEVICES]; /* NULL for the default stream */

static void lock_table(void) {
    pthread_mutex_lock(&table.lock);
}

static void unlock_table(void) {
    pthread_mutex_unlock(&table.lock);
}

/* A child can wait for none of its parent's work, so all of it counts as ended. */
static void forget_streams(void) {
    for (size_t number = 1; number <= stream_count(); number++) {
        stream_by_number(number)->passed = UINT64_MAX;
        pthread_mutex_init(&stream_by_number(number)->lock, NULL);
    }
    for (size_t which = 0; which < SIDE_STREAMS; which++)
        table.beside[device_index(device_host())][which] = NULL;
    unlock_table();
}

AT_FORK(LOCK_STREAMS, lock_table, unlock_table, forget_streams)

/* Under the table's lock. */
static void register_record(XStream *stream, Queue queue, bool permanent) {
    size_t number = stream_count() + 1;
    stream->queue = queue;
    stream->now = MAX_STREAMS + number;
    stream->permanent = permanent;
    pthread_mutex_init(&stream->lock, NULL);
    stream_take_number(stream);
}

static XStatus check_room(void) {
    size_t most = MAX_STREAMS - 1 - MAX_DEVICES;
    return stream_count() < most
               ? XM_OK
               : fail(XM_ERR_NO_MEMORY, "at most %zu streams can be open or busy at once", most);
}

/* Under the table's lock. */
static XStream *add_record(Queue queue, bool permanent) {
    XStream *stream = calloc(1, sizeof *stream);
    if ((stream ? check_room() : fail_records()) != XM_OK) {
        free(stream);
        return NULL;
    }
    register_record(stream, queue, permanent);
    return stream;
}

static XStream *find_retired(const Device *device) {
    for (size_t number = 1; number <= stream_count(); number++) {
        XStream *stream = stream_by_number(number);
        if (stream->closed && stream->queue.device == device && stamp_poll(stream_now_by_number(number)))
            return stream;
    }
    return NULL;
}

static XStream *open_record(Queue queue, bool wrapped) {
    pthread_mutex_lock(&table.lock);
    XStream *stream = find_retired(queue.device);
    if (stream || (stream = add_record(queue, false))) {
        pthread_mutex_lock(&stream->lock);
        for (size_t i = 0; i < KEPT_WAITS; i++)
            stream->awaited[i] = 0;
        stream->queue.handle = queue.handle;
        stream->wrapped = wrapped;
        stream->closed = false;
        pthread_mutex_unlock(&stream->lock);
    }
    pthread_mutex_unlock(&table.lock);
    return stream;
}

XStream *stream_open(const Device *device) {
    Queue queue = {device};
    if (device->backend->stream_create(device, &queue.handle) != XM_OK)
        return NULL;
    XStream *stream = open_record(queue, false);
    if (!stream)
        device->backend->stream_destroy(queue);
    return stream;
}

XStream *stream_wrap(const Device *device, void *handle) {
    return open_record((Queue){device, handle}, true);
}

/* It needs no lock, since a permanent record keeps its queue. */
static XStream *find_permanent(Queue queue) {
    for (size_t number = stream_count(); number > 0; number--) {
        XStream *stream = stream_by_number(number);
        if (stream->permanent && stream->queue.handle == queue.handle && stream->queue.device == queue.device)
            return stream;
    }
    return NULL;
}

XStream *stream_wrap_lasting(const Device *device, void *handle) {
    Queue queue = {device, handle};
    XStream *stream = find_permanent(queue);
    if (stream)
        return stream;
    pthread_mutex_lock(&table.lock);
    if (!(stream = find_permanent(queue)))
        stream = add_record(queue, true);
    pthread_mutex_unlock(&table.lock);
    return stream;
}

XStatus stream_check_open(const XStream *stream) {
    TRY(device_check_usable(stream->queue.device));
    return stream->closed ? fail(XM_ERR_ARGUMENT, "the stream has been freed") : XM_OK;
}

XStatus stream_check_last_use(const XStream *stream) {
    TRY(stream_check_open(stream));
    return stream->wrapped ? stream_check_ready(stream) : XM_OK;
}

Stamp stream_last_use(XStream *stream) {
    return stream && stream->wrapped && stream != stream_current(stream->queue.device)
               ? stream_cover_now(stream)
               : stream_now(stream);
}

/* The last chance to record an event on a wrapped stream is when it is let go. */
static XStatus let_go(size_t device) {
    if (current[device] && current[device]->wrapped) {
        TRY(stream_drop_user(current[device]));
        current[device] = NULL;
    }
    return XM_OK;
}

static void set_current(size_t device, XStream *stream) {
    if (stream)
        stream->users++;
    if (current[device])
        current[device]->users--;
    current[device] = stream;
}

XStatus stream_close(XStream *stream) {
    Queue queue = stream->queue;
    bool wrapped = stream->wrapped;
    bool mine = current[device_index(queue.device)] == stream;
    if (stream->permanent)
        return fail(XM_ERR_ARGUMENT, "a %s stream of %s cannot be freed",
                    queue.handle ? "lasting" : "default", device_name(queue.device).text);
    if (stream->users > mine)
        return fail(XM_ERR_IN_USE, "the stream is current on %d other threads", stream->users - mine);
    TRY(stream_seal(stream));
    if (mine)
        set_current(device_index(queue.device), NULL);
    if (!wrapped)
        queue.device->backend->stream_destroy(queue);
    return XM_OK;
}

XStream *stream_default(const Device *device) {
    size_t index = device_index(device);
    if (!table.has_default[index]) {
        pthread_mutex_lock(&table.lock);
        if (!table.has_default[index])
            register_record(&table.defaults[index], (Queue){device}, true);
        table.has_default[index] = true;
        pthread_mutex_unlock(&table.lock);
    }
    return &table.defaults[index];
}

void streams_drain_host(void) {
    (void)streams_sync(device_host());
}

/* Under the table's lock. The record comes first, since the host's streams cannot be destroyed. */
static XStream *create_beside(const Device *device) {
    XStream *stream = calloc(1, sizeof *stream);
    Queue queue = {device};
    if ((stream ? check_room() : fail_records()) != XM_OK ||
        device->backend->stream_create(device, &queue.handle) != XM_OK) {
        free(stream);
        return NULL;
    }
    register_record(stream, queue, true);
    /* A prefetch must end before CUDA is unloaded, which was arranged earlier and so comes later. */
    if (device_is_host(device))
        (void)atexit(streams_drain_host);
    return stream;
}

XStream *stream_beside(const Device *device, size_t which) {
    XStream *_Atomic *stream = &table.beside[device_index(device)][which];
    if (!*stream) {
        pthread_mutex_lock(&table.lock);
        if (!*stream)
            *stream = create_beside(device);
        pthread_mutex_unlock(&table.lock);
    }
    return *stream;
}

XStream *stream_current(const Device *device) {
    if (device_is_host(device))
        return NULL;
    XStream *stream = current[device_index(device)];
    return stream ? stream : stream_default(device);
}

static void leave_all(void *unused) {
    (void)unused;
    for (size_t device = 0; device < MAX_DEVICES; device++) {
        if (let_go(device) != XM_OK)
            (void)stream_cover_now(current[device]);
        set_current(device, NULL);
    }
}

static ExitHook exit_hook = {leave_all, PTHREAD_ONCE_INIT};

XStatus stream_make_current(XStream *stream) {
    if (!at_thread_exit(&exit_hook))
        return fail_records();
    size_t device = device_index(stream->queue.device);
    if (current[device] != stream)
        TRY(let_go(device));
    set_current(device, stream);
    return XM_OK;
}

Queue stream_queue(const XStream *stream) {
    return stream ? stream->queue : (Queue){device_host()};
}
