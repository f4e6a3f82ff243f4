/* Running one test, and the ways in which it ends. */
#include <CUnit/CUnit.h>
#include <inttypes.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>

#include "test/harness/runner.h"
#include "test/sim/sim.h"

static const Trial *running;
static jmp_buf way_out;
static atomic_bool failed, checked;
static bool skipped;
static char complaint[2048];

/* CUnit and way_out are for the thread that runs the trial alone. */
static _Thread_local bool is_runner;
static _Thread_local char whereabouts[256];

const char *backend_name(unsigned backend) {
    return backend == ON_CPU ? "cpu" : backend == ON_SIM ? "sim" : "gpu";
}

static void print_heading(const char *verdict) {
    printf("%s [%s] %s: %s", running->test->suite->name, backend_name(running->backend), running->test->name,
           verdict);
}

static void print_how_to_repeat(void) {
    printf("    to repeat: --seed=%" PRIu64, running->seed);
    if (running->length.calls > 0)
        printf(" --calls=%" PRIu64, running->length.calls);
    if (running->length.seconds > 0)
        printf(" --seconds=%" PRIu64, running->length.seconds);
    printf(" %s %s\n", backend_name(running->backend), running->test->name);
}

TestLength test_length(void) {
    return running->length;
}

void test_context(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(whereabouts, sizeof whereabouts, format, arguments);
    va_end(arguments);
}

void test_count_check(void) {
    if (is_runner)
        CU_PASS("check");
    if (!atomic_load_explicit(&checked, memory_order_relaxed))
        atomic_store_explicit(&checked, true, memory_order_relaxed);
}

void test_fail(const char *file, int line, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    flockfile(stdout);
    print_heading("FAILED\n");
    printf("    %s:%d: %s\n", file, line, text);
    if (whereabouts[0])
        printf("    at: %s\n", whereabouts);
    if (xm_last_status() != XM_OK)
        printf("    the library's latest failure: %s: %s\n", xm_status_name(xm_last_status()),
               xm_last_error());
    const char *fault = sim_take_fault();
    if (fault)
        printf("    the simulated device's first fault: %s\n", fault);
    print_how_to_repeat();
    if (!atomic_load(&failed))
        snprintf(complaint, sizeof complaint, "%s:%d: %s (%s)", file, line, text, xm_last_error());
    funlockfile(stdout);

    atomic_store(&failed, true);
    if (is_runner)
        longjmp(way_out, 1);
    pthread_exit(NULL);
}

const char *trial_complaint(void) {
    return complaint;
}

void test_skip(const char *reason) {
    print_heading("skipped");
    printf(" (%s)\n", reason);
    skipped = true;
    longjmp(way_out, 1);
}

typedef struct {
    pthread_t thread;
    void (*body)(size_t index, void *context);
    size_t index;
    void *context;
    uint64_t seed;
} Helper;

static void *run_helper(void *argument) {
    const Helper *helper = argument;
    random_seed(helper->seed);
    helper->body(helper->index, helper->context);
    return NULL;
}

void run_threads(size_t count, void (*body)(size_t index, void *context), void *context) {
    Helper *helpers = test_buffer(count * sizeof *helpers);
    size_t started = 0;
    for (; started < count; started++) {
        Helper *helper = &helpers[started];
        *helper = (Helper){.body = body, .index = started, .context = context, .seed = random_bits()};
        if (pthread_create(&helper->thread, NULL, run_helper, helper) != 0)
            break;
    }
    for (size_t i = 0; i < started; i++)
        pthread_join(helpers[i].thread, NULL);

    if (started < count)
        test_fail(__FILE__, __LINE__, "only %zu of %zu threads could be started", started, count);
    if (atomic_load(&failed))
        longjmp(way_out, 1);
}

/* FNV-1a, so that a test sees the same numbers whichever others run. */
static uint64_t seed_of(const Trial *trial) {
    uint64_t hash = trial->seed;
    for (const char *letter = trial->test->name; *letter; letter++)
        hash = (hash ^ (unsigned char)*letter) * 0x100000001b3U;
    return hash;
}

static void attempt(void (*step)(void)) {
    whereabouts[0] = '\0';
    if (setjmp(way_out) == 0)
        step();
}

static void run_body(void) {
    running->test->body();
    if (!atomic_load(&checked))
        test_fail(__FILE__, __LINE__, "the test has made no check");
}

Outcome trial_run(const Trial *trial) {
    running = trial;
    is_runner = true;
    skipped = false;
    atomic_store(&failed, false);
    atomic_store(&checked, false);

    random_seed(seed_of(trial));
    fixture_begin(trial->backend, random_bits());
    XScope scope = xm_scope_begin();
    attempt(run_body);
    xm_scope_end(scope);
    if (!atomic_load(&failed))
        attempt(fixture_check_clean);
    fixture_end();
    return atomic_load(&failed) ? FAILED : skipped ? SKIPPED : PASSED;
}
