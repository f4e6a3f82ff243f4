/* Handles that have been released. scripts/checks/released.py tries one in every public call. */
#include <pthread.h>
#include <stdlib.h>

#include "tensor/shard.h"
#include "test/support/sample.h"

SUITE("tensor/released", ON_ALL);

#define CHECK_REFUSED(call, ...) CHECK_FAILS(call, XM_ERR_ARGUMENT, __VA_ARGS__, "has been released")

/* For a call without a status. */
#define LEFT_BY(call) ((call), xm_last_status())

static XTensor *pair_of(XMem *pool, int value) {
    XTensor *tensor = xm_full(pool, XM_I32, XM_SHAPE(2), value);
    CHECK_MADE(tensor);
    return tensor;
}

static XTensor *released(XTensor *tensor) {
    CHECK_MADE(tensor);
    xm_release(tensor);
    return tensor;
}

/* Makes and releases so many views, of which none may be the stale handle. */
static void churn(XTensor *tensor, size_t count, const XTensor *stale) {
    for (size_t i = 0; i < count; i++)
        CHECK(released(xm_reshape(tensor, xm_shape(tensor))) != stale);
}

TEST(a_handle_from_an_ended_scope_harms_no_other_tensor) {
    XScope scope = xm_scope_begin();
    XTensor *stale = pair_of(test_pool(), 1);
    xm_scope_end(scope);
    XTensor *other = pair_of(test_pool(), 2);
    CHECK_REFUSED(xm_fill(stale, 7), "xm_fill: the tensor i32[2]");
    CHECK_NULL(xm_negate(xm_add(other, stale)), XM_ERR_ARGUMENT, "xm_add", "has been released");
    CHECK_REFUSED(LEFT_BY(xm_release(stale)), "xm_release");
    CHECK_I32(other, 2, 2);
    CHECK(pair_of(test_pool(), 3) != pair_of(test_pool(), 4));
    CHECK_EQUAL(live_blocks(test_pool()), 3);
}

TEST(getters_answer_as_for_null) {
    XTensor *stale = released(xm_sparse(test_pool(), XM_I32, XM_SHAPE(9), 1, (int64_t[]){4}, (int32_t[]){1}));
    CHECK(xm_dev_id(stale) == XM_NO_DEVICE && !xm_pool_of(stale) && xm_dtype(stale) == 0);
    CHECK(xm_shape(stale).rank == -1 && xm_element_count(stale) == 0 && xm_stored_count(stale) == 0);
    CHECK(!xm_is_sparse(stale));
    CHECK_TEXT(xm_name(stale), "");
}

TEST(a_handle_that_is_released_while_locked_serves_only_to_unlock) {
    XTensor *tensor = pair_of(test_pool(), 1);
    CHECK(xm_lock(tensor, XM_READ) && xm_lock(tensor, XM_READ));
    xm_release(tensor);
    CHECK_REFUSED(LEFT_BY(xm_release(tensor)), "xm_release");
    CHECK_NULL(xm_lock(tensor, XM_READ), XM_ERR_ARGUMENT, "xm_lock", "has been released");
    CHECK_REFUSED(flush_one(tensor, test_pool()), "xm_flush");
    CHECK_OK(xm_unlock(tensor));
    CHECK_EQUAL(live_blocks(test_pool()), 1);
    CHECK_OK(xm_unlock(tensor));
    CHECK_EQUAL(live_blocks(test_pool()), 0);
    CHECK_REFUSED(xm_unlock(tensor), "xm_unlock");
}

