#include "test/support/sample.h"

SUITE("tensor/scope", ON_CPU);

static XTensor *make_in(XMem *pool) {
    XTensor *tensor = xm_zeros(pool, XM_I32, XM_SHAPE(2));
    CHECK_MADE(tensor);
    return tensor;
}

static XTensor *make(void) {
    return make_in(test_pool());
}

static size_t alive(void) {
    return live_blocks(test_pool());
}

TEST(a_scope_releases_all_that_was_made_in_it_and_no_more) {
    XTensor *outside = make();
    XScope scope = xm_scope_begin();
    CHECK_MADE(xm_clone(make()));
    CHECK_MADE(xm_slice(make(), 0, 0, 1, 1));
    CHECK_MADE(xm_to_dense(xm_to_sparse(counting_tensor(test_pool(), XM_SHAPE(3)))));
    CHECK_MADE(xm_pack((XTensor *[]){make(), make()}, 2));
    CHECK_MADE(xm_reshape(outside, XM_SHAPE(1, 2)));
    xm_scope_end(scope);
    CHECK_EQUAL(alive(), 1);
    CHECK_I32(outside, 0, 0);
}

TEST(ending_a_scope_ends_those_inside_it) {
    XScope outer = xm_scope_begin();
    make();
    XScope middle = xm_scope_begin();
    make();
    xm_scope_begin();
    make();
    xm_scope_end(middle);
    CHECK_EQUAL(alive(), 1);
    make();
    xm_scope_end(outer);
    CHECK_EQUAL(alive(), 0);
}

TEST(a_released_tensor_leaves_its_scope) {
    XScope outer = xm_scope_begin();
    XTensor *tensors[] = {make(), make(), make(), make()};
    XScope inner = xm_scope_begin();
    make();
    xm_release(tensors[3]);
    xm_release(tensors[0]);
    xm_release(tensors[2]);
    CHECK_EQUAL(alive(), 2);
    xm_scope_end(inner);
    CHECK_EQUAL(alive(), 1);
    xm_scope_end(outer);
    CHECK_EQUAL(alive(), 0);
}

TEST(keep_hands_a_tensor_outward_one_scope_at_a_time) {
    XScope outer = xm_scope_begin();
    XScope middle = xm_scope_begin();
    XTensor *from_middle = make();
    XScope inner = xm_scope_begin();
    XTensor *once = make();
    CHECK(xm_keep(once) == once);
    xm_keep(xm_keep(make()));
    xm_keep(from_middle);
    make();

    xm_scope_end(inner);
    CHECK_EQUAL(alive(), 3);
    xm_scope_end(middle);
    CHECK_EQUAL(alive(), 2);
    CHECK_I32(from_middle, 0, 0);
    xm_scope_end(outer);
    CHECK_EQUAL(alive(), 0);
}

TEST(a_kept_view_keeps_its_data) {
    XScope scope = xm_scope_begin();
    XTensor *view = xm_keep(xm_slice(counting_tensor(test_pool(), XM_SHAPE(5)), 0, 3, 5, 1));
    xm_scope_end(scope);
    CHECK_I32(view, 3, 4);
}

static void release_it(size_t index, void *tensor) {
    (void)index;
    CHECK_I32(tensor, 0, 0);
    xm_release(tensor);
}

TEST(a_detached_tensor_can_pass_to_another_thread) {
    XScope outer = xm_scope_begin();
    xm_scope_begin();
    XTensor *tensor = make();
    CHECK(xm_detach(tensor) == tensor);
    CHECK(xm_keep(xm_detach(tensor)) == tensor);
    xm_scope_end(outer);
    CHECK_EQUAL(alive(), 1);
    run_threads(1, release_it, tensor);
    CHECK_EQUAL(alive(), 0);
}

typedef struct {
    XMem *pool;
    XTensor *unscoped, *kept;
} Legacy;

static void exit_with_scopes_open(size_t index, void *context) {
    (void)index;
    Legacy *legacy = context;
    legacy->unscoped = make_in(legacy->pool);
    xm_scope_begin();
    legacy->kept = xm_keep(make_in(legacy->pool));
    make_in(legacy->pool);
    xm_scope_begin();
    make_in(legacy->pool);
}

TEST(a_threads_scopes_end_with_it_and_own_nothing_of_other_threads) {
    Legacy legacy = {test_pool()};
    XScope scope = xm_scope_begin();
    run_threads(1, exit_with_scopes_open, &legacy);
    xm_scope_end(scope);
    CHECK_EQUAL(alive(), 2);
    xm_release(legacy.unscoped);
    xm_release(legacy.kept);
}

TEST(scopes_nest_deeply) {
    enum { DEPTH = 1000 };
    XScope scopes[DEPTH];
    for (size_t depth = 0; depth < DEPTH; depth++) {
        scopes[depth] = xm_scope_begin();
        make();
    }
    for (size_t depth = DEPTH; depth > 0;) {
        depth -= min_size(depth, 1 + random_below(20));
        xm_scope_end(scopes[depth]);
        CHECK_EQUAL(alive(), depth);
    }
}

TEST(ending_an_ended_scope_spares_the_scope_that_has_taken_its_place) {
    for (int depth = 0; depth < 200; depth++) {
        test_context("%d scopes deep", depth);
        XScope ended = xm_scope_begin();
        xm_scope_end(ended);
        xm_scope_begin();
        CHECK_MADE(xm_empty(test_pool(), XM_U8, XM_SHAPE(1)));
        xm_scope_end(ended);
        CHECK_EQUAL(live_blocks(test_pool()), depth + 1);
    }
}
