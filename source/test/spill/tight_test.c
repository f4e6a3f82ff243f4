/* Calls whose own operands fit, but only just, and spilling where it meets other features. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "io/dlpack_abi.h"
#include "tensor/acquire.h"
#include "test/sim/sim.h"
#include "test/spill/support.h"
#include "test/support/by_hand.h"
#include "test/support/folder.h"

SUITE("spill/tight", ON_ALL);

TEST(a_list_that_finds_no_room_beside_raw_memory_arrives_spilled) {
    XMem *pool = pool_spilling_to(pinned_pool());
    void *raw = xm_alloc(pool, 5 * PART);
    List list = parts_in(host_pool(), 4);
    const char *names[] = {"a", "b", "c", "d"};
    const char *path = path_of("crowded.safetensors");
    CHECK_OK(xm_save_safetensors(path, names, list.tensors, list.count, NULL));
    CHECK_OK(xm_flush(list.tensors, list.count, pool));
    CHECK_LIST(list, pool);
    XTensor *loaded[4];
    CHECK_OK(load_from(path, names, list.count, pool, loaded));
    for (size_t i = 0; i < list.count; i++) {
        CHECK(xm_pool_of(loaded[i]) == pool);
        CHECK_HOLDS(loaded[i], list.samples[i].values, PART);
    }
    CHECK_OK(xm_free(pool, raw));
}

TEST(a_copy_of_many_counts_all_that_a_clone_shares) {
    enum { COUNT = 2 * ROOM };
    XMem *pool = pool_spilling_to(pinned_pool());
    List list = parts_in(pool, COUNT);
    List heads = samples_new(host_pool(), COUNT, 4, 4);
    XTensor *clones[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        clones[i] = xm_clone(xm_slice(list.tensors[i], 0, 0, 4, 1));
    CHECK_OK(xm_copy_many(heads.tensors, clones, COUNT));
    for (size_t i = 0; i < COUNT; i++)
        CHECK_HOLDS(heads.tensors[i], list.samples[i].values, 4);
}

/* Such a tensor cannot go in parts. */
static XTensor *zeros_with_gaps(XMem *pool, size_t bytes) {
    return xm_slice(xm_zeros(pool, XM_F32, XM_SHAPE((int64_t)(bytes / sizeof(float)))), 0, 0, INT64_MAX, 3);
}

TEST(an_optimizer_whose_clones_will_not_fit_once_split_changes_nothing) {
    XMem *pool = pool_spilling_to(pinned_pool());
    XTensor *small = xm_full(pool, XM_F32, XM_SHAPE(1), 1);
    XTensor *large = zeros_with_gaps(pool, 3 * PART);
    XTensor *weights[] = {small, large};
    XTensor *gradients[] = {xm_clone(small), xm_clone(large)};
    XTensor *velocities[] = {xm_clone(small), xm_clone(large)};
    CHECK_FAILS(xm_sgd(weights, gradients, velocities, 2, (XSgd){.rate = 1, .momentum = 0.5}),
                XM_ERR_NO_MEMORY, "own operands");
    CHECK_HOLDS(small, &(float){1}, sizeof(float));
}

TEST(an_optimizer_that_locked_and_raw_memory_leave_no_room_changes_nothing) {
    XMem *pool = pool_spilling_to(pinned_pool());
    XShape quarter = XM_SHAPE(2 * PART / sizeof(float));
    XTensor *weights[] = {xm_full(pool, XM_F32, XM_SHAPE(1), 1), zeros_with_gaps(pool, 2 * PART)};
    XTensor *gradients[] = {xm_full(pool, XM_F32, XM_SHAPE(1), 1), zeros_with_gaps(pool, 2 * PART)};
    crowd_out(pool);
    void *raw = xm_alloc(pool, 3 * PART);
    XTensor *locked = xm_zeros(pool, XM_F32, quarter);
    CHECK_MADE(xm_lock(locked, XM_READ));
    CHECK_FAILS(xm_sgd(weights, gradients, NULL, 2, (XSgd){.rate = 1}), XM_ERR_NO_MEMORY, "holds 1310720");
    CHECK_HOLDS(weights[0], &(float){1}, sizeof(float));
    CHECK_OK(xm_unlock(locked));
    CHECK_OK(xm_sgd(weights, gradients, NULL, 2, (XSgd){.rate = 1}));
    CHECK_HOLDS(weights[0], &(float){0}, sizeof(float));
    CHECK_OK(xm_free(pool, raw));
}

