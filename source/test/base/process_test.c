/* The ends of a process's life: forks, and calls from atexit. */
#include <stdatomic.h>
#include <stdlib.h>

#include "tensor/acquire.h"
#include "test/support/child.h"

SUITE("base/process", ON_ALL);

/* Large enough for the workers, and for a prefetch to go into the background. */
#define LARGE (6 * MIB)

/* Of the list, the first lies in a host pool and the last on the device under test. */
static void use_the_host(const List *list) {
    const Sample *sample = &list->samples[0];
    XMem *inherited = xm_pool_of(sample->tensor);
    XMem *own = xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED));
    REQUIRE(xm_flush(&sample->tensor, 1, own) == XM_OK);
    REQUIRE(xm_prefetch(&sample->tensor, 1, inherited) == XM_OK);
    REQUIRE(holds_its_values(sample));
    REQUIRE(xm_fill_uniform(xm_empty(inherited, XM_F32, XM_SHAPE(1 << 18)), 0, 1, 1) == XM_OK);
    REQUIRE(xm_pool_free(own) == XM_OK);

    const Sample *last = &list->samples[list->count - 1];
    if (xm_dev_id(last->tensor) != XM_CPU) {
        REQUIRE(xm_gpu_count() == 0);
        REQUIRE(!holds_its_values(last) && xm_last_status() == XM_ERR_DEVICE);
        REQUIRE(!xm_alloc(xm_pool_of(last->tensor), GIB) && xm_last_status() == XM_ERR_DEVICE);
    }
    samples_release(list);
    REQUIRE(xm_pool_trim(inherited) == XM_OK);
    REQUIRE(xm_pool_trim(pinned_pool()) == XM_OK);
    REQUIRE(xm_sync(XM_CPU) == XM_OK);
}

TEST(a_forked_child_uses_host_pools_and_no_gpu_and_the_parent_goes_on) {
    List list = samples_with_room(3);
    samples_add(&list, sample_new(pinned_pool(), LARGE));
    samples_add(&list, sample_new(pinned_pool(), 5000));
    samples_add(&list, sample_new(host_pool(), LARGE));
    CHECK_OK(flush_one(list.tensors[0], host_pool()));
    CHECK_OK(xm_prefetch(&list.tensors[2], 1, test_pool()));
    sample_rewrite_slowly(&list.samples[2]);

    check_child(use_the_host, &list);
    for (size_t i = 0; i < list.count; i++)
        CHECK_SAMPLE(list.samples[i]);
    CHECK_OK(xm_prefetch(list.tensors, list.count, peer_pool()));
    CHECK_LIST(list, peer_pool());
}

static void read_the_first(const List *list) {
    REQUIRE(holds_its_values(&list->samples[0]));
}

TEST_WITH(a_child_has_the_values_of_a_prefetch_between_host_pools_that_was_under_way, ON_CPU) {
    List list = samples_new(test_pool(), 1, LARGE, LARGE);
    CHECK_OK(xm_prefetch(list.tensors, 1, host_pool()));
    check_child(read_the_first, &list);
    CHECK_LIST(list, host_pool());
}

static void clone_and_write(const List *list) {
    Sample clone = list->samples[0];
    clone.tensor = xm_clone(clone.tensor);
    REQUIRE(xm_write(clone.tensor, clone.values, clone.bytes) == XM_OK);
    REQUIRE(holds_its_values(&clone));
    xm_release(clone.tensor);
    REQUIRE(xm_pool_compact(host_pool()) == XM_OK);
    REQUIRE(xm_pool_trim(host_pool()) == XM_OK);
}

typedef struct {
    List list;
    atomic_bool done;
} Forking;

static void fork_or_churn(size_t index, void *context) {
    Forking *forking = context;
    if (index > 0) {
        for (int round = 0; round < 100000 && !forking->done; round++)
            clone_and_write(&forking->list);
        return;
    }
    for (int round = 0; round < 20; round++)
        check_child(clone_and_write, &forking->list);
    forking->done = true;
}

TEST_WITH(a_fork_amid_other_threads_calls_leaves_the_child_no_lock_to_wait_for, ON_CPU) {
#ifdef __SANITIZE_ADDRESS__
    test_skip("AddressSanitizer's malloc can keep its own lock across a fork");
#endif
    Forking forking = {samples_new(host_pool(), 1, 5000, 5000)};
    run_threads(3, fork_or_churn, &forking);
    CHECK_LIST(forking.list, host_pool());
}

static void write_a_locked_clone(const List *list) {
    XTensor *clone = xm_clone(list->tensors[0]);
    REQUIRE(xm_lock(clone, XM_READ) == xm_lock(clone, XM_WRITE));
    REQUIRE(holds_its_values(&list->samples[0]));
}

TEST_WITH(a_child_does_not_wait_for_a_call_that_was_under_way_at_the_fork, ON_CPU) {
    List list = samples_new(host_pool(), 1, 5000, 5000);
    Use use = {list.tensors[0], XM_READ};
    CHECK_OK(uses_acquire(&use, 1, NULL));
    check_child(write_a_locked_clone, &list);
    uses_release(&use, 1, NULL);
}

/* ---- exit ---- */

static struct {
    XMem *pools[2];
    XTensor *tensors[3];
    XStream *stream;
} left_over;

static void release_what_is_left(void) {
    for (size_t i = 0; i < COUNT_OF(left_over.tensors); i++)
        xm_release(left_over.tensors[i]);
    for (size_t i = 0; i < COUNT_OF(left_over.pools); i++)
        if (left_over.pools[i] && xm_pool_free(left_over.pools[i]) != XM_OK)
            REQUIRE(xm_last_status() == XM_ERR_DEVICE); /* CUDA may have gone already */
    if (left_over.stream && xm_stream_free(left_over.stream) != XM_OK)
        REQUIRE(xm_last_status() == XM_ERR_DEVICE);
}

/* Ends the process, whose status is the test's result, with work of all kinds pending. */
static _Noreturn void exit_amid_work(void) {
    XMem *host = left_over.pools[0] = xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED));
    XMem *device = left_over.pools[1] = xm_pool_new(test_device(), NULL);
    if (test_backend() != ON_CPU)
        CHECK_OK(xm_stream_set_current(left_over.stream = xm_stream_new(test_device())));
    XTensor **tensors = left_over.tensors;
    tensors[0] = xm_detach(xm_zeros(host, XM_U8, XM_SHAPE(LARGE)));
    tensors[1] = xm_detach(xm_zeros(xm_pool(XM_CPU), XM_U8, XM_SHAPE(LARGE)));
    tensors[2] = xm_detach(xm_zeros(device, XM_U8, XM_SHAPE(LARGE)));
    queue_slow_work();
    CHECK_OK(xm_prefetch(tensors, 2, device));
    CHECK_OK(flush_one(tensors[2], host));
    exit(EXIT_SUCCESS);
}

static bool releases_last;

static void release_last_of_all(void) {
    if (releases_last)
        release_what_is_left();
}

/* Before the library and CUDA have arranged anything, so that it runs after all that they do at exit. */
__attribute__((constructor(101))) static void arrange_the_last_release(void) {
    atexit(release_last_of_all);
}

TEST_WITH(tensors_and_pools_can_be_released_from_atexit, FRESH) {
    CHECK_EQUAL(atexit(release_what_is_left), 0);
    exit_amid_work();
}

TEST_WITH(they_can_be_released_after_cuda_has_shut_down_too, FRESH) {
    releases_last = true;
    exit_amid_work();
}