TEST(a_list_with_a_released_member_anywhere_stays_as_it_is) {
    enum { COUNT = 3200 }; /* the workers share such a list */
    List list = samples_new(host_pool(), COUNT, 8, 8);
    List targets = samples_new(pinned_pool(), COUNT, 8, 8);
    XTensor *stale = released(xm_zeros(host_pool(), XM_U8, XM_SHAPE(8)));
    const size_t places[] = {0, 1, COUNT / 2, COUNT - 1};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char place[32];
        snprintf(place, sizeof place, "place %zu ", places[i]);
        list.tensors[places[i]] = stale;
        CHECK_REFUSED(xm_flush(list.tensors, COUNT, test_pool()), "xm_flush", place);
        CHECK_REFUSED(xm_prefetch(list.tensors, COUNT, host_pool()), "xm_prefetch", place);
        CHECK_REFUSED(xm_copy_many(targets.tensors, list.tensors, COUNT), "xm_copy_many", place);
        CHECK_REFUSED(xm_copy_many(list.tensors, targets.tensors, COUNT), "xm_copy_many", place);
        list.tensors[places[i]] = list.samples[places[i]].tensor;
    }
    CHECK_LIST(list, host_pool());
    CHECK_LIST(targets, pinned_pool());
}

/* One micro-batch: the gradient of the weight times `factor`, by way of so many steps. */
static XStatus accumulate(XTensor *weight, double factor, int steps, XTensor **gradient) {
    XScope scope = xm_scope_begin();
    XTape *tape = xm_tape_begin(&weight, 1);
    XTensor *loss = xm_scale(weight, factor);
    for (int step = 0; step < steps; step++)
        loss = xm_scale(loss, 1);
    XStatus status = xm_backward(tape, loss, gradient);
    xm_scope_end(scope);
    return status;
}

TEST_WITH(a_gradient_that_went_with_its_micro_batch_is_refused_however_long_that_was, ON_CPU) {
    XTensor *weight = xm_full(test_pool(), XM_F32, XM_SCALAR, 1);
    for (int steps = 0; steps <= 2 * QUARANTINE_LENGTH; steps += 2 * QUARANTINE_LENGTH) {
        XTensor *gradient = NULL;
        CHECK_OK(accumulate(weight, 5, steps, &gradient));
        CHECK_REFUSED(accumulate(weight, 7, steps, &gradient), "xm_backward", "in gradient 0");
    }
    XTensor *sum = xm_zeros(test_pool(), XM_F32, XM_SCALAR);
    CHECK_OK(accumulate(weight, 5, 0, &sum));
    CHECK_OK(accumulate(weight, 7, 0, &sum));
    CHECK_HOLDS(sum, &(float){12}, sizeof(float));
}

/* ---- how long it holds ---- */

TEST_WITH(the_last_4096_of_any_rank_are_refused, ON_CPU) {
    const XShape shapes[] = {XM_SCALAR, XM_SHAPE(1, 1, 1, 1), XM_SHAPE(1, 1, 1, 1, 1)};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        XTensor *tensor = xm_zeros(test_pool(), XM_I32, shapes[i]);
        XTensor *stale = released(xm_clone(tensor));
        churn(tensor, 4095, stale);
        CHECK(xm_clone(tensor) != stale);
        CHECK_REFUSED(xm_fill(stale, 1), "xm_fill");
    }
}

TEST_WITH(the_librarys_own_temporaries_do_not_count, ON_CPU) {
    XTensor *weight = xm_full(test_pool(), XM_F32, XM_SHAPE(1, 1), 1);
    XTensor *stale = released(xm_clone(weight));
    XTape *tape = xm_tape_begin(&weight, 1);
    XTensor *loss = weight;
    for (int step = 0; step < QUARANTINE_LENGTH; step++)
        loss = xm_matmul(loss, weight);
    XTensor *gradient = NULL;
    CHECK_OK(xm_backward(tape, loss, &gradient));
    churn(weight, 4095, stale);
    CHECK_REFUSED(xm_fill(stale, 1), "xm_fill");
}

static void check_refused_for_good(XTensor *stale) {
    churn(pair_of(host_pool(), 1), 3 * (size_t)QUARANTINE_LENGTH, stale);
    CHECK_REFUSED(xm_fill(stale, 1), "xm_fill");
}

TEST(all_of_a_debug_pool_are_refused) {
    check_refused_for_good(released(pair_of(extra_pool(test_device(), XM_POOL_OPTIONS(.debug = true)), 1)));
}