TEST(small_tensors_pass_through_a_much_smaller_pool) {
    XMem *middle = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = LIMIT / 64, .spill_to = host_pool()));
    XMem *pool = pool_spilling_to(middle);
    List list = samples_new(pool, 20, 4 * KIB, 4 * KIB);
    crowd_out(pool);
    CHECK_LIST(list, pool);
}

TEST_WITH(a_crowd_of_small_tensors_keeps_its_values_and_makes_way_for_a_large_one, ON_CPU) {
    XMem *pool = pool_spilling_to(host_pool());
    List list = samples_new(pool, 8000, 1, 2 * STEP);
    CHECK(live_blocks(pool) > 4096);
    for (int pass = 0; pass < 3; pass++) {
        CHECK_LIST(list, pool);
        CHECK_OK(xm_pool_step(pool));
    }
    crowd_out(pool);
    CHECK_LIST(list, pool);
    CHECK_WITHIN_LIMIT(pool, LIMIT);
}

/* Only from this limit on does a pool have several segments. */
#define WIDE_LIMIT (128 * MIB)

static XMem *pool_with_a_segment_of(size_t bytes) {
    XMem *pool = extra_pool(
        XM_CPU, XM_POOL_OPTIONS(.limit = WIDE_LIMIT, .spill_to = host_pool(), .peer_access = true));
    xm_release(xm_empty(pool, XM_U8, XM_SHAPE((int64_t)bytes)));
    return pool;
}

static XTensor *ends_of(XTensor *vector) {
    int64_t length = xm_element_count(vector);
    return xm_slice(vector, 0, 0, length, length - 1);
}

TEST_WITH(a_segment_that_leaves_no_room_for_the_last_operand_is_given_up, ON_CPU | HEAVY) {
    XMem *pool = pool_with_a_segment_of(100 * MIB);
    XShape shape = XM_SHAPE(10 * MIB);
    CHECK_I32(ends_of(xm_add(xm_full(pool, XM_I32, shape, 2), xm_full(pool, XM_I32, shape, 3))), 5, 5);
    CHECK_WITHIN_LIMIT(pool, WIDE_LIMIT);
}

TEST_WITH(a_segment_that_leaves_no_room_to_split_a_clone_is_given_up, ON_CPU | HEAVY) {
    XMem *pool = pool_with_a_segment_of(90 * MIB);
    XTensor *tensor = xm_full(pool, XM_I32, XM_SHAPE(12 * MIB), 2);
    XTensor *clone = xm_clone(tensor);
    CHECK_OK(xm_fill(tensor, 3));
    CHECK_I32(ends_of(tensor), 3, 3);
    CHECK_I32(ends_of(clone), 2, 2);
}

typedef struct {
    XMem *pool;
    Sample sample;
    enum Holding { BY_A_CALL, BY_A_FLUSH, BY_A_PIN, BY_A_LOCK, BY_AN_EXPORT, HOLDINGS } holding;
    atomic_bool is_held;
} Contest;

static void linger(void *context) {
    ((Contest *)context)->is_held = true;
    usleep(30000);
}

static bool linger_under_pressure(void *context, XMem *pool, size_t bytes) {
    (void)pool, (void)bytes;
    linger(context);
    return false;
}

