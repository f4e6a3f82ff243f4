/* Looking ahead. The counters show what a pass moved, whatever its speed. */
#include "io/dlpack_abi.h"
#include "test/spill/support.h"

SUITE("spill/ahead", ON_ALL);

enum { LAYERS = 96, WIDTH = 16384, LEARNT = 3 };
#define LAYER_BYTES (WIDTH * sizeof(int32_t))

typedef struct {
    XMem *pool;
    size_t depth;
    XTensor *weights[LAYERS];
} Net;

/* All elements of weight i are i. */
static Net net_new(size_t depth) {
    Net net = {pool_spilling_to(pinned_pool()), depth};
    for (size_t i = 0; i < depth; i++)
        net.weights[i] = xm_detach(xm_full(net.pool, XM_I32, XM_SHAPE(WIDTH), (double)i));
    return net;
}

static void net_release(const Net *net) {
    CHECK_WITHIN_LIMIT(net->pool, LIMIT);
    for (size_t i = 0; i < net->depth; i++)
        xm_release(net->weights[i]);
}

static void check_all(XTensor *tensor, int32_t value) {
    CHECK_I32(xm_min(tensor, XM_ALL_AXES), value);
    CHECK_I32(xm_max(tensor, XM_ALL_AXES), value);
}

/* Sums the weights, taking every stride-th, and says what that moved. */
static Moved score(const Net *net, size_t stride) {
    Moved before = moved_so_far(net->pool);
    XScope scope = xm_scope_begin();
    XTensor *sum = xm_zeros(net->pool, XM_I32, XM_SHAPE(WIDTH));
    for (size_t i = 0; i < net->depth; i++) {
        XTensor *next = xm_add(sum, net->weights[i * stride % net->depth]);
        xm_release(sum);
        sum = next;
    }
    check_all(sum, (int32_t)(net->depth * (net->depth - 1) / 2));
    xm_scope_end(scope);
    CHECK_OK(xm_pool_step(net->pool));
    return moved_since(net->pool, before);
}

TEST(weights_that_are_only_read_come_early_and_never_go_down_again) {
    Net net = net_new(LAYERS);
    (void)score(&net, 1);
    Moved unlearnt = score(&net, 1);
    CHECK_EQUAL(unlearnt.out, 0);
    CHECK_EQUAL(unlearnt.misses, LAYERS);
    for (int pass = 2; pass < LEARNT + 3; pass++) {
        Moved moved = score(&net, 1);
        CHECK_EQUAL(moved.out, 0);
        if (pass > LEARNT) {
            CHECK_EQUAL(moved.misses, 0);
            CHECK_BETWEEN(moved.in, LAYERS * LAYER_BYTES - LIMIT, LAYERS * LAYER_BYTES - LIMIT / 2);
        }
    }
    net_release(&net);
}

typedef enum { BY_LOCK, BY_OVERLAPPING_LOCKS, BY_EXPORT, BY_READ, BY_COPY, BY_CLONE, WAYS } Way;

static void reach(const Net *net, size_t layer, Way way, XTensor *outside) {
    XTensor *weight = net->weights[layer];
    if (way == BY_LOCK) {
        CHECK_MADE(xm_lock(weight, XM_READ_WRITE));
        CHECK_OK(xm_unlock(weight));
    } else if (way == BY_OVERLAPPING_LOCKS) {
        CHECK_MADE(xm_lock(weight, XM_READ));
        CHECK_OK(xm_unlock(net->weights[(layer + net->depth - 4) % net->depth]));
    } else if (way == BY_EXPORT) {
        DLManagedTensorVersioned *export = xm_to_dlpack(weight, XM_READ_WRITE);
        export->deleter(export);
    } else if (way == BY_READ) {
        int32_t first = -1;
        XTensor *front = xm_slice(weight, 0, 0, 1, 1);
        CHECK_OK(xm_read(front, &first, sizeof first));
        xm_release(front);
    } else if (way == BY_COPY) {
        CHECK_OK(copy_one(outside, weight));
    } else {
        XTensor *clone = xm_clone(weight);
        CHECK_OK(xm_fill(clone, -1));
        xm_release(clone);
    }
}

