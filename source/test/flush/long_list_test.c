/* Lists so long that the workers share their bookkeeping, with unusual members among the usual ones. */
#include <string.h>

#include "test/support/sample.h"

SUITE("flush/long_list", ON_ALL);

enum { LONG = 6000, LONGEST_MEMBER = 300 };

static size_t all_live_blocks(void) {
    size_t blocks = 0;
    for (size_t place = 0; place < PLACES; place++)
        blocks += live_blocks(pool_at(place));
    return blocks;
}

static Sample view_of(const Sample *sample) {
    int64_t start = (int64_t)sample->bytes / 2;
    return (Sample){xm_slice(sample->tensor, 0, start, INT64_MAX, 1), sample->values + start,
                    sample->bytes - (size_t)start};
}

/* Anything but the only handle on data of its own in the usual pool. */
static Sample unusual_member(const List *list) {
    Sample earlier = list->samples[random_below(list->count)];
    switch (random_below(6)) {
    case 0:
        return earlier;
    case 1:
        return view_of(&earlier);
    case 2:
        return sample_clone(&earlier);
    case 3:
        CHECK_OK(xm_mirror(&earlier.tensor, 1, host_pool()));
        return earlier;
    case 4:
        return sample_new(pool_at(random_below(PLACES)), 0);
    default:
        return sample_new(pool_at(random_below(PLACES)), 1 + random_below(LONGEST_MEMBER));
    }
}

TEST(repeats_views_clones_and_mirrors_move_with_the_rest) {
    List list = samples_with_room(LONG);
    while (list.count < LONG) {
        bool usual = list.count == 0 || random_below(10) > 0;
        samples_add(&list, usual ? sample_new(pinned_pool(), 1 + random_below(LONGEST_MEMBER))
                                 : unusual_member(&list));
    }
    const size_t stops[] = {DEVICE, PAGEABLE, PEER, PINNED};
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        test_context("to %s", place_name(stops[i]));
        CHECK_OK((i % 2 ? xm_prefetch : xm_flush)(list.tensors, list.count, pool_at(stops[i])));
        CHECK_LIST(list, pool_at(stops[i]));
    }
    CHECK_OK(xm_unmirror(list.tensors, list.count));
    CHECK_EQUAL(all_live_blocks(), live_blocks(pinned_pool()));
}

/* No member follows its neighbour in memory, so each is freed alone. */
static List listed_backwards(XMem *pool) {
    List forwards = samples_new(pool, LONG, 1, LONGEST_MEMBER);
    List list = samples_with_room(LONG);
    while (list.count < LONG)
        samples_add(&list, forwards.samples[LONG - 1 - list.count]);
    return list;
}

/* Another thread may still be giving them back. */
TEST(scattered_sources_are_free_when_the_flush_returns) {
    for (size_t round = 0; round < 4; round++) {
        XMem *from = xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = round % 2 ? XM_PINNED : XM_PLAIN));
        List list = listed_backwards(from);
        CHECK_OK(xm_flush(list.tensors, LONG, test_pool()));
        if (round < 2)
            CHECK_EQUAL(live_blocks(from), 0);
        CHECK_OK(xm_pool_free(from));
        CHECK_LIST(list, test_pool());
    }
}

/* The first round warms the pools. The last allocations are for that thread, and the flush does without.
 * Under a checker of addresses each block has a note, and the sweep ends long before those do. */
TEST_WITH(scattered_sources_are_freed_or_kept_whichever_allocation_fails, ON_CPU) {
    enum { MOST_ALLOCATIONS = 8 };
    bool reached = true;
    for (size_t n = 0; reached && n <= MOST_ALLOCATIONS; n++) {
        List list = listed_backwards(host_pool());
        malloc_fail_nth(n);
        XStatus status = xm_flush(list.tensors, LONG, test_pool());
        reached = malloc_stop_failing() || n == 0;
        CHECK(reached || status == XM_OK);
        CHECK_EQUAL(live_blocks(host_pool()), status == XM_OK ? 0 : LONG);
        CHECK_LIST(list, status == XM_OK ? test_pool() : host_pool());
        samples_release(&list);
    }
}