/* One thread holds the pool's only tensor for a while. The other uses it too, and then wants its room. */
static void hold_or_crowd(size_t index, void *context) {
    Contest *contest = context;
    Use use = {contest->sample.tensor, XM_READ};
    if (index == 0) {
        while (!contest->is_held)
            usleep(100);
        CHECK_SAMPLE(contest->sample);
        crowd_out(contest->pool);
    } else if (contest->holding == BY_A_FLUSH) {
        XTensor *clone = xm_clone(use.tensor);
        CHECK_OK(flush_one(clone, peer_pool()));
        xm_release(clone);
    } else if (contest->holding == BY_A_PIN) {
        Residence *residence = use.tensor->storage->data.buffer->residence;
        buffers_lock(contest->pool);
        residence_pin(residence);
        buffers_unlock(contest->pool);
        linger(contest);
        buffers_lock(contest->pool);
        residence_unpin(residence);
        buffers_unlock(contest->pool);
    } else if (contest->holding == BY_A_LOCK) {
        CHECK_MADE(xm_lock(contest->sample.tensor, XM_READ));
        linger(contest);
        CHECK_OK(xm_unlock(contest->sample.tensor));
    } else if (contest->holding == BY_AN_EXPORT) {
        DLManagedTensorVersioned *export = xm_to_dlpack(contest->sample.tensor, XM_READ);
        linger(contest);
        export->deleter(export);
    } else {
        CHECK_OK(uses_acquire(&use, 1, NULL));
        linger(contest);
        uses_release(&use, 1, NULL);
    }
}

TEST_WITH(a_call_waits_for_data_that_it_has_used_and_another_thread_still_holds, ON_CPU) {
    for (enum Holding holding = 0; holding < HOLDINGS; holding++) {
        XMem *pool = pool_spilling_to(host_pool());
        Contest contest = {pool, sample_new(pool, PART), holding};
        CHECK_OK(xm_pool_on_pressure(peer_pool(), 0, linger_under_pressure, &contest));
        run_threads(2, hold_or_crowd, &contest);
        CHECK_OK(xm_pool_on_pressure(peer_pool(), 0, NULL, NULL));
        CHECK_SAMPLE(contest.sample);
    }
}

/* A source that has nothing large until it has been trimmed more often than one request does that. */
typedef struct {
    XMem *pool;
    int trims_to_go;
    bool is_busy; /* whether another thread uses the pool during each trim */
} Miser;

static void *allocate_grudgingly(void *payload, const XRequest *request) {
    bool refuses = request->bytes > LIMIT && ((Miser *)payload)->trims_to_go > 0;
    return refuses ? NULL : aligned_alloc(STEP, request->bytes);
}

static void free_to_miser(void *payload, void *block, size_t bytes, XStream *stream) {
    (void)payload, (void)bytes, (void)stream;
    free(block);
}

static void use_a_block(size_t index, void *pool) {
    (void)index;
    CHECK_OK(xm_free(pool, xm_alloc(pool, STEP)));
}

static void trim_miser(void *payload) {
    Miser *miser = payload;
    if (miser->trims_to_go-- > 0 && miser->is_busy)
        run_threads(1, use_a_block, miser->pool);
}

TEST_WITH(a_refusal_counts_only_if_no_block_came_or_went_meanwhile, ON_CPU) {
    Miser *miser = test_buffer(sizeof *miser);
    const XAllocator *source = XM_ALLOCATOR(.payload = miser, .allocate = allocate_grudgingly,
                                            .free = free_to_miser, .trim = trim_miser);
    *miser = (Miser){extra_pool(XM_CPU, XM_POOL_OPTIONS(.source = source, .spill_to = host_pool())), 10};
    CHECK_NULL(xm_empty(miser->pool, XM_U8, XM_SHAPE(2 * LIMIT)), XM_ERR_NO_MEMORY, "no room");
    miser->is_busy = true;
    CHECK_MADE(xm_empty(miser->pool, XM_U8, XM_SHAPE(2 * LIMIT)));
    miser->trims_to_go = 1000;
    CHECK_NULL(xm_empty(miser->pool, XM_U8, XM_SHAPE(4 * LIMIT)), XM_ERR_NO_MEMORY, "no room");
    miser->is_busy = false;
}

