/* Small operations on the host by several threads at once, which share no tensor and no pool. */
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "common/fail.h"
#include "common/host.h"
#include "common/table.h"
#include "common/timing.h"

enum { ELEMENTS = 64, STEPS = 20000, OPERATIONS_IN_A_STEP = 3 };
enum { MOST_THREADS = 8, TARGET_SPEEDUP = 5, CORES_FOR_TARGET = 16 };

static const double budget_seconds = 0.5;

/* ---- one step: (a + b) * a - b, which is read into `values` unless that is NULL ---- */

typedef void Step(const XTensor *a, const XTensor *b, float *values);

static void finish(XTensor *result, const XTensor *a, float *values) {
    made(result);
    if (!values)
        return;
    if (xm_pool_of(result) != xm_pool_of(a))
        fail("a result lies outside its thread's pool");
    succeed(xm_read(result, values, ELEMENTS * sizeof *values));
}

static void step_releasing(const XTensor *a, const XTensor *b, float *values) {
    XTensor *sum = xm_add(a, b);
    XTensor *product = xm_multiply(sum, a);
    XTensor *difference = xm_subtract(product, b);
    finish(difference, a, values);
    xm_release(sum);
    xm_release(product);
    xm_release(difference);
}

static void step_in_scope(const XTensor *a, const XTensor *b, float *values) {
    XScope scope = xm_scope_begin();
    finish(xm_subtract(xm_multiply(xm_add(a, b), a), b), a, values);
    xm_scope_end(scope);
}

/* ---- a team of threads ---- */

typedef struct {
    Step *step;
    unsigned threads;
    pthread_barrier_t barrier;
} Team;

typedef struct {
    Team *team;
    pthread_t thread;
    double start, end;
} Member;

static void check_step(Step *step, const XTensor *a, const XTensor *b) {
    float values[ELEMENTS];
    step(a, b, values);
    for (int i = 0; i < ELEMENTS; i++)
        if (values[i] != (float)(3 * i * i - 2 * i))
            fail("the result at %d is %g", i, values[i]);
}

/* No pool is made or freed while any thread is timed. */
static void *work(void *context) {
    Member *member = context;
    Step *step = member->team->step;
    XMem *pool = made(xm_pool_new(XM_CPU, NULL));
    XTensor *a = made(xm_range(pool, XM_F32, 0, ELEMENTS, 1));
    XTensor *b = made(xm_scale(a, 2));
    check_step(step, a, b);

    pthread_barrier_wait(&member->team->barrier);
    member->start = now();
    for (int i = 0; i < STEPS; i++)
        step(a, b, NULL);
    member->end = now();
    pthread_barrier_wait(&member->team->barrier);

    check_step(step, a, b);
    xm_release(a);
    xm_release(b);
    succeed(xm_pool_free(pool));
    return NULL;
}

/* The seconds from the first thread's start to the last one's end. */
static double sample_team(void *context) {
    Team *team = context;
    Member members[MOST_THREADS] = {{0}};
    int error = pthread_barrier_init(&team->barrier, NULL, team->threads);
    for (unsigned i = 0; i < team->threads && !error; i++) {
        members[i].team = team;
        error = pthread_create(&members[i].thread, NULL, work, &members[i]);
    }
    if (error)
        fail("cannot start %u threads: %s", team->threads, strerror(error));

    double start = INFINITY;
    double end = 0;
    for (unsigned i = 0; i < team->threads; i++) {
        pthread_join(members[i].thread, NULL);
        start = fmin(start, members[i].start);
        end = fmax(end, members[i].end);
    }
    pthread_barrier_destroy(&team->barrier);
    return end - start;
}

/* ---- the table ---- */

static void print_rows(Table *table, const char *name, Step *step) {
    double alone = 0;
    for (unsigned threads = 1; threads <= MOST_THREADS; threads *= 2) {
        double seconds = median_seconds(sample_team, &(Team){step, threads}, budget_seconds);
        double rate = (double)threads * STEPS * OPERATIONS_IN_A_STEP / seconds;
        alone = threads == 1 ? rate : alone;
        table_cell(table, "%s", name);
        table_cell(table, "%u", threads);
        table_cell(table, "%.2f", rate / 1e6);
        table_cell(table, "%.2fx", rate / alone);
        if (threads == MOST_THREADS && host_cores() >= CORES_FOR_TARGET)
            table_cell(table, "%dx: %s", TARGET_SPEEDUP, verdict(rate >= TARGET_SPEEDUP * alone));
        else
            table_cell(table, "-");
    }
}

int main(void) {
    static const Column columns[] = {{"Released by", -11}, {"Threads", 7},  {"Rate", 6},
                                     {"Speed-up", 8},      {"Target", -10}, {NULL}};
    printf("## Small operations on several threads\n\n%s.\n", host_description());
    printf("Millions of operations a second, by all threads together. Each has a host pool of its own,\n"
           "in which it computes `(a + b) * a - b` on %d floats. The target holds from %d cores on.\n",
           ELEMENTS, CORES_FOR_TARGET);
    Table table = table_begin(columns);
    print_rows(&table, "xm_release", step_releasing);
    print_rows(&table, "a scope", step_in_scope);
    putchar('\n');
    return 0;
}
