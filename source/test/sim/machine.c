/* The simulated machine's mutex, quirks, counters, planned failures and faults. */
#include "test/sim/machine.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t change = PTHREAD_COND_INITIALIZER;

static SimQuirks quirks;
static size_t calls[SIM_CALL_KINDS];
static char first_fault[256];

typedef struct {
    unsigned kinds;
    size_t calls_left; /* 0 if none is to fail */
    bool reached;
} Plan;

static Plan plan;
static _Thread_local Plan own_plan;

typedef struct {
    SimCall kind;
    void (*run)(void *context);
    void *context;
} Hook;

static Hook next_hook;
static bool in_forked_child;

static void note_fork(void) {
    in_forked_child = true;
}

__attribute__((constructor)) static void register_fork_handler(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

void machine_lock(void) {
    if (in_forked_child) {
        fputs("the simulated device is used in a forked child\n", stderr);
        abort();
    }
    pthread_mutex_lock(&mutex);
}

void machine_unlock(void) {
    pthread_mutex_unlock(&mutex);
}

void machine_sleep(void) {
    pthread_cond_wait(&change, &mutex);
}

void machine_wake(void) {
    pthread_cond_broadcast(&change);
}

void sim_before_next(SimCall kind, void (*hook)(void *context), void *context) {
    machine_lock();
    next_hook = (Hook){kind, hook, context};
    machine_unlock();
}

static void run_hook(void) {
    Hook hook = next_hook;
    next_hook = (Hook){0};
    machine_unlock();
    hook.run(hook.context);
    machine_lock();
}

static bool is_due(Plan *failure, SimCall kind) {
    if (!(failure->kinds & 1U << kind) || failure->calls_left == 0 || --failure->calls_left > 0)
        return false;
    failure->reached = true;
    return true;
}

XStatus machine_enter(SimCall kind) {
    machine_lock();
    if (next_hook.run && next_hook.kind == kind)
        run_hook();
    calls[kind]++;
    if (!is_due(&plan, kind) && !is_due(&own_plan, kind))
        return XM_OK;

    XStatus status = kind == SIM_ALLOCATE ? XM_ERR_NO_MEMORY
                     : kind == SIM_PIN    ? XM_ERR_UNSUPPORTED
                                          : XM_ERR_DEVICE;
    return machine_leave(fail(status, "the simulated device fails this call as planned"));
}

XStatus machine_leave(XStatus status) {
    machine_unlock();
    return status;
}

XStatus machine_fault(const char *format, ...) {
    char text[sizeof first_fault];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    if (!first_fault[0])
        memcpy(first_fault, text, sizeof text);
    return fail(XM_ERR_DEVICE, "%s", text);
}

const char *sim_take_fault(void) {
    static _Thread_local char taken[sizeof first_fault];
    machine_lock();
    memcpy(taken, first_fault, sizeof taken);
    first_fault[0] = '\0';
    machine_unlock();
    return taken[0] ? taken : NULL;
}

const SimQuirks *machine_quirks(void) {
    return &quirks;
}

void sim_set_quirks(SimQuirks new_quirks) {
    machine_lock();
    quirks = new_quirks;
    machine_unlock();
}

void sim_fail_nth(unsigned kinds, size_t n) {
    machine_lock();
    plan = (Plan){kinds, n};
    machine_unlock();
}

bool sim_stop_failing(void) {
    machine_lock();
    bool reached = plan.reached;
    plan = (Plan){0};
    machine_unlock();
    return reached;
}

void sim_fail_own_nth(unsigned kinds, size_t n) {
    own_plan = (Plan){kinds, n};
}

bool sim_stop_failing_own(void) {
    bool reached = own_plan.reached;
    own_plan = (Plan){0};
    return reached;
}

size_t sim_call_count(SimCall kind) {
    machine_lock();
    size_t count = calls[kind];
    machine_unlock();
    return count;
}

void sim_reset(uint64_t seed) {
    sim_stop_failing();
    machine_lock();
    quirks = (SimQuirks){0};
    next_hook = (Hook){0};
    queue_drain_device(NULL);
    queue_restart(seed);
    machine_unlock();
}