static List learnt_loop(XMem *pool) {
    List list = samples_new(pool, 40, PART / 4, PART / 4);
    for (int pass = 0; pass < 4; pass++) {
        samples_rewrite(&list);
        CHECK_LIST(list, pool);
        CHECK_OK(xm_pool_step(pool));
    }
    return list;
}

TEST_WITH(a_capture_is_not_disturbed, ON_SIM) {
    XMem *pool = pool_spilling_to(pinned_pool());
    List list = learnt_loop(pool);
    samples_rewrite(&list);
    Queue queue = current_queue(test_device());
    sim_set_capturing(queue, true);
    XStatus stepped = xm_pool_step(pool);
    (void)xm_pool_stat(pool, XM_STALL_NANOSECONDS);
    XTensor *crowd = xm_empty(pool, XM_U8, XM_SHAPE(LIMIT));
    sim_set_capturing(queue, false);
    CHECK_OK(stepped);
    CHECK_NULL(crowd, XM_ERR_UNSUPPORTED, "captured");
    CHECK_LIST(list, pool);
}

TEST(a_forked_child_may_step_and_release) {
    XMem *pool = pool_spilling_to(host_pool());
    List list = learnt_loop(pool);
    samples_rewrite(&list);
    pid_t child = fork();
    if (child == 0) {
        (void)xm_pool_step(pool);
        (void)xm_pool_stat(pool, XM_STALL_NANOSECONDS);
        XStatus status = xm_write(list.tensors[0], list.samples[1].values, list.samples[1].bytes);
        samples_release(&list);
        _exit(status != (test_device() == XM_CPU ? XM_OK : XM_ERR_DEVICE));
    }
    int status = -1;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
    CHECK_LIST(list, pool);
}

static bool read_one(void *list, XMem *pool, size_t bytes) {
    (void)pool, (void)bytes;
    const List *samples = list;
    Sample sample = samples->samples[random_below(samples->count)];
    CHECK_SAMPLE(sample);
    return false;
}

TEST(a_pressure_callback_of_either_pool_may_use_spilled_tensors) {
    XMem *to = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = 8 * LIMIT));
    XMem *pool = pool_spilling_to(to);
    List list = parts_in(pool, ROOM + 2);
    CHECK_OK(xm_pool_on_pressure(pool, 0.9, read_one, &list));
    CHECK_OK(xm_pool_on_pressure(to, 0.2, read_one, &list));
    (void)learnt_loop(pool);
    CHECK_LIST(list, pool);
    CHECK_OK(xm_pool_on_pressure(pool, 0, NULL, NULL));
    CHECK_OK(xm_pool_on_pressure(to, 0, NULL, NULL));
}

/* As another thread may at that moment. */
static bool bring_back(void *tensor, XMem *pool, size_t bytes) {
    (void)pool, (void)bytes;
    CHECK_MADE(xm_lock(tensor, XM_READ));
    CHECK_OK(xm_unlock(tensor));
    return false;
}

TEST(a_tensor_that_comes_back_while_its_room_is_sought_needs_no_second_room) {
    XMem *pool = pool_spilling_to(host_pool());
    List list = samples_new(pool, 1, LIMIT, LIMIT);
    crowd_out(pool);
    CHECK_OK(xm_pool_on_pressure(pool, 0.5, bring_back, list.tensors[0]));
    CHECK_MADE(xm_lock(list.tensors[0], XM_READ));
    CHECK_OK(xm_unlock(list.tensors[0]));
    CHECK_OK(xm_pool_on_pressure(pool, 0, NULL, NULL));
    CHECK_LIST(list, pool);
}
