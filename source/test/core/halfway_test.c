/* Calls that write in several steps, while a clone is made of another view of what they write. The pool has
 * no room to part that from a lazy clone, so a call must either fail before its first write or finish. */
#include "test/sim/sim.h"
#include "test/support/sample.h"

SUITE("core/halfway", ON_SIM);

enum { COUNT = 256, TWICE = 2 * COUNT, MOST_STEPS = 20 };
#define BYTES (COUNT * sizeof(float))

static XTensor *all_of(XMem *pool, double value) {
    return xm_full(pool, XM_F32, XM_SHAPE(COUNT), value);
}

static XTensor *sparse_three(void) {
    return xm_sparse(test_pool(), XM_F32, XM_SHAPE(COUNT), 1, (int64_t[]){0}, (float[]){3});
}

/* ---- each of these changes the first elements of `written`, which are 1: both, or the last ---- */

static XStatus copy(XTensor **written) {
    return xm_copy_many(
        written,
        (XTensor *[]){all_of(test_pool(), 2),
                      xm_expand(xm_slice(all_of(test_pool(), 2), 0, 0, 1, 1), XM_SHAPE(COUNT))},
        2);
}

static XStatus step(XTensor **written) {
    return xm_sgd(written, (XTensor *[]){all_of(test_pool(), 2), all_of(test_pool(), 2)}, NULL, 2,
                  (XSgd){.rate = 1});
}

static XStatus clip(XTensor **written) {
    return xm_clip_norm(written, 2, 1) ? XM_OK : xm_last_status();
}

static XStatus accumulate(XTensor **written) {
    XTensor *sources[] = {all_of(test_pool(), 2), all_of(test_pool(), 2)};
    XTape *tape = xm_tape_begin(sources, 2);
    return xm_backward(tape, xm_sum(xm_multiply(sources[0], sources[1]), XM_ALL_AXES), written);
}

static XStatus assign_sparse(XTensor **written) {
    return xm_assign(written[1], sparse_three());
}

static XStatus add_sparse(XTensor **written) {
    return xm_add_into(written[1], all_of(test_pool(), 2), sparse_three());
}

/* ---- the meddler ---- */

typedef struct {
    int kernels_to_go;
    XTensor *neighbour, *clone;
} Meddler;

static void count_down_and_clone(void *context) {
    Meddler *meddler = context;
    if (meddler->kernels_to_go-- > 0)
        sim_before_next(SIM_KERNEL, count_down_and_clone, meddler);
    else
        meddler->clone = xm_detach(xm_clone(meddler->neighbour));
}

static bool is_one(const XTensor *tensor) {
    float value = 0;
    CHECK_OK(xm_get_element(tensor, 1, (int64_t[]){0}, &value, sizeof value));
    return value == 1;
}

/* The first tensor has gaps, so that it takes a step of its own. Returns whether the call has succeeded
 * although the clone was made. */
static bool meddle(XStatus (*call)(XTensor **), XMem *tight, int kernels_before) {
    XTensor *whole = xm_full(tight, XM_F32, XM_SHAPE(2, COUNT), 1);
    XTensor *written[] = {xm_slice(xm_full(test_pool(), XM_F32, XM_SHAPE(TWICE), 1), 0, 0, TWICE, 2),
                          xm_select(whole, 0, 1)};
    Meddler meddler = {kernels_before, xm_select(whole, 0, 0)};
    sim_before_next(SIM_KERNEL, count_down_and_clone, &meddler);
    XStatus status = call(written);
    sim_before_next(SIM_KERNEL, NULL, NULL);
    CHECK(status == XM_OK ? !is_one(written[1])
                          : status == XM_ERR_NO_MEMORY && is_one(written[0]) && is_one(written[1]));
    CHECK(!meddler.clone || is_one(meddler.clone));
    bool finished = status == XM_OK && meddler.clone;
    xm_release(meddler.clone);
    return finished;
}

TEST(a_clone_of_another_view_stops_no_call_between_its_writes) {
    static XStatus (*const calls[])(XTensor **) = {copy, step, clip, accumulate, assign_sparse, add_sparse};
    XMem *tight = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 3 * BYTES));
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        bool finished = false;
        for (int kernels = 0; kernels < MOST_STEPS; kernels++) {
            test_context("call %zu, with a clone after %d kernels", i, kernels);
            XScope scope = xm_scope_begin();
            finished |= meddle(calls[i], tight, kernels);
            xm_scope_end(scope);
        }
        CHECK(finished);
    }
}

/* ---- a sparse term that cannot be brought back ---- */

static XStatus assign_term(XTensor *dense, XTensor *sparse) {
    return xm_assign(dense, sparse);
}

static XStatus add_terms(XTensor *dense, XTensor *sparse) {
    return xm_add_into(dense, all_of(test_pool(), 2), sparse);
}

/* It takes 3 * BYTES. */
static XTensor *all_entries(XMem *pool) {
    int64_t keys[COUNT];
    float values[COUNT];
    for (int i = 0; i < COUNT; i++) {
        keys[i] = i;
        values[i] = 3;
    }
    return xm_sparse(pool, XM_F32, XM_SHAPE(COUNT), COUNT, keys, values);
}

static void check_beside_a_locked_clone(XStatus (*call)(XTensor *, XTensor *)) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 4 * BYTES, .spill_to = host_pool()));
    XTensor *sparse = all_entries(pool);
    XTensor *locked = all_of(pool, 1);
    XTensor *dense = xm_clone(locked);
    CHECK_MADE(xm_lock(locked, XM_READ));
    CHECK_FAILS(call(dense, sparse), XM_ERR_NO_MEMORY, "cannot fit");
    CHECK_OK(xm_unlock(locked));
    CHECK(is_one(dense));
}

TEST(a_sparse_term_must_fit_beside_the_clone_that_the_destination_leaves) {
    check_beside_a_locked_clone(assign_term);
    check_beside_a_locked_clone(add_terms);
}

static void check_with_nowhere_to_spill(XStatus (*call)(XTensor *, XTensor *)) {
    XMem *full = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = 3 * BYTES));
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 4 * BYTES, .spill_to = full));
    XTensor *sparse = all_entries(pool);
    XTensor *dense = all_of(pool, 1);
    CHECK_MADE(all_of(pool, 1));
    CHECK_FAILS(call(dense, sparse), XM_ERR_NO_MEMORY, "spills to");
    CHECK(is_one(dense));
}

TEST(a_sparse_term_is_brought_back_before_the_first_write) {
    check_with_nowhere_to_spill(assign_term);
    check_with_nowhere_to_spill(add_terms);
}
