/* The route with a disk on a side. Reads and writes each have a queue of transfers, and threads that keep
 * many requests in flight, from one transfer into the next. They sleep in the kernel, so they are no workers.
 */
#include <stdlib.h>
#include <string.h>

#include "base/lock_order.h"
#include "base/ring.h"
#include "base/thread.h"
#include "transfer/routes.h"
#include "transfer/sectors.h"

enum { DEPTH = 12 };

/* A thread that has been idle for so long ends, and its memory goes back. */
enum { IDLE_SECONDS = 2 };

typedef struct {
    Ring link;         /* while it has pieces left */
    Transfer transfer; /* those pieces */
    Fence after;
    enum { CLOSED, OPENING, OPEN } gate; /* one thread waits for that work */
    unsigned busy;
    Cause cause; /* of its first failure */
} Job;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_ended;
    Ring jobs;
    size_t threads;
} DiskQueue;

#define EMPTY_QUEUE(at)                                                                  \
    {                                                                                    \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, { \
            &(at).jobs, &(at).jobs                                                       \
        }                                                                                \
    }

static DiskQueue reads = EMPTY_QUEUE(reads), writes = EMPTY_QUEUE(writes);

static atomic_uint failures;

static void forget_threads(void) {
    reads = (DiskQueue)EMPTY_QUEUE(reads);
    writes = (DiskQueue)EMPTY_QUEUE(writes);
}

AT_FORK(LOCK_DISK, NULL, NULL, forget_threads)

static DiskQueue *queue_of(const Job *job) {
    return job->transfer.to.on_disk ? &writes : &reads;
}

/* ---- on any thread, under the queue's lock ---- */

/* It begins with a huge page. Small ones can halve a disk's rate, since each is a segment of the request. */
static _Thread_local void *bounce;

static void unmap_bounce(void *unused) {
    (void)unused;
    if (bounce)
        cpu_backend.release(device_host(), bounce, BOUNCE_BYTES);
    bounce = NULL;
}

static bool has_bounce(void) {
    static ExitHook exit_hook = {unmap_bounce, PTHREAD_ONCE_INIT};
    void *memory = NULL;
    if (!bounce && at_thread_exit(&exit_hook) &&
        cpu_backend.allocate(device_host(), BOUNCE_BYTES, &memory) == XM_OK)
        bounce = memory;
    return bounce != NULL;
}

static bool has_step(const Job *job) {
    return job->transfer.count > 0 && job->gate != OPENING;
}

static void give_up(Job *job) {
    if (job->cause.status == XM_OK)
        job->cause = *noted_cause();
    job->transfer.count = 0;
    ring_remove(&job->link);
}

static XStatus open_gate(DiskQueue *queue, Job *job) {
    job->gate = OPENING;
    pthread_mutex_unlock(&queue->lock);
    XStatus status = fence_wait(NULL, &job->after);
    if (status != XM_OK) /* the job's stamp stands for that work all the same */
        (void)fence_outlast(NULL, &job->after);
    pthread_mutex_lock(&queue->lock);
    job->gate = OPEN;
    pthread_cond_broadcast(&queue->has_work);
    pthread_cond_broadcast(&queue->has_ended);
    return status;
}

static XStatus make_request(DiskQueue *queue, Job *job) {
    if (!has_bounce())
        return fail(XM_ERR_NO_MEMORY, "the system refuses a thread's buffer for the disk");
    Sectors run;
    sectors_cut(&run, &job->transfer);
    if (job->transfer.count == 0)
        ring_remove(&job->link);
    if (!ring_is_empty(&queue->jobs))
        pthread_cond_signal(&queue->has_work);
    pthread_mutex_unlock(&queue->lock);
    XStatus status = sectors_copy(&run, &job->transfer, bounce);
    pthread_mutex_lock(&queue->lock);
    return status;
}

