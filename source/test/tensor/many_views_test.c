/* Many views of one tensor. */
#include <string.h>

#include "io/ties.h"
#include "tensor/view_index.h"
#include "test/harness.h"

SUITE("tensor/many_views", ON_CPU);

static Extent extent_of(const XTensor *tensor, size_t id) {
    return extent_within(storage_root(tensor->storage), tensor, id);
}

/* Mostly thin, so that many searches find nothing. */
static XTensor *random_view(XTensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t length = tensor_dims(tensor)[axis];
        int64_t start = random_between(0, length - 1);
        int64_t stop = random_below(3) ? start + random_between(random_below(50) > 0, 2) : length;
        tensor = xm_slice(tensor, axis, start, stop, random_below(2) ? 1 : random_between(1, 7));
    }
    return xm_transpose(tensor, 0, (int)random_below((size_t)tensor->rank));
}

enum { VIEWS = 150 };

static VisitResult count_visit(const Extent *found, void *visits) {
    ((int *)visits)[found->id]++;
    return VISIT_NEXT;
}

static VisitResult count_removal(const Extent *found, void *visits) {
    count_visit(found, visits);
    return VISIT_REMOVE;
}

TEST(the_index_agrees_with_comparing_every_pair) {
    for (int round = 0; round < 60; round++) {
        test_context("round %d", round);
        XScope scope = xm_scope_begin();
        XTensor *cube = xm_empty(test_pool(), XM_I16, XM_SHAPE(24, 35, 30));
        XTensor *shifted = xm_slice(xm_reshape(cube, XM_SHAPE(25200)), 0, 13, 13 + 151 * 160, 1);
        XTensor *bases[] = {cube, xm_reshape(shifted, XM_SHAPE(151, 160)),
                            xm_reshape(cube, XM_SHAPE(4, 6, 5, 7, 30)),
                            xm_empty(test_pool(), XM_F64, XM_SHAPE(90, 91))};
        XTensor *views[2 * VIEWS];
        size_t count = 1 + random_below(VIEWS);
        ViewIndex index;
        CHECK_OK(view_index_init(&index, count));
        for (size_t i = 0; i < COUNT_OF(views); i++) {
            views[i] = random_view(bases[round % 2 ? random_below(4) : (size_t)round / 2 % 4]);
            if (i < count)
                view_index_add(&index, extent_of(views[i], i));
        }
        view_index_build(&index);
        bool is_removed[VIEWS] = {0};
        for (size_t i = 0; i < COUNT_OF(views); i++) {
            bool removes = i >= VIEWS;
            int expected[VIEWS] = {0};
            int visits[VIEWS] = {0};
            for (size_t other = 0; other < count; other++) {
                expected[other] = other != i && !is_removed[other] && tensors_overlap(views[other], views[i]);
                is_removed[other] |= removes && expected[other];
            }
            Extent extent = extent_of(views[i], i);
            const Extent *found = view_index_find(&index, &extent);
            CHECK(found ? expected[found->id] : memcmp(expected, visits, sizeof visits) == 0);
            view_index_search(&index, &extent, removes ? count_removal : count_visit, visits);
            CHECK_BYTES(visits, expected, sizeof visits);
        }
        view_index_free(&index);
        xm_scope_end(scope);
    }
}

/* Each kind gives MANY views of four elements that do not meet, within ROOM elements. */
enum { SIDE = 64, MANY = SIDE * SIDE, ROOM = 16 * MANY + 8 };
enum { ROWS, COLUMNS, BLOCKS, COMBS, UNEVEN_COMBS, COLUMNS_WITH_STEPS, MIXED, KINDS };

