/* The life of streams: the table of records, the library's own streams, and each thread's current one. */
#include <stdlib.h>

#include "device/stream_record.h"

static struct {
    pthread_mutex_t lock; /* guards additions */
    XStream *by_number[MAX_STREAMS];
    atomic_size_t count;
    XStream *_Atomic beside[MAX_DEVICES][SIDE_STREAMS];
    XStream defaults[MAX_DEVICES]; /* not allocated, so that a thread always has a current stream */
    atomic_bool has_default[MAX_DEVICES];
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local XStream *current[MAX_DEVICES]; /* NULL for the default stream */

size_t stream_count(void) {
    return table.count;
}

XStream *stream_by_number(size_t number) {
    return table.by_number[number];
}

/* Under the table's lock. */
static void enrol(XStream *stream, Queue queue, bool permanent) {
    size_t number = table.count + 1;
    stream->queue = queue;
    stream->now = MAX_STREAMS + number;
    stream->permanent = permanent;
    pthread_mutex_init(&stream->lock, NULL);
    table.by_number[number] = stream;
    table.count = number;
}

/* Under the table's lock. */
static XStream *create(const Device *device, bool permanent) {
    size_t most = MAX_STREAMS - 1 - MAX_DEVICES;
    if (table.count >= most) {
        note_cause(XM_ERR_NO_MEMORY, "at most %zu streams can be open or busy at once", most);
        return NULL;
    }
    XStream *stream = calloc(1, sizeof *stream);
    Queue queue = {device};
    if ((stream ? device->backend->stream_create(device, &queue.handle) : fail_records()) != XM_OK) {
        free(stream);
        return NULL;
    }
    enrol(stream, queue, permanent);
    return stream;
}

static XStream *find_retired(const Device *device) {
    for (size_t number = 1; number <= table.count; number++) {
        XStream *stream = table.by_number[number];
        if (stream->closed && stream->queue.device == device && stamp_poll(stream_now_by_number(number)))
            return stream;
    }
    return NULL;
}

static XStream *reopen(XStream *stream) {
    const Device *device = stream->queue.device;
    void *handle = NULL;
    if (device->backend->stream_create(device, &handle) != XM_OK)
        return NULL;
    pthread_mutex_lock(&stream->lock);
    stream->queue.handle = handle;
    stream->closed = false;
    pthread_mutex_unlock(&stream->lock);
    return stream;
}

XStream *stream_open(const Device *device) {
    pthread_mutex_lock(&table.lock);
    XStream *stream = find_retired(device);
    stream = stream ? reopen(stream) : create(device, false);
    pthread_mutex_unlock(&table.lock);
    return stream;
}

bool stream_is_open(const XStream *stream) {
    return !stream->closed;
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
    bool mine = current[device_index(queue.device)] == stream;
    if (stream->permanent)
        return fail(XM_ERR_ARGUMENT, "the default stream of %s cannot be freed",
                    device_name(queue.device).text);
    if (stream->users > mine)
        return fail(XM_ERR_IN_USE, "the stream is current on %d other threads", stream->users - mine);
    TRY(stream_seal(stream));
    if (mine)
        set_current(device_index(queue.device), NULL);
    queue.device->backend->stream_destroy(queue);
    return XM_OK;
}

XStream *stream_default(const Device *device) {
    size_t index = device_index(device);
    if (!table.has_default[index]) {
        pthread_mutex_lock(&table.lock);
        if (!table.has_default[index])
            enrol(&table.defaults[index], (Queue){device}, true);
        table.has_default[index] = true;
        pthread_mutex_unlock(&table.lock);
    }
    return &table.defaults[index];
}

XStream *stream_beside(const Device *device, size_t which) {
    XStream *_Atomic *stream = &table.beside[device_index(device)][which];
    if (!*stream) {
        pthread_mutex_lock(&table.lock);
        if (!*stream)
            *stream = create(device, true);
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

static pthread_key_t thread_exit;

static void leave_all(void *unused) {
    (void)unused;
    for (size_t device = 0; device < MAX_DEVICES; device++)
        set_current(device, NULL);
}

static void watch_thread_exits(void) {
    pthread_key_create(&thread_exit, leave_all);
}

XStatus stream_make_current(XStream *stream) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_thread_exits);
    if (pthread_setspecific(thread_exit, stream) != 0)
        return fail_records();
    set_current(device_index(stream->queue.device), stream);
    return XM_OK;
}

Queue stream_queue(const XStream *stream) {
    return stream ? stream->queue : (Queue){device_host()};
}