TEST(a_learnt_loop_has_no_misses_however_it_reaches_its_data) {
    XTensor *outside = xm_empty(host_pool(), XM_I32, XM_SHAPE(WIDTH));
    for (Way way = 0; way < WAYS; way++) {
        test_context("way %d", way);
        Net net = net_new(LAYERS);
        for (size_t layer = LAYERS - 4; way == BY_OVERLAPPING_LOCKS && layer < LAYERS; layer++)
            CHECK_MADE(xm_lock(net.weights[layer], XM_READ));
        for (int pass = 0; pass < LEARNT + 4; pass++) {
            Moved before = moved_so_far(net.pool);
            for (size_t layer = 0; layer < LAYERS; layer++)
                reach(&net, layer, way, outside);
            CHECK_OK(xm_pool_step(net.pool));
            Moved moved = moved_since(net.pool, before);
            if (pass > LEARNT + 1) {
                CHECK_EQUAL(moved.misses, 0);
                CHECK_BETWEEN(moved.in, LAYERS * LAYER_BYTES - LIMIT, LAYERS * LAYER_BYTES - LIMIT / 4);
            }
        }
        for (size_t layer = LAYERS - 4; way == BY_OVERLAPPING_LOCKS && layer < LAYERS; layer++)
            CHECK_OK(xm_unlock(net.weights[layer]));
        (void)score(&net, 1);
        net_release(&net);
    }
}

typedef enum { COPY_MANY, CLIP, ADAMW, CLONE_AND_SGD, FLUSH_AND_BACK, LOOPS } Loop;
enum { PARTS = 4 * ROOM, ROLES = 4, EACH = PARTS / ROLES };

static void run_loop(Loop loop, XTensor **parts, XMem *pool) {
    XTensor **second = parts + EACH;
    XScope scope = xm_scope_begin();
    if (loop == COPY_MANY)
        CHECK_OK(xm_copy_many(parts, parts + PARTS / 2, PARTS / 2));
    if (loop == CLIP)
        CHECK_MADE(xm_clip_norm(parts, PARTS, 1));
    if (loop == ADAMW)
        CHECK_OK(
            xm_adamw(parts, second, second + EACH, second + EACH + EACH, EACH, 1, (XAdamW){.epsilon = 1}));
    for (size_t i = 0; loop == CLONE_AND_SGD && i < PARTS / 2; i++)
        CHECK_MADE(xm_clone(parts[i]));
    if (loop == CLONE_AND_SGD)
        CHECK_OK(xm_sgd(parts, parts + PARTS / 2, NULL, PARTS / 2, (XSgd){.rate = 1}));
    for (size_t i = 0; loop == FLUSH_AND_BACK && i < PARTS; i++) {
        CHECK_OK(xm_fill(parts[i], 1));
        CHECK_OK(flush_one(parts[i], host_pool()));
        CHECK_OK(flush_one(parts[i], pool));
    }
    xm_scope_end(scope);
    CHECK_OK(xm_pool_step(pool));
}

TEST(a_learnt_loop_has_no_misses_though_the_bus_cannot_keep_up) {
    for (Loop loop = 0; loop < LOOPS; loop++) {
        test_context("loop %d", loop);
        XMem *pool =
            extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 2 * LIMIT, .spill_to = pinned_pool()));
        XTensor *parts[PARTS];
        for (size_t i = 0; i < PARTS; i++)
            parts[i] = xm_full(pool, XM_F32, XM_SHAPE(PART / sizeof(float)), 1);
        for (int pass = 0; pass < LEARNT + 5; pass++) {
            Moved before = moved_so_far(pool);
            run_loop(loop, parts, pool);
            if (pass > LEARNT + 1)
                CHECK_EQUAL(moved_since(pool, before).misses, 0);
        }
    }
}

TEST(another_order_is_right_at_once_and_then_learnt) {
    Net net = net_new(LAYERS);
    for (int pass = 0; pass <= LEARNT; pass++)
        (void)score(&net, 1);
    CHECK(score(&net, 37).misses > 0);
    for (int pass = 0; pass < LEARNT; pass++)
        (void)score(&net, 37);
    CHECK_EQUAL(score(&net, 37).misses, 0);
    net_release(&net);
}