static XTensor *view_of_kind(XTensor *flat, int kind, int64_t i) {
    const int64_t many = MANY;
    const int64_t side = SIDE;
    const struct {
        int64_t offset, outer, inner;
    } kinds[] = {
        [ROWS] = {4 * i, 2, 1},
        [COLUMNS] = {i, 2 * many, many},
        [BLOCKS] = {i / side * 4 * side + i % side * 2, 2 * side, 1},
        [COMBS] = {i / side * 2 * side + i % side, 2 * many, side},
        [UNEVEN_COMBS] = {5 + i, 2 * many + 3, many},
        [COLUMNS_WITH_STEPS] = {i, (4 + i % 5) * many, (2 + i % 2) * many},
        [MIXED] = {i % 2 ? i : 4 * many + 2 * i, i % 2 ? 2 * many : 2, i % 2 ? many : 1},
    };
    return tensor_view(flat,
                       &(Layout){2, kinds[kind].offset, {2, 2}, {kinds[kind].outer, kinds[kind].inner}});
}

/* They come in no order, and belong to the scope. */
static XTensor **views_of_kind(XTensor *flat, int kind) {
    XTensor **views = test_buffer(MANY * sizeof(XTensor *));
    for (int64_t i = 0; i < MANY; i++)
        views[i] = DELIVER(view_of_kind(flat, kind, i * 40503 % MANY));
    return views;
}

/* A balanced tree over MANY views is 12 deep, and a search that compared them all would take 4096 steps. */
enum { MOST_STEPS = 3 * 12 };

/* The mean steps of a search for each view among them all. */
static size_t mean_steps(XTensor *const *views, ExtentVisitor *visit, int *visits) {
    ViewIndex index;
    CHECK_OK(view_index_init(&index, MANY));
    for (size_t i = 0; i < MANY; i++)
        view_index_add(&index, extent_of(views[i], i));
    view_index_build(&index);
    size_t steps = 0;
    for (size_t i = 0; i < MANY; i++) {
        Extent extent = extent_of(views[i], i);
        steps += view_index_search(&index, &extent, visit, visits);
    }
    view_index_free(&index);
    return steps / MANY;
}

TEST(a_search_among_views_that_lie_apart_takes_few_steps) {
    XTensor *flat = xm_empty(test_pool(), XM_F32, XM_SHAPE(ROOM));
    int *visits = test_buffer(MANY * sizeof(int));
    for (int kind = 0; kind < KINDS; kind++) {
        test_context("kind %d", kind);
        CHECK_BETWEEN(mean_steps(views_of_kind(flat, kind), count_visit, visits), 1, MOST_STEPS);
        CHECK_BYTES(visits, test_buffer(MANY * sizeof(int)), MANY * sizeof(int));
    }
}

TEST(removing_views_that_overlap_takes_few_steps) {
    XTensor *flat = xm_empty(test_pool(), XM_F32, XM_SHAPE(ROOM));
    XTensor **views = test_buffer(MANY * sizeof(XTensor *));
    for (int64_t width = 2; width < ROOM; width *= 8) {
        test_context("width %d", (int)width);
        int *visits = test_buffer(MANY * sizeof(int));
        for (int64_t i = 0; i < MANY; i++)
            views[i] = xm_slice(flat, 0, i, i + width, 1);
        CHECK_BETWEEN(mean_steps(views, count_removal, visits), 1, MOST_STEPS);
        for (size_t i = 0; i < MANY; i++)
            CHECK_EQUAL(visits[i], 1);
    }
}

TEST(only_the_views_that_meet_are_tied) {
    XTensor *flat = xm_empty(test_pool(), XM_F32, XM_SHAPE(ROOM));
    Tie *ties = test_buffer(MANY * sizeof *ties);
    for (int kind = 0; kind < KINDS; kind++) {
        test_context("kind %d", kind);
        XTensor **views = views_of_kind(flat, kind);
        views[77] = xm_slice(views[1365], 0, 1, 2, 1);
        CHECK_OK(ties_find(views, MANY, ties));
        for (size_t i = 0; i < MANY; i++)
            CHECK_EQUAL(ties[i].shares, i == 77 || i == 1365);
        CHECK_EQUAL(ties[77].leader, ties[1365].leader);
    }
}