TEST_WITH(all_are_refused_under_xmem_debug_even_outside_any_pool, ON_CPU | FRESH) {
    CHECK_EQUAL(setenv("XMEM_DEBUG", "1", 1), 0);
    check_refused_for_good(released(xm_wrap(XM_CPU, XM_I32, XM_SCALAR, NULL, &(int32_t){0}, NULL, NULL)));
}

typedef struct {
    XMem *pool;
    pthread_barrier_t all_alive;
    XTensor *last[3];
} Releasers;

static void release_many(size_t index, void *context) {
    Releasers *releasers = context;
    XTensor *tensor = pair_of(releasers->pool, 1);
    churn(tensor, 1000, NULL);
    releasers->last[index] = released(tensor);
    pthread_barrier_wait(&releasers->all_alive);
}

TEST_WITH(the_quarantine_outlasts_threads_and_does_not_grow_with_them, ON_CPU) {
    Releasers releasers = {host_pool()};
    const unsigned threads = COUNT_OF(releasers.last);
    pthread_barrier_init(&releasers.all_alive, NULL, threads);
    run_threads(threads, release_many, &releasers);
    size_t held = malloc_held_bytes();
    for (int round = 0; round < 10; round++) {
        run_threads(threads, release_many, &releasers);
        for (size_t i = 0; i < threads; i++)
            CHECK_REFUSED(xm_fill(releasers.last[i], 1), "xm_fill");
    }
    CHECK((ptrdiff_t)(malloc_held_bytes() - held) < (ptrdiff_t)(64 * KIB));
}

/* ---- scopes and tapes ---- */

TEST_WITH(an_ended_scope_is_refused_and_ends_no_other, ON_CPU) {
    XScope stale = xm_scope_begin();
    xm_scope_end(stale);
    for (int round = 0; round < 600; round++) { /* past a thread's batch of numbers */
        XScope scope = xm_scope_begin();
        XTensor *tensor = pair_of(test_pool(), round);
        CHECK_FAILS(LEFT_BY(xm_scope_end(stale)), XM_ERR_ARGUMENT, "xm_scope_end", "has ended");
        CHECK_I32(tensor, round, round);
        xm_scope_end(scope);
        CHECK_REFUSED(xm_fill(tensor, 1), "xm_fill");
    }
}

/* Each thread is the same, and ends the scope that the one before it had. */
static void end_scope_of_another(size_t index, void *context) {
    XScope *others = context;
    XScope own = xm_scope_begin();
    XTensor *tensor = pair_of(host_pool(), 1);
    xm_scope_end(others[index]);
    CHECK_I32(tensor, 1, 1);
    others[index] = own;
}

TEST_WITH(the_scope_of_another_thread_ends_none_of_this_one, ON_CPU) {
    XScope others = 0;
    run_threads(1, end_scope_of_another, &others);
    run_threads(1, end_scope_of_another, &others);
}

TEST(an_ended_tape_is_refused_and_ends_no_other) {
    XTensor *weight = xm_full(test_pool(), XM_F32, XM_SCALAR, 3);
    for (int round = 0; round < 20; round++) {
        XTensor *gradient = NULL;
        XTape *stale = xm_tape_begin(&weight, 1);
        xm_tape_end(stale);
        XTape *tape = xm_tape_begin(&weight, 1);
        XTensor *loss = xm_square(weight);
        CHECK_FAILS(LEFT_BY(xm_tape_end(stale)), XM_ERR_ARGUMENT, "xm_tape_end", "has ended");
        CHECK_FAILS(xm_backward(stale, loss, &gradient), XM_ERR_ARGUMENT, "xm_backward", "has ended");
        CHECK_OK(xm_backward(tape, loss, &gradient));
        CHECK_HOLDS(gradient, &(float){6}, sizeof(float));
    }
}

TEST(ending_a_tape_whose_backward_pass_failed_leaves_that_cause) {
    XTensor *weight = xm_full(test_pool(), XM_F32, XM_SHAPE(2), 3);
    XTape *tape = xm_tape_begin(&weight, 1);
    XStatus status = xm_backward(tape, weight, &(XTensor *){NULL});
    xm_tape_end(tape);
    CHECK_FAILS(status, XM_ERR_SHAPE, "xm_backward", "one element");
}
