/* The devices, pools, streams and buffers that a test borrows. */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "test/harness/runner.h"
#include "test/sim/sim.h"

enum { SIMULATED_DEVICES = 2, SLOW_WORK_NS = 20 * 1000 * 1000 };

static int real_gpus;
static bool simulating;

typedef struct Loan {
    struct Loan *earlier;
    XMem *pool;
    XStream *stream;
    void *buffer;
} Loan;

typedef struct {
    unsigned backend;
    XMem *test_pool, *peer_pool, *host_pool, *pinned_pool;
    Loan *loans;
} Fixture;

static Fixture fixture;
static pthread_mutex_t loans_mutex = PTHREAD_MUTEX_INITIALIZER;

/* What failed tests have left in the default pools, for which later ones are not to blame. */
static size_t abandoned_blocks;

void devices_set_up(bool simulate) {
    real_gpus = xm_gpu_count();
    simulating = simulate;
    if (!simulate)
        return;
    for (int i = 0; i < SIMULATED_DEVICES; i++)
        sim_add_device();
    sim_kernels_install();
}

bool backend_is_present(unsigned backend) {
    return backend == ON_GPU ? real_gpus > 0 : backend == ON_CPU || simulating;
}

unsigned test_backend(void) {
    return fixture.backend;
}

int test_device(void) {
    return fixture.backend == ON_CPU ? XM_CPU : fixture.backend == ON_SIM ? real_gpus : 0;
}

int peer_device(void) {
    bool has_peer = fixture.backend == ON_SIM || (fixture.backend == ON_GPU && real_gpus > 1);
    return test_device() + (has_peer ? 1 : 0);
}

static void lend(Loan loan) {
    Loan *record = uncounted_alloc(sizeof *record);
    pthread_mutex_lock(&loans_mutex);
    *record = loan;
    record->earlier = fixture.loans;
    fixture.loans = record;
    pthread_mutex_unlock(&loans_mutex);
}

XMem *extra_pool(int dev_id, const XMemOptions *options) {
    XMem *pool = xm_pool_new(dev_id, options);
    if (!pool)
        test_fail(__FILE__, __LINE__, "no pool can be made on device %d", dev_id);
    lend((Loan){.pool = pool});
    return pool;
}

const char *disk_folder(void) {
    const char *folders[] = {getenv("TMPDIR"), "/tmp", "/var/tmp", "."};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        XMem *pool = xm_pool_on_disk(folders[i], NULL);
        if (pool && xm_pool_free(pool) == XM_OK)
            return folders[i];
    }
    test_skip("no folder for temporary files lies on a disk");
}

XMem *disk_pool(const XMemOptions *options) {
    XMem *pool = xm_pool_on_disk(disk_folder(), options);
    CHECK_MADE(pool);
    lend((Loan){.pool = pool});
    return pool;
}

XStream *extra_stream(void) {
    XStream *stream = xm_stream_new(test_device());
    if (!stream)
        test_fail(__FILE__, __LINE__, "no stream can be made on device %d", test_device());
    lend((Loan){.stream = stream});
    return stream;
}

void *test_buffer(size_t bytes) {
    void *buffer = uncounted_alloc(bytes);
    lend((Loan){.buffer = buffer});
    return buffer;
}

static XMem *pool_on_demand(XMem **pool, int dev_id, XMemKind kind) {
    if (!*pool)
        *pool = extra_pool(dev_id, XM_POOL_OPTIONS(.kind = kind));
    return *pool;
}

XMem *test_pool(void) {
    return pool_on_demand(&fixture.test_pool, test_device(), XM_PLAIN);
}

XMem *peer_pool(void) {
    return pool_on_demand(&fixture.peer_pool, peer_device(), XM_PLAIN);
}

XMem *host_pool(void) {
    return pool_on_demand(&fixture.host_pool, XM_CPU, XM_PLAIN);
}

XMem *pinned_pool(void) {
    return pool_on_demand(&fixture.pinned_pool, XM_CPU, XM_PINNED);
}

static void dawdle(void *unused) {
    (void)unused;
    nanosleep(&(struct timespec){.tv_nsec = SLOW_WORK_NS}, NULL);
}

/* The simulated device needs no help in being late. */
void queue_slow_work(void) {
    if (fixture.backend == ON_GPU && xm_stream_call(xm_stream_current(test_device()), dawdle, NULL) != XM_OK)
        test_fail(__FILE__, __LINE__, "slow work cannot be queued");
}

void fixture_begin(unsigned backend, uint64_t seed) {
    fixture = (Fixture){.backend = backend};
    sim_reset(seed);
}

static size_t blocks_in_default_pools(void) {
    size_t blocks = xm_pool_stat(xm_pool(XM_CPU), XM_LIVE_BLOCKS);
    for (int dev_id = XM_CPU + 1; dev_id < xm_gpu_count(); dev_id++)
        blocks += xm_pool_stat(xm_pool(dev_id), XM_LIVE_BLOCKS);
    return blocks;
}

/* Gives back the pools and streams, and returns the first failure. */
static XStatus return_loans(void) {
    malloc_stop_failing();
    disk_stop_failing();
    sim_stop_failing();
    for (int dev_id = XM_CPU; dev_id < xm_gpu_count(); dev_id++)
        xm_pool_reset_results(dev_id);
    if (fixture.backend != ON_CPU) {
        xm_stream_set_current(xm_stream_default(test_device()));
        xm_stream_set_current(xm_stream_default(peer_device()));
    }

    /* Pools go with their work still pending, so that each test also shows that xm_pool_free waits. */
    XStatus first = XM_OK;
    for (Loan *loan = fixture.loans; loan; loan = loan->earlier) {
        XStatus status = loan->pool     ? xm_pool_free(loan->pool)
                         : loan->stream ? xm_stream_free(loan->stream)
                                        : XM_OK;
        first = first == XM_OK ? status : first;
        loan->pool = NULL;
        loan->stream = NULL;
    }
    XStatus synced = xm_sync(XM_CPU);
    sim_reset(0);
    return first == XM_OK ? synced : first;
}

void fixture_check_clean(void) {
    test_context("the end of the test, where its pools and streams are freed");
    CHECK_OK(return_loans());
    CHECK_EQUAL(blocks_in_default_pools(), abandoned_blocks);
    const char *fault = sim_take_fault();
    CHECK_THAT(!fault, "the simulated device has seen a fault: %s", fault);
}

void fixture_end(void) {
    return_loans();
    sim_take_fault();
    abandoned_blocks = blocks_in_default_pools();
    while (fixture.loans) {
        Loan *loan = fixture.loans;
        fixture.loans = loan->earlier;
        free(loan->buffer);
        free(loan);
    }
}
