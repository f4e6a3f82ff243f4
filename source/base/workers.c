#include "base/workers.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "base/cache.h"
#include "base/clock.h"
#include "base/cores.h"
#include "base/lock_order.h"
#include "base/size.h"
#include "base/thread.h"

enum { MOST_THREADS = 32 };

/* The first is long enough to stay awake between the passes of one flush. For the second, about the gap
 * between a small model's products, a thread keeps its core, since yielding it takes as long as joining a
 * job. */
static const uint64_t SPIN_NANOSECONDS = 500000, UNYIELDING_NANOSECONDS = 20000;

/* A place for one call of workers_run. Such places are never freed, so that workers can join without a lock.
 * A worker counts itself inside before it asks for a seat: whoever closes the job either refuses it or waits
 * for it. */
typedef struct {
    _Alignas(CACHE_LINE) atomic_bool is_taken;
    atomic_bool owner_sleeps;
    atomic_int seats; /* that are left, if positive */
    atomic_uint inside;
    void (*work)(void *context);
    void *context;
} Job;

/* With more callers than this, no worker would be idle anyway. */
static Job jobs[MOST_THREADS];

static struct {
    _Alignas(CACHE_LINE) atomic_uint openings; /* of jobs, so far; idle workers watch it */
    atomic_uint asleep, started;
    pthread_mutex_t lock;
} crew = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void forget_workers(void) {
    pthread_mutex_init(&crew.lock, NULL);
    crew.started = 0;
    crew.asleep = 0;
    memset(jobs, 0, sizeof jobs);
}

AT_FORK(LOCK_WORKERS, NULL, NULL, forget_workers)

/* Whether the word changed within the spinning time. */
static bool spin_while(atomic_uint *word, unsigned value) {
    uint64_t start = nanoseconds_now();
    for (unsigned turn = 1; atomic_load(word) == value; turn++) {
        relax();
        if (turn % 32 != 0)
            continue;
        uint64_t spun = nanoseconds_now() - start;
        if (spun > SPIN_NANOSECONDS)
            return false;
        if (spun > UNYIELDING_NANOSECONDS)
            sched_yield(); /* to any thread with real work, such as OpenBLAS's */
    }
    return true;
}

void workers_await(atomic_uint *word, unsigned value) {
    if (!spin_while(word, value))
        nap();
}

static void help_with(Job *job) {
    job->inside++;
    if (job->seats-- > 0)
        job->work(job->context);
    if (--job->inside == 0 && job->owner_sleeps)
        wake_sleepers(&job->inside, 1);
}

/* From 1 on for a worker, and 0 for any other thread. */
static _Thread_local unsigned own_number;

static void *serve(void *unused) {
    static atomic_uint numbered;
    own_number = ++numbered;
    for (;;) {
        unsigned openings = crew.openings;
        for (Job *job = jobs; job < jobs + MOST_THREADS; job++)
            if (job->seats > 0)
                help_with(job);
        if (!spin_while(&crew.openings, openings)) {
            crew.asleep++;
            sleep_while(&crew.openings, openings, NULL);
            crew.asleep--;
        }
    }
    return unused;
}

static void start_workers(unsigned wanted) {
    pthread_mutex_lock(&crew.lock);
    while (crew.started < wanted && thread_start("xmem worker", serve, NULL) == 0)
        crew.started++;
    pthread_mutex_unlock(&crew.lock);
}

/* NULL if all places are taken. */
static Job *open_job(unsigned seats, void (*work)(void *context), void *context) {
    Job *job = jobs;
    while (job->is_taken || atomic_exchange(&job->is_taken, true))
        if (++job == jobs + MOST_THREADS)
            return NULL;
    if (crew.started < seats)
        start_workers(seats);
    job->work = work;
    job->context = context;
    job->seats = (int)seats;
    crew.openings++;
    if (crew.asleep > 0)
        wake_sleepers(&crew.openings, seats);
    return job;
}

static void close_job(Job *job) {
    job->seats = 0;
    for (unsigned inside = job->inside; inside > 0; inside = job->inside) {
        if (spin_while(&job->inside, inside))
            continue;
        job->owner_sleeps = true;
        sleep_while(&job->inside, inside, NULL);
        job->owner_sleeps = false;
    }
    job->context = NULL;
    job->is_taken = false;
}

size_t workers_available(void) {
    return min_size(cores_thread_count(), MOST_THREADS);
}

size_t workers_copy_grain(size_t bytes) {
    const size_t least = 256 * KIB;
    const size_t most = 512 * KIB;
    if (bytes <= most)
        return most;
    size_t threads = min_size(bytes / least, workers_available());
    return min_size(round_up(divide_up(bytes, threads), 4 * KIB), most);
}

void workers_run(size_t threads, void (*work)(void *context), void *context) {
    threads = min_size(threads, workers_available());
    Job *job = threads > 1 ? open_job((unsigned)threads - 1, work, context) : NULL;
    work(context);
    if (job)
        close_job(job);
}

/* The parts are dealt into a share for each thread. A thread takes the same share of every loop, whose data
 * its cache may still hold, and then helps with the others. */
typedef struct {
    bool (*is_able)(void);
    void (*body)(void *context, size_t begin, size_t end);
    void *context;
    size_t count, grain, parts, shares;
    atomic_size_t taken[MOST_THREADS]; /* parts of each share */
} Loop;

static void run_share(Loop *loop, size_t share) {
    const size_t first = loop->parts * share / loop->shares;
    const size_t parts = loop->parts * (share + 1) / loop->shares - first;
    atomic_size_t *taken = &loop->taken[share];
    for (size_t part; *taken < parts && (part = atomic_fetch_add(taken, 1)) < parts;) {
        size_t begin = (first + part) * loop->grain;
        loop->body(loop->context, begin, min_size(begin + loop->grain, loop->count));
    }
}

static void run_loop(void *context) {
    Loop *loop = context;
    if (!loop->is_able || loop->is_able())
        for (size_t i = 0; i < loop->shares; i++)
            run_share(loop, (own_number + i) % loop->shares);
}

void workers_for_able(bool (*is_able)(void), size_t threads, size_t count, size_t grain,
                      void (*body)(void *context, size_t begin, size_t end), void *context) {
    if (count > grain && threads > 1) {
        size_t parts = divide_up(count, grain);
        size_t shares = min_size(min_size(threads, parts), workers_available());
        workers_run(shares, run_loop, &(Loop){is_able, body, context, count, grain, parts, shares});
    } else if (count > 0) {
        body(context, 0, count);
    }
}

void workers_for_some(size_t threads, size_t count, size_t grain,
                      void (*body)(void *context, size_t begin, size_t end), void *context) {
    workers_for_able(NULL, threads, count, grain, body, context);
}

void workers_for(size_t count, size_t grain, void (*body)(void *context, size_t begin, size_t end),
                 void *context) {
    workers_for_some(MOST_THREADS, count, grain, body, context);
}
