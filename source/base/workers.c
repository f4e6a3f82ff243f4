#include "base/workers.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/cores.h"
#include "base/lock_order.h"
#include "base/size.h"
#include "base/thread.h"

enum { MOST_THREADS = 32 };

/* Long enough to stay awake between the passes of one flush. */
static const uint64_t SPIN_NANOSECONDS = 500000;

typedef struct Job {
    void (*work)(void *context);
    void *context;
    unsigned seats;     /* workers that may still join */
    atomic_uint inside; /* workers that have joined and not returned */
    struct Job *next;
} Job;

static struct {
    pthread_mutex_t lock;
    Job *jobs;
    size_t started;
    atomic_uint seats; /* of all jobs; idle workers watch it */
    atomic_uint asleep;
} crew = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void forget_workers(void) {
    pthread_mutex_init(&crew.lock, NULL);
    crew.jobs = NULL;
    crew.started = 0;
    crew.seats = 0;
    crew.asleep = 0;
}

AT_FORK(LOCK_WORKERS, NULL, NULL, forget_workers)

/* Whether the word changed within the spinning time. */
static bool spin_while(atomic_uint *word, unsigned value) {
    uint64_t deadline = nanoseconds_now() + SPIN_NANOSECONDS;
    for (unsigned turn = 1; atomic_load(word) == value; turn++) {
        relax();
        if (turn % 32 != 0)
            continue;
        if (nanoseconds_now() > deadline)
            return false;
        sched_yield(); /* to any thread with real work, such as OpenBLAS's */
    }
    return true;
}

void workers_await(atomic_uint *word, unsigned value) {
    if (!spin_while(word, value))
        nap();
}

static Job *take_seat(void) {
    lock_briefly(&crew.lock);
    Job *job = crew.jobs;
    while (job && job->seats == 0)
        job = job->next;
    if (job) {
        job->seats--;
        crew.seats--;
        job->inside++;
    }
    pthread_mutex_unlock(&crew.lock);
    return job;
}

static void *serve(void *unused) {
    for (;;) {
        if (!spin_while(&crew.seats, 0)) {
            crew.asleep++;
            sleep_while(&crew.seats, 0, NULL);
            crew.asleep--;
        }
        Job *job = take_seat();
        if (job) {
            job->work(job->context);
            if (--job->inside == 0)
                wake_sleepers(&job->inside, 1);
        }
    }
    return unused;
}

static void open_job(Job *job) {
    unsigned seats = job->seats;
    lock_briefly(&crew.lock);
    while (crew.started < seats && thread_start("xmem worker", serve, NULL) == 0)
        crew.started++;
    job->next = crew.jobs;
    crew.jobs = job;
    crew.seats += seats;
    pthread_mutex_unlock(&crew.lock);
    if (crew.asleep > 0)
        wake_sleepers(&crew.seats, seats);
}

static void close_job(Job *job) {
    lock_briefly(&crew.lock);
    Job **link = &crew.jobs;
    while (*link != job)
        link = &(*link)->next;
    *link = job->next;
    crew.seats -= job->seats;
    pthread_mutex_unlock(&crew.lock);
    for (unsigned inside = job->inside; inside > 0; inside = job->inside)
        if (!spin_while(&job->inside, inside))
            sleep_while(&job->inside, inside, NULL);
}

size_t workers_available(void) {
    return min_size(cores_thread_count(), MOST_THREADS);
}

void workers_run(size_t threads, void (*work)(void *context), void *context) {
    threads = min_size(threads, workers_available());
    if (threads <= 1) {
        work(context);
        return;
    }
    Job job = {.work = work, .context = context, .seats = (unsigned)threads - 1};
    open_job(&job);
    work(context);
    close_job(&job);
}

typedef struct {
    void (*body)(void *context, size_t begin, size_t end);
    void *context;
    size_t count, grain;
    atomic_size_t next;
} Loop;

static void run_loop(void *context) {
    Loop *loop = context;
    for (size_t begin; (begin = atomic_fetch_add(&loop->next, loop->grain)) < loop->count;)
        loop->body(loop->context, begin, min_size(begin + loop->grain, loop->count));
}

void workers_for_some(size_t threads, size_t count, size_t grain,
                      void (*body)(void *context, size_t begin, size_t end), void *context) {
    if (count > grain && threads > 1)
        workers_run(min_size(threads, divide_up(count, grain)), run_loop,
                    &(Loop){body, context, count, grain});
    else if (count > 0)
        body(context, 0, count);
}

void workers_for(size_t count, size_t grain, void (*body)(void *context, size_t begin, size_t end),
                 void *context) {
    workers_for_some(MOST_THREADS, count, grain, body, context);
}
