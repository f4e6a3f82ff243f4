/* OpenBLAS under forks, contention and limits. `make test-openblas` runs this with each of its builds. */
#include <cblas.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/sanitizer.h"
#include "base/thread.h"
#include "core/cpu/blas_slots.h"
#include "core/cpu/openblas.h"
#include "core/cpu/scratch.h"
#include "tensor/tensor.h"
#include "test/core/reference.h"
#include "test/support/child.h"

SUITE("core/openblas", ON_CPU);

/* Large enough for OpenBLAS's threads. */
enum { SIDE = 160 };

/* Products of narrower floats may not reach OpenBLAS. */
static XTensor *square_of(int64_t side, double value) {
    return xm_full(test_pool(), XM_F64, XM_SHAPE(side, side), value);
}

static bool multiplies(int64_t side, double value) {
    XScope scope = xm_scope_begin();
    XTensor *a = square_of(side, value);
    XTensor *product = xm_matmul(a, a);
    const double *values = product ? xm_lock(product, XM_READ) : NULL;
    bool right = values != NULL;
    for (int64_t i = 0; right && i < side * side; i++)
        right = values[i] == (double)side * value * value;
    if (values)
        xm_unlock(product);
    xm_scope_end(scope);
    return right;
}

/* A square of ones has the one singular value SIDE. */
static bool factorizes(void) {
    XScope scope = xm_scope_begin();
    double values[SIDE];
    bool read = xm_read(xm_singular_values(square_of(SIDE, 1)), values, sizeof values) == XM_OK;
    xm_scope_end(scope);
    return read && fabs(values[0] - SIDE) < 0.01;
}

static void skip_under_thread_sanitizer(void) {
#ifdef __SANITIZE_THREAD__
    test_skip("ThreadSanitizer does not see how OpenBLAS's threads meet");
#endif
}

/* ---- forks ---- */

static void compute_in_child(const List *unused) {
    (void)unused;
    REQUIRE(multiplies(SIDE, 3));
    REQUIRE(factorizes());
}

static void fork_or_compute(size_t index, void *context) {
    atomic_bool *done = context;
    for (int round = 0; index == 0 && round < 8; round++) {
        CHECK(multiplies(SIDE, 2));
        check_child(compute_in_child, NULL);
    }
    if (index == 0)
        *done = true;
    for (int round = 0; round < 100000 && !*done; round++)
        CHECK(index == 1 ? multiplies(SIDE, 1) : factorizes());
}

TEST(a_fork_amid_products_and_factorizations_lets_both_processes_compute) {
#ifdef __SANITIZE_ADDRESS__
    test_skip("AddressSanitizer's malloc can keep its own lock across a fork");
#endif
    skip_under_thread_sanitizer();
    atomic_bool done = false;
    run_threads(3, fork_or_compute, &done);
}

/* ---- contention ---- */

static void attend_alike(size_t index, void *context) {
    (void)index;
    XTensor *const *heads_and_result = context;
    XTensor *heads = heads_and_result[0];
    const void *expected = xm_lock(heads_and_result[1], XM_READ);
    for (int round = 0; round < 10; round++) {
        XTensor *result = xm_attention(heads, heads, heads, XM_CAUSAL);
        CHECK_HOLDS(result, expected, tensor_bytes(result));
        xm_release(result);
    }
    CHECK_OK(xm_unlock(heads_and_result[1]));
}

TEST(attention_gives_the_same_bits_while_other_callers_attend) {
    XTensor *heads = xm_empty(test_pool(), XM_F64, XM_SHAPE(2, 128, 4, 32));
    CHECK_OK(xm_fill_normal(heads, 0, 1, 1));
    run_threads(3, attend_alike, (XTensor *[]){heads, xm_attention(heads, heads, heads, XM_CAUSAL)});
}

static void hold_a_slot(size_t index, void *inside) {
    (void)index;
    blas_slot_acquire();
    unsigned others = (*(atomic_uint *)inside)++;
    usleep(5000);
    --*(atomic_uint *)inside;
    blas_slot_release();
    CHECK_BETWEEN(others, 0, openblas_get_parallel() == OPENBLAS_SEQUENTIAL ? 0 : 63);
}

TEST_WITH(no_more_callers_are_inside_than_the_build_can_take, FRESH | HEAVY) {
    CHECK_OK(blas_slots_prepare());
    atomic_uint inside = 0;
    run_threads(100, hold_a_slot, &inside);
}

static void multiply_at_once(size_t index, void *start) {
    pthread_barrier_wait(start);
    CHECK(multiplies(index % 50 == 0 ? SIDE : 48, (double)(index % 100)));
}

TEST_WITH(seven_hundred_callers_multiply_at_once, FRESH | HEAVY) {
    enum { CALLERS = 700 };
    skip_under_thread_sanitizer();
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, CALLERS);
    run_threads(CALLERS, multiply_at_once, &start);
    pthread_barrier_destroy(&start);
}