static void take_step(DiskQueue *queue, Job *job) {
    job->busy++;
    if ((job->gate == CLOSED ? open_gate : make_request)(queue, job) != XM_OK)
        give_up(job);
    if (--job->busy == 0 && job->transfer.count == 0)
        pthread_cond_broadcast(&queue->has_ended);
}

static void *serve(void *argument) {
    DiskQueue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    for (bool is_idle = false; !is_idle;) {
        Job *first = ring_is_empty(&queue->jobs) ? NULL : (Job *)queue->jobs.newer;
        if (first && has_step(first))
            take_step(queue, first);
        else if (pthread_cond_timedwait(&queue->has_work, &queue->lock,
                                        &(struct timespec){time(NULL) + IDLE_SECONDS}) != 0)
            is_idle = ring_is_empty(&queue->jobs);
    }
    queue->threads--;
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

/* A thread that cannot be started only costs speed, since whoever waits for a job helps with it. */
static void submit(DiskQueue *queue, Job *job, bool is_urgent) {
    size_t requests = job->transfer.bytes / REQUEST_BYTES + job->transfer.count;
    size_t wanted = is_urgent ? min_size(requests - 1, DEPTH) : DEPTH;
    ring_append(is_urgent ? queue->jobs.newer : &queue->jobs, &job->link);
    while (queue->threads < wanted && thread_start("xmem disk", serve, queue) == 0)
        queue->threads++;
    if (!is_urgent)
        pthread_cond_signal(&queue->has_work);
}

static void finish(DiskQueue *queue, Job *job) {
    while (job->transfer.count > 0 || job->busy > 0) {
        if (has_step(job))
            take_step(queue, job);
        else
            pthread_cond_wait(&queue->has_ended, &queue->lock);
    }
}

/* ---- the calls ---- */

XStatus copy_with_disk(const Transfer *transfer) {
    Job job = {.transfer = *transfer, .gate = OPEN};
    DiskQueue *queue = queue_of(&job);
    pthread_mutex_lock(&queue->lock);
    submit(queue, &job, true);
    finish(queue, &job);
    pthread_mutex_unlock(&queue->lock);
    return job.cause.status == XM_OK ? XM_OK : adopt_cause(&job.cause);
}

/* On the thread of the stream whose stamps stand for the jobs. */
static void finish_unattended(void *argument) {
    Job *job = argument;
    DiskQueue *queue = queue_of(job);
    pthread_mutex_lock(&queue->lock);
    finish(queue, job);
    pthread_mutex_unlock(&queue->lock);
    failures += job->cause.status != XM_OK;
    free(job);
}

/* Another thread waits for the earlier work, so its events are recorded now. */
XStatus start_with_disk(const Transfer *transfer, const Fence *after, Stamp *done) {
    if (after->overflow)
        TRY(fence_wait(NULL, after));
    for (int i = 0; i < FENCE_STAMPS; i++)
        TRY(stamp_record(after->stamps[i]));
    XStream *stream = stream_beside(device_host(), transfer->to.on_disk ? SIDE_DISK_WRITES : SIDE_DISK_READS);
    Job *job = stream ? malloc(sizeof *job + transfer->count * sizeof(Piece)) : NULL;
    if (!job)
        return stream ? fail_records() : noted_cause()->status;
    *job = (Job){.transfer = *transfer, .after = *after};
    job->after.overflow = 0;
    job->gate = fence_is_behind(NULL, &job->after) ? OPEN : CLOSED;
    job->transfer.pieces = memcpy(job + 1, transfer->pieces, transfer->count * sizeof(Piece));
    DiskQueue *queue = queue_of(job);
    pthread_mutex_lock(&queue->lock);
    XStatus status = cpu_backend.call(stream_queue(stream), finish_unattended, job);
    if (status == XM_OK)
        submit(queue, job, false);
    else
        free(job);
    pthread_mutex_unlock(&queue->lock);
    *done = status == XM_OK ? stream_mark(stream) : 0;
    return status;
}

unsigned unattended_failures(void) {
    return failures;
}