TEST(a_few_more_calls_do_not_put_it_off_the_track) {
    Net net = net_new(LAYERS);
    for (int pass = 0; pass <= LEARNT; pass++)
        (void)score(&net, 1);
    check_all(counting_tensor(net.pool, XM_SHAPE(1)), 0);
    CHECK_BETWEEN(score(&net, 1).misses, 0, 2);
    net_release(&net);
}

TEST(a_pass_that_fits_moves_nothing_and_disused_data_stays_away) {
    Net net = net_new(20);
    List disused = samples_new(net.pool, ROOM, PART, PART);
    for (int pass = 0; pass < LEARNT; pass++)
        (void)score(&net, 1);
    Moved moved = score(&net, 1);
    CHECK_EQUAL(moved.in + moved.out, 0);
    CHECK_LIST(disused, net.pool);
    net_release(&net);
}

/* As in training: each layer keeps its input for the way back, and every weight then grows by one. */
static Moved train(Net *net, int32_t steps_done, int64_t width, bool replace_weights) {
    Moved before = moved_so_far(net->pool);
    XScope scope = xm_scope_begin();
    XTensor *kept[LAYERS + 1] = {xm_zeros(net->pool, XM_I32, XM_SHAPE(width))};
    int32_t expected = 0;
    for (size_t i = 0; i < net->depth; i++) {
        kept[i + 1] = xm_add(kept[i], xm_slice(net->weights[i], 0, 0, width, 1));
        expected += (int32_t)(net->depth - i) * ((int32_t)i + steps_done);
    }
    XTensor *total = xm_zeros(net->pool, XM_I32, XM_SHAPE(width));
    for (size_t i = net->depth + 1; i-- > 0;) {
        CHECK_OK(xm_add_into(total, total, kept[i]));
        xm_release(kept[i]);
    }
    check_all(total, expected);
    xm_scope_end(scope);
    for (size_t i = 0; i < net->depth; i++) {
        XTensor *old = net->weights[i];
        if (!replace_weights) {
            CHECK_OK(xm_affine_into(old, old, 1, 1));
            continue;
        }
        net->weights[i] = xm_detach(xm_affine(old, 1, 1));
        xm_release(old);
    }
    CHECK_OK(xm_pool_step(net->pool));
    return moved_since(net->pool, before);
}

static void check_training(bool replace_weights) {
    enum { DEPTH = 24 };
    const size_t excess = (2 * DEPTH + 2) * LAYER_BYTES - LIMIT;
    Net net = net_new(DEPTH);
    Moved moved = {0};
    for (int32_t step = 0; step <= LEARNT + 2; step++)
        moved = train(&net, step, WIDTH, replace_weights);
    CHECK_BETWEEN(moved.misses, 0, 2);
    CHECK_BETWEEN(moved.in, excess, 2 * excess);
    CHECK_BETWEEN(moved.out, excess / 2, 2 * excess);
    net_release(&net);
}

TEST(training_moves_little_more_than_its_excess) {
    check_training(false);
}

TEST(weights_that_are_replaced_each_pass_are_followed_too) {
    check_training(true);
}

TEST(shapes_may_change_in_every_pass) {
    Net net = net_new(24);
    for (int32_t step = 0; step < 8; step++)
        (void)train(&net, step, random_between(1, WIDTH), step % 3 == 0);
    net_release(&net);
}

TEST(other_pools_take_no_notice_of_a_step) {
    CHECK_OK(xm_pool_step(test_pool()));
    XMem *empty = pool_spilling_to(host_pool());
    for (int pass = 0; pass < LEARNT; pass++)
        CHECK_OK(xm_pool_step(empty));
    CHECK(xm_pool_step(NULL) != XM_OK);
}

TEST_WITH(a_tier_of_segments_trades_none_once_it_is_full, ON_CPU | HEAVY) {
    XMem *pool =
        extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = 128 * MIB, .spill_to = host_pool(), .peer_access = true));
    for (int64_t i = 0; i < 40; i++)
        CHECK_MADE(xm_empty(pool, XM_U8, XM_SHAPE((2 + i / 8) * (int64_t)MIB)));
    CHECK_BETWEEN(xm_pool_stat(pool, XM_SYSTEM_CALLS), 1, 12);
    CHECK_WITHIN_LIMIT(pool, 128 * MIB);
}
