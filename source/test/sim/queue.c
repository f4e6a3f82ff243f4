/* The simulated device's streams and events. Nothing runs until somebody needs it to have run, and then it
 * runs on that somebody's thread. Host calls alone, which may block, get threads of their own. */
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>

#include "test/sim/machine.h"

/* A stream catches up with an event once in this many questions, so that polling ends. */
enum { POLLS_TO_PASS = 16 };

typedef struct Stream Stream;

/* The moment at which a stream has run this many steps. An event is its latest record's. */
typedef struct {
    Stream *stream;
    uint64_t steps;
} Moment;

typedef struct Step {
    struct Step *next;
    enum { STEP_TASK, STEP_CALL, STEP_WAIT } kind;
    Task task;      /* a call's function and argument too */
    Moment awaited; /* of a wait */
} Step;

/* Records outlive their streams, so that a stale handle is known for one. */
struct Stream {
    Stream *next;
    const Device *device;
    bool is_default, destroyed, capturing;
    bool calling; /* the first step is a call that has started */
    Step *first, *last;
    uint64_t queued, done;
    unsigned polls;
};

typedef struct Event {
    struct Event *next;
    const Device *device;
    Moment recorded;
} Event;

static Stream *streams;
static Stream *ended_streams; /* destroyed and run to their end, so that no search need pass them */
static Event *events;
static uint64_t order_state;

static const Device *kernel_device;
static jmp_buf kernel_abort;

static Stream *stream_new(const Device *device, bool is_default) {
    Stream *stream = lasting_alloc(sizeof *stream);
    *stream = (Stream){.next = streams, .device = device, .is_default = is_default};
    streams = stream;
    return stream;
}

/* NULL, with a fault, for a handle that is not valid. */
static Stream *stream_of(Queue queue) {
    Stream *stream = queue.handle;
    if (stream && (stream->destroyed || stream->device != queue.device)) {
        machine_fault("use of stream %p, which is destroyed or another device's", queue.handle);
        return NULL;
    }
    if (stream)
        return stream;
    for (stream = streams; stream; stream = stream->next)
        if (stream->is_default && stream->device == queue.device)
            return stream;
    return stream_new(queue.device, true);
}

/* The same, and NULL for a stream that is being captured. */
static Stream *ready_stream_of(Queue queue) {
    Stream *stream = stream_of(queue);
    if (!stream || !stream->capturing)
        return stream;
    machine_fault("use of stream %p, which is being captured", queue.handle);
    return NULL;
}

static XStatus push(Queue queue, Step contents) {
    Stream *stream = ready_stream_of(queue);
    if (!stream)
        return XM_ERR_DEVICE;
    Step *step = uncounted_alloc(sizeof *step);
    *step = contents;
    *(stream->first ? &stream->last->next : &stream->first) = step;
    stream->last = step;
    stream->queued++;
    return XM_OK;
}

static void pop(Stream *stream) {
    Step *step = stream->first;
    stream->first = step->next;
    stream->done++;
    free(step);
}

/* ---- running ---- */

static bool has_come(Moment moment) {
    return !moment.stream || moment.stream->done >= moment.steps;
}

static void run_task(const Device *device, const Task *task) {
    kernel_device = device;
    if (setjmp(kernel_abort) == 0)
        task->run(task->argument);
    free(task->argument);
}

void *sim_translate(const void *address, size_t bytes) {
    if (!address)
        return NULL;
    void *shadow = memory_shadow(kernel_device, address, bytes);
    if (!shadow && bytes > 0) {
        machine_fault("a kernel uses %zu bytes at %p, which are not mapped on its device", bytes, address);
        longjmp(kernel_abort, 1);
    }
    return shadow;
}

static void *run_call(void *argument) {
    Stream *stream = argument;
    const Task *call = &stream->first->task;
    call->run(call->argument);

    machine_lock();
    stream->calling = false;
    pop(stream);
    machine_wake();
    machine_unlock();
    return NULL;
}

static void start_call(Stream *stream) {
    pthread_t thread;
    stream->calling = true;
    if (pthread_create(&thread, NULL, run_call, stream) != 0)
        abort();
    pthread_detach(thread);
}

/* Runs the stream's next step, or one that it waits for. False if a host call has to return first. */
static bool take_step(Stream *stream) {
    while (stream->first->kind == STEP_WAIT && !has_come(stream->first->awaited))
        stream = stream->first->awaited.stream;

    if (stream->first->kind == STEP_CALL) {
        if (!stream->calling)
            start_call(stream);
        return false;
    }
    if (stream->first->kind == STEP_TASK)
        run_task(stream->device, &stream->first->task);
    pop(stream);
    return true;
}

static void run_until(Moment moment) {
    while (!has_come(moment))
        if (!take_step(moment.stream))
            machine_sleep();
}

static Moment end_of(Stream *stream) {
    return (Moment){stream, stream->queued};
}

void queue_drain(Queue queue) {
    Stream *stream = ready_stream_of(queue);
    if (stream)
        run_until(end_of(stream));
}

void queue_drain_device(const Device *device) {
    size_t count = 0;
    for (const Stream *stream = streams; stream; stream = stream->next)
        count++;

    Moment *ends = uncounted_alloc(count * sizeof *ends);
    count = 0;
    for (Stream *stream = streams; stream; stream = stream->next) {
        if (stream->first && (!device || stream->device == device)) {
            size_t place = random_next(&order_state) % (count + 1);
            ends[count++] = ends[place];
            ends[place] = end_of(stream);
        }
    }
    for (size_t i = 0; i < count; i++)
        run_until(ends[i]);
    free(ends);
}