TEST(members_land_at_their_first_place_in_the_list) {
    List list = samples_scattered(pinned_pool(), LONG / 2, 1, LONGEST_MEMBER);
    XTensor **twice = test_buffer(LONG * sizeof(XTensor *));
    for (size_t i = 0; i < list.count; i++)
        twice[i] = twice[LONG - 1 - i] = list.tensors[i];

    for (size_t round = 0; round < 6; round++) {
        XMem *to = round % 2 ? pinned_pool() : test_pool();
        CHECK_OK(xm_flush(twice, LONG, to));
        CHECK_EQUAL(live_bytes(to), list.whole_steps);
        CHECK_EQUAL(all_live_blocks(), list.count);
        CHECK_PACKED(list, STEP);
    }
    CHECK_LIST(list, pinned_pool());
}

TEST(one_locked_member_keeps_all_from_moving) {
    List list = samples_new(pinned_pool(), LONG, 1, LONGEST_MEMBER);
    CHECK_MADE(xm_lock(list.tensors[5432], XM_READ));
    CHECK_FAILS(xm_flush(list.tensors, list.count, test_pool()), XM_ERR_IN_USE, "5432", "locked");
    CHECK_OK(xm_unlock(list.tensors[5432]));
    CHECK_EQUAL(live_bytes(test_pool()), 0);
    CHECK_LIST(list, pinned_pool());

    CHECK_OK(xm_flush(list.tensors, list.count, test_pool()));
    CHECK_LIST(list, test_pool());
}

static List targets_for(const List *sources, XMem *pool) {
    List targets = samples_with_room(sources->count);
    for (size_t i = 0; i < sources->count; i++)
        samples_add(&targets, sample_new(pool, sources->samples[i].bytes));
    return targets;
}

static void copy_lists(const List *targets, const List *sources) {
    CHECK_OK(xm_copy_many(targets->tensors, sources->tensors, sources->count));
    for (size_t i = 0; i < sources->count; i++)
        memcpy(targets->samples[i].values, sources->samples[i].values, sources->samples[i].bytes);
}

TEST(a_long_copy_is_ordered_and_parts_its_destinations_from_clones_and_mirrors) {
    List sources = samples_new(test_pool(), LONG, 1, LONGEST_MEMBER);
    List targets = targets_for(&sources, pinned_pool());
    sample_rewrite_slowly(&sources.samples[LONG - 1]);
    if (test_backend() != ON_CPU)
        CHECK_OK(xm_stream_set_current(extra_stream()));
    copy_lists(&targets, &sources);
    sample_rewrite(&targets.samples[4000]);
    sample_rewrite(&targets.samples[5000]);
    CHECK_LIST(targets, pinned_pool());

    Sample clone = sample_clone(&sources.samples[4000]);
    CHECK_OK(xm_mirror(&sources.tensors[5000], 1, host_pool()));
    copy_lists(&sources, &targets);
    CHECK_EQUAL(live_blocks(host_pool()), 0);
    CHECK_SAMPLE(clone);
    CHECK_LIST(sources, test_pool());
}

TEST(a_long_copy_finds_an_overlap_between_its_far_ends) {
    List sources = samples_new(pinned_pool(), LONG, 64, 64);
    List targets = targets_for(&sources, pinned_pool());
    XTensor **last = &targets.tensors[LONG - 1];
    XTensor *own = *last;

    *last = targets.tensors[0];
    CHECK_FAILS(xm_copy_many(targets.tensors, sources.tensors, LONG), XM_ERR_ARGUMENT, "overlap");
    *last = sources.tensors[0];
    CHECK_FAILS(xm_copy_many(targets.tensors, sources.tensors, LONG), XM_ERR_ARGUMENT, "overlap");
    *last = own;
    CHECK_LIST(targets, pinned_pool());

    /* Sources may repeat. */
    sources.samples[LONG - 1] = sources.samples[0];
    sources.tensors[LONG - 1] = sources.tensors[0];
    copy_lists(&targets, &sources);
    CHECK_LIST(targets, pinned_pool());
}
