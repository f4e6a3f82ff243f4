/* Each allocation and each copy of a flush fails in turn. */
#include "test/sim/sim.h"
#include "test/support/sample.h"

SUITE("flush/fault", ON_SIM);

/* Follows a flush that has met a failure, from which it may also have recovered. */
static void check_all_or_nothing(XStatus status, const List *list, XMem *from, XMem *to) {
    if (status != XM_OK) {
        CHECK_FAILS(status, status, "xm_flush");
        CHECK_EQUAL(live_bytes(to), 0);
        CHECK_EQUAL(live_bytes(from), list->whole_steps);
        CHECK_LIST(*list, from);
        CHECK_OK(xm_flush(list->tensors, list->count, to));
    }
    CHECK_EQUAL(live_bytes(from), 0);
    CHECK_EQUAL(live_bytes(to), list->whole_steps);
    CHECK_LIST(*list, to);
}

/* Under a sanitizer each tensor has a malloc of its own, and a sample of those is enough. */
static size_t next_failure(size_t n) {
    return n + 1 + (n < 20 ? 0 : random_below(32));
}

static void sweep(XMem *from, XMem *to, void (*fail_nth)(size_t n), bool (*stop_failing)(void)) {
    enum { COUNT = 301 }; /* a shorter list may need no malloc */
    bool reached = true;
    for (size_t n = 1; reached; n = next_failure(n)) {
        List list = samples_with_room(COUNT);
        samples_add(&list, sample_new(from, 2 * MIB));
        while (list.count < COUNT)
            samples_add(&list, sample_new(from, 1 + random_below(1000)));
        CHECK_OK(xm_pool_trim(to));

        fail_nth(n);
        XStatus status = xm_flush(list.tensors, list.count, to);
        reached = stop_failing();
        CHECK_THAT(reached || (n > 1 && status == XM_OK), "the flush gives %s without reaching failure %zu",
                   xm_status_name(status), n);
        check_all_or_nothing(status, &list, from, to);
        samples_release(&list);
    }
}

static void sweep_mallocs(XMem *from, XMem *to) {
    sweep(from, to, malloc_fail_nth, malloc_stop_failing);
}

TEST(a_flush_survives_each_failed_malloc) {
    for_each_direction(sweep_mallocs);
}

static void fail_nth_device_call(size_t n) {
    sim_fail_nth(1U << SIM_ALLOCATE | 1U << SIM_PIN | 1U << SIM_COPY | 1U << SIM_GATHER, n);
}

static void sweep_device_calls(XMem *from, XMem *to) {
    if (direction_between(from, to) != XM_HOST_TO_HOST)
        sweep(from, to, fail_nth_device_call, sim_stop_failing);
}

TEST(a_flush_survives_each_failed_allocation_and_copy_on_the_device) {
    for_each_direction(sweep_device_calls);
}

/* The failure may come after the call has returned, and then the thread that stages has to recover alone. */
static void sweep_prefetch(XMem *from, XMem *to, void (*fail_nth)(size_t n), bool (*stop_failing)(void)) {
    bool reached = true;
    for (size_t n = 1; reached; n++) {
        List list = samples_new(from, 3, MIB, MIB + 1000);
        fail_nth(n);
        XStatus status = xm_prefetch(list.tensors, list.count, to);
        (void)xm_sync(XM_CPU); /* which may meet the failure itself */
        reached = stop_failing();
        CHECK(reached || n > 1);
        CHECK_LIST(list, status == XM_OK ? to : from);
        samples_release(&list);
    }
}

static void fail_nth_of_any_device_call(size_t n) {
    sim_fail_nth(SIM_ANY_CALL, n);
}

TEST(a_prefetch_in_the_background_survives_each_failure) {
    sweep_prefetch(host_pool(), test_pool(), fail_nth_of_any_device_call, sim_stop_failing);
    sweep_prefetch(test_pool(), host_pool(), fail_nth_of_any_device_call, sim_stop_failing);
    sweep_prefetch(host_pool(), test_pool(), malloc_fail_nth, malloc_stop_failing);
    sweep_prefetch(test_pool(), host_pool(), malloc_fail_nth, malloc_stop_failing);
}