TEST(a_list_is_copied_between_many_views_of_one_tensor) {
    for (int kind = 0; kind < KINDS; kind++) {
        test_context("kind %d", kind);
        XScope scope = xm_scope_begin();
        XTensor *flat = xm_zeros(test_pool(), XM_F32, XM_SHAPE(ROOM));
        XTensor **dst = views_of_kind(flat, kind);
        XTensor **src = test_buffer(MANY * sizeof(XTensor *));
        XTensor *last = xm_slice(flat, 0, -1, ROOM, 1);
        CHECK_OK(xm_fill(last, 1));
        for (size_t i = 0; i < MANY; i++)
            src[i] = last;
        CHECK_OK(xm_copy_many(dst, src, MANY));
        CHECK_HOLDS(xm_sum_to(flat, XM_SHAPE(1)), (float[]){4 * MANY + 1}, sizeof(float));
        src[77] = xm_slice(dst[1365], 0, 1, 2, 1);
        CHECK_FAILS(xm_copy_many(dst, src, MANY), XM_ERR_ARGUMENT, "src[77]", "overlaps", "dst[1365]");
        xm_scope_end(scope);
    }
}

TEST(a_tape_follows_many_views_of_one_tensor) {
    for (int kind = COLUMNS; kind <= BLOCKS; kind++) {
        test_context("kind %d", kind);
        XScope scope = xm_scope_begin();
        XTensor *both = xm_zeros(test_pool(), XM_F32, XM_SHAPE(ROOM + ROOM));
        XTensor **sources = views_of_kind(both, kind);
        XTensor **gradients = test_buffer(MANY * sizeof(XTensor *));
        for (size_t i = 0; i < MANY; i++) {
            Layout layout;
            tensor_layout(sources[i], &layout);
            layout.offset += ROOM;
            gradients[i] = DELIVER(tensor_view(both, &layout));
        }
        XTape *tape = xm_tape_begin(sources, MANY);
        XTensor *loss = xm_sum_to(xm_stack(sources, MANY, 0), XM_SHAPE(1));
        CHECK_OK(xm_backward(tape, loss, gradients));
        CHECK_HOLDS(xm_sum_to(both, XM_SHAPE(1)), (float[]){4 * MANY}, sizeof(float));
        xm_scope_end(scope);
    }
}

/* Each member is two sources, and each pack is used whole while it lies within another. */
TEST(a_tape_follows_the_members_of_many_packs) {
    enum { PACKS = MANY / 4 };
    XTensor **sources = test_buffer(MANY * sizeof(XTensor *));
    XTensor **gradients = test_buffer(MANY * sizeof(XTensor *));
    XTensor **packs = test_buffer(PACKS * sizeof(XTensor *));
    for (size_t i = 0; i < PACKS; i++) {
        XTensor *members[] = {xm_full(test_pool(), XM_F32, XM_SHAPE(2), (double)i),
                              xm_full(test_pool(), XM_F32, XM_SHAPE(2), (double)i)};
        for (size_t part = 0; part < 4; part++)
            sources[4 * i + part] = xm_select(members[part / 2], 0, (int64_t)part % 2);
        packs[i] = xm_pack(members, 2);
    }
    CHECK_MADE(xm_pack(packs, PACKS));
    XTape *tape = xm_tape_begin(sources, MANY);
    XTensor *all = xm_stack(packs, PACKS, 0);
    CHECK_OK(xm_backward(tape, xm_sum_to(xm_multiply(all, all), XM_SHAPE(1)), gradients));
    for (size_t i = 0; i < MANY; i++)
        CHECK_HOLDS(gradients[i], (float[]){(float)(i - i % 4) / 2}, sizeof(float));
}

TEST(a_gradient_may_not_meet_a_source_in_a_pack_that_is_newer_than_the_tape) {
    XTensor *source = xm_zeros(test_pool(), XM_F32, XM_SHAPE(2));
    XTape *tape = xm_tape_begin(&source, 1);
    XTensor *loss = xm_sum_to(source, XM_SHAPE(1));
    XTensor *flat = xm_pack((XTensor *[]){source, xm_zeros(test_pool(), XM_F32, XM_SHAPE(2))}, 2);
    XTensor *gradient = xm_slice(flat, 0, 1, 3, 1);
    CHECK_FAILS(xm_backward(tape, loss, &gradient), XM_ERR_ARGUMENT, "overlaps a source");
}