/* ---- settings ---- */

static int threads_in_product;

static XStatus note_threads(const KernelCall *call) {
    (void)call;
    float *a = test_buffer((size_t)2 * SIDE * SIDE * sizeof *a);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, SIDE, SIDE, SIDE, 1, a, SIDE, a, SIDE, 0,
                a + (size_t)SIDE * SIDE, SIDE);
    threads_in_product = openblas_get_num_threads();
    return XM_OK;
}

TEST_WITH(the_count_of_threads_governs_products_and_the_programs_setting_stays, FRESH) {
    if (openblas_get_parallel() == OPENBLAS_SEQUENTIAL)
        test_skip("this build has no threads");
    skip_under_thread_sanitizer();
    openblas_set_num_threads(3);
    for (int count = 2; count <= 4; count++) {
        CHECK_OK(xm_set_thread_count(count));
        CHECK_OK(blas_run(NULL, false, note_threads));
        CHECK_EQUAL(threads_in_product, count < 3 ? count : 3);
        CHECK_EQUAL(openblas_get_num_threads(), 3);
    }
}

/* ---- a limit on address space ---- */

static void leave_addresses(size_t bytes) {
    char pages[32] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    CHECK(file && fgets(pages, sizeof pages, file) && fclose(file) == 0);
    struct rlimit space;
    CHECK_EQUAL(getrlimit(RLIMIT_AS, &space), 0);
    space.rlim_cur = min_size(strtoul(pages, NULL, 10) * (size_t)getpagesize() + bytes, space.rlim_max);
    CHECK_EQUAL(setrlimit(RLIMIT_AS, &space), 0);
}

enum { SHARERS = 4 };

/* The limit comes once all have started, since their stacks and heaps take addresses too. */
static void multiply_or_be_refused(size_t index, void *barrier) {
    pthread_barrier_wait(barrier);
    if (index == 0) {
        leave_addresses((200 + 9 * (size_t)openblas_get_num_threads()) * MIB);
        CHECK(multiplies(SIDE, 2));
    }
    pthread_barrier_wait(barrier);
    for (int round = 0; round < 5; round++)
        CHECK(multiplies(SIDE, (double)index) || xm_last_status() == XM_ERR_NO_MEMORY);
}

TEST_WITH(without_room_for_a_buffer_a_call_fails_and_with_room_for_one_all_share_it, FRESH | BARE) {
    skip_under_thread_sanitizer();
    if (sanitizer_is_present())
        test_skip("a sanitizer needs addresses of its own");
    XTensor *a = square_of(SIDE, 1);
    XTensor *heads = xm_zeros(test_pool(), XM_F64, XM_SHAPE(1, 64, 2, 16));
    float *zeros = test_buffer(MIB * sizeof *zeros);
    cblas_saxpy(MIB, 1, zeros, 1, zeros, 1); /* so that OpenBLAS's own threads have started */

    leave_addresses(40 * MIB);
    CHECK_NULL(xm_matmul(a, a), XM_ERR_NO_MEMORY, "OpenBLAS");
    CHECK_NULL(xm_singular_values(a), XM_ERR_NO_MEMORY, "OpenBLAS");
    CHECK_NULL(xm_attention(heads, heads, heads, XM_CAUSAL), XM_ERR_NO_MEMORY, "OpenBLAS");

    leave_addresses(1024 * MIB);
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, SHARERS);
    run_threads(SHARERS, multiply_or_be_refused, &barrier);
    pthread_barrier_destroy(&barrier);
}

TEST_WITH(narrower_products_need_only_a_threads_scratch_memory, FRESH | BARE) {
#ifdef __SANITIZE_THREAD__
    test_skip("ThreadSanitizer needs addresses of its own");
#endif
    if (sanitizer_is_present())
        test_skip("a sanitizer needs addresses of its own");
    XTensor *a = xm_full(test_pool(), XM_BF16, XM_SHAPE(SIDE, SIDE), 1);
    XTensor *expected = xm_full(test_pool(), XM_BF16, XM_SHAPE(SIDE, SIDE), SIDE);
    CHECK_OK(xm_set_thread_count(2));
    CHECK_OK(
        xm_fill_normal(xm_empty(test_pool(), XM_F32, XM_SHAPE(SIDE, SIDE)), 0, 1, 1)); /* starts a worker */

    leave_addresses(THREAD_SCRATCH_BYTES / 2);
    CHECK_NULL(xm_matmul(a, a), XM_ERR_NO_MEMORY, "scratch");

    leave_addresses(THREAD_SCRATCH_BYTES * 3 / 2); /* none for the worker */
    CHECK_SAME(xm_matmul(a, a), expected);
}
