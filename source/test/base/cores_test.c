/* How many threads work, on which cores, and that their number leaves no trace in results. */
#include "base/cores.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/cgroup.h"
#include "base/thread.h"
#include "base/workers.h"
#include "tensor/tensor.h"
#include "test/harness.h"

SUITE("base/cores", ON_CPU);

TEST_WITH(the_environment_gives_the_default_count_and_a_call_overrides_it, FRESH) {
    setenv("XMEM_THREADS", "5", 1);
    CHECK_OK(xm_set_thread_count(3));
    CHECK_EQUAL(workers_available(), 3);
    CHECK_FAILS(xm_set_thread_count(-1), XM_ERR_ARGUMENT, "-1");
    CHECK_EQUAL(xm_thread_count(), 3);
    CHECK_OK(xm_set_thread_count(0));
    CHECK_EQUAL(xm_thread_count(), 5);

    setenv("XMEM_THREADS", "all", 1);
    CHECK_NULL(xm_pool_new(XM_CPU, NULL), XM_ERR_ARGUMENT, "XMEM_THREADS");
    unsetenv("XMEM_THREADS");
}

/* ---- OpenMP's binding ---- */

static int count_own_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : -1;
}

static void let_openmp_bind(void) {
    if (count_own_cores() < 2 || dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD))
        test_skip("it takes two cores, and a process without libgomp");
    unsetenv("XMEM_THREADS");
    setenv("OMP_PROC_BIND", "true", 1);
    CHECK_OK(xm_set_thread_count(0));
}

static void load_libgomp(void) {
    if (!dlopen("libgomp.so.1", RTLD_LAZY | RTLD_LOCAL))
        test_skip("there is no libgomp");
    CHECK_EQUAL(count_own_cores(), 1);
}

typedef struct {
    pthread_t caller;
    atomic_uint cores_of_worker;
} Meeting;

static void meet_a_worker(void *context) {
    Meeting *meeting = context;
    if (!pthread_equal(pthread_self(), meeting->caller)) {
        meeting->cores_of_worker = (unsigned)count_own_cores();
        wake_sleepers(&meeting->cores_of_worker, 1);
    }
    while (meeting->cores_of_worker == 0)
        sleep_while(&meeting->cores_of_worker, 0, NULL);
}

TEST_WITH(workers_have_all_cores_though_openmp_binds_the_main_thread, FRESH) {
    int cores = count_own_cores();
    let_openmp_bind();
    load_libgomp();
    CHECK_EQUAL(xm_thread_count(), min_size((size_t)cores, cgroup_read().cores));

    CHECK_OK(xm_set_thread_count(2));
    Meeting meeting = {pthread_self()};
    workers_run(2, meet_a_worker, &meeting);
    CHECK_EQUAL(meeting.cores_of_worker, cores);
}

TEST_WITH(but_none_outside_the_affinity_that_the_process_was_given, FRESH) {
    let_openmp_bind();
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    CHECK_EQUAL(sched_setaffinity(0, sizeof one, &one), 0);
    load_libgomp();
    CHECK_EQUAL(xm_thread_count(), 1);
}

/* ---- the same bits ---- */

static XTensor *normals(XShape shape, uint64_t seed) {
    XTensor *x = xm_empty(test_pool(), XM_F64, shape);
    CHECK_OK(xm_fill_normal(x, 0, 1, seed));
    return x;
}

enum { RESULTS = 16 };

/* In f64, where no wider sum hides another order of the terms. */
static void compute_all(XTensor *results[RESULTS]) {
    XTensor *row = normals(XM_SHAPE(400003), 1);
    XTensor *table = normals(XM_SHAPE(1201, 333), 2);
    XTensor *heads = normals(XM_SHAPE(2, 150, 3, 16), 3);
    XTensor *small = normals(XM_SHAPE(64, 64), 4);
    XTensor *gradient = xm_clone(row);
    XTensor *const all[RESULTS] = {
        row,
        xm_gelu(row),
        xm_cumsum(row, 0),
        xm_cumsum(table, 0),
        xm_sum(row, XM_AXIS(0)),
        xm_sum(table, XM_AXIS(0)),
        xm_variance(table, XM_ALL_AXES, 1),
        xm_dot(row, row, XM_AXIS(0)),
        xm_norm(table, XM_AXIS(0), XM_NORM_2),
        xm_softmax(row, 0),
        xm_standardize(table, 1e-5),
        xm_argsort(xm_greater(row, xm_scalar_like(row, 0)), 0, XM_RISING),
        xm_clip_norm(&gradient, 1, 1),
        xm_matmul(xm_to_sparse(xm_dropout(table, 0.9, 5)), normals(XM_SHAPE(333, 40), 6)),
        xm_attention(heads, heads, heads, XM_CAUSAL),
        xm_matmul(small, small),
    };
    for (size_t i = 0; i < RESULTS; i++)
        results[i] = all[i];
}

TEST_WITH(the_number_of_threads_changes_no_bit_of_the_librarys_own_kernels, FRESH) {
    XTensor *alone[RESULTS];
    XTensor *shared[RESULTS];
    CHECK_OK(xm_set_thread_count(1));
    compute_all(alone);
    CHECK_OK(xm_set_thread_count(7));
    compute_all(shared);
    for (size_t i = 0; i < RESULTS; i++) {
        test_context("result %zu", i);
        CHECK_MADE(alone[i]);
        CHECK_HOLDS(shared[i], xm_lock(alone[i], XM_READ), tensor_bytes(alone[i]));
        CHECK_OK(xm_unlock(alone[i]));
    }
}