void queue_restart(uint64_t seed) {
    order_state = seed;
    for (Stream *stream = streams; stream; stream = stream->next) {
        stream->polls = 0;
        stream->capturing = false;
    }
}

/* ---- what is pending ---- */

XStatus queue_add(Queue queue, Task task) {
    XStatus status = push(queue, (Step){.kind = STEP_TASK, .task = task});
    if (status != XM_OK)
        free(task.argument);
    return status;
}

static bool task_touches(const Task *task, const void *address, size_t bytes) {
    for (size_t i = 0; i < task->piece_count; i++) {
        const Piece *piece = &task->pieces[i];
        if (bytes_overlap(piece->to, piece->bytes, address, bytes) ||
            bytes_overlap(piece->from, piece->bytes, address, bytes))
            return true;
    }
    return false;
}

bool queue_touches(const void *address, size_t bytes) {
    for (const Stream *stream = streams; stream; stream = stream->next)
        for (const Step *step = stream->first; step; step = step->next)
            if (task_touches(&step->task, address, bytes))
                return true;
    return false;
}

size_t sim_pending_work(void) {
    machine_lock();
    size_t count = 0;
    for (const Stream *stream = streams; stream; stream = stream->next)
        for (const Step *step = stream->first; step; step = step->next)
            count += step->kind != STEP_WAIT;
    machine_unlock();
    return count;
}

/* ---- the back end's streams ---- */

size_t sim_stream_count(void) {
    machine_lock();
    size_t count = 0;
    for (const Stream *stream = streams; stream; stream = stream->next)
        count += !stream->is_default && !stream->destroyed;
    machine_unlock();
    return count;
}

static void set_ended_streams_aside(void) {
    for (Stream **link = &streams; *link;) {
        Stream *stream = *link;
        if (stream->destroyed && !stream->first) {
            *link = stream->next;
            stream->next = ended_streams;
            ended_streams = stream;
        } else {
            link = &stream->next;
        }
    }
}

XStatus sim_stream_create(const Device *device, void **handle) {
    TRY(machine_enter(SIM_CREATE));
    set_ended_streams_aside();
    *handle = stream_new(device, false);
    return machine_leave(XM_OK);
}

void sim_stream_destroy(Queue queue) {
    machine_lock();
    Stream *stream = stream_of(queue);
    if (stream && stream->is_default)
        machine_fault("a default stream is destroyed");
    else if (stream)
        stream->destroyed = true;
    machine_unlock();
}

XStatus sim_stream_sync(Queue queue) {
    TRY(machine_enter(SIM_SYNC));
    queue_drain(queue);
    return machine_leave(XM_OK);
}

void sim_set_capturing(Queue queue, bool capturing) {
    machine_lock();
    Stream *stream = stream_of(queue);
    if (stream)
        stream->capturing = capturing;
    machine_unlock();
}

bool sim_is_capturing(Queue queue) {
    machine_lock();
    const Stream *stream = stream_of(queue);
    bool capturing = stream && stream->capturing;
    machine_unlock();
    return capturing;
}

XStatus sim_device_sync(const Device *device) {
    TRY(machine_enter(SIM_DEVICE_SYNC));
    for (const Stream *stream = streams; stream; stream = stream->next)
        if (stream->device == device && stream->capturing)
            return machine_leave(machine_fault("sync of a device with a stream that is being captured"));
    queue_drain_device(device);
    return machine_leave(XM_OK);
}

XStatus sim_call(Queue queue, void (*function)(void *argument), void *argument) {
    TRY(machine_enter(SIM_HOST_CALL));
    return machine_leave(
        push(queue, (Step){.kind = STEP_CALL, .task = {.run = function, .argument = argument}}));
}

/* ---- the back end's events ---- */

size_t sim_event_count(void) {
    machine_lock();
    size_t count = 0;
    for (const Event *event = events; event; event = event->next)
        count++;
    machine_unlock();
    return count;
}

XStatus sim_event_create(const Device *device, void **handle) {
    TRY(machine_enter(SIM_CREATE));
    Event *event = lasting_alloc(sizeof *event);
    *event = (Event){.next = events, .device = device};
    *handle = events = event;
    return machine_leave(XM_OK);
}

static XStatus record(Queue queue, Event *event) {
    if (event->device != queue.device)
        return machine_fault("an event is recorded on another device's stream");
    Stream *stream = ready_stream_of(queue);
    if (!stream)
        return XM_ERR_DEVICE;
    event->recorded = end_of(stream);
    return XM_OK;
}

XStatus sim_event_record(Queue queue, void *event) {
    TRY(machine_enter(SIM_RECORD));
    return machine_leave(record(queue, event));
}

XStatus sim_event_wait(Queue queue, void *event) {
    TRY(machine_enter(SIM_WAIT));
    return machine_leave(push(queue, (Step){.kind = STEP_WAIT, .awaited = ((Event *)event)->recorded}));
}

XStatus sim_event_sync(const Device *device, void *event) {
    (void)device;
    TRY(machine_enter(SIM_SYNC));
    run_until(((Event *)event)->recorded);
    return machine_leave(XM_OK);
}

bool sim_event_passed(const Device *device, void *event) {
    (void)device;
    machine_lock();
    Moment moment = ((Event *)event)->recorded;
    if (!has_come(moment) && ++moment.stream->polls % POLLS_TO_PASS == 0) {
        while (!has_come(moment) && take_step(moment.stream))
            continue;
    }
    bool passed = has_come(moment);
    machine_unlock();
    return passed;
}
