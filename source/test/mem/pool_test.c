/* Raw blocks, counters and options. */
#include <string.h>

#include "test/support/sample.h"

SUITE("mem/pool", ON_ALL);

TEST(a_new_pool_is_empty) {
    XMem *pool = extra_pool(test_device(), NULL);
    CHECK_EQUAL(xm_pool_dev_id(pool), test_device());
    CHECK_EQUAL(live_bytes(pool), 0);
    CHECK_EQUAL(live_blocks(pool), 0);
    CHECK_EQUAL(reserved_bytes(pool), 0);
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), 0);
    CHECK_NULL(xm_pool_stat(pool, (XMemStat)99), XM_ERR_ARGUMENT, "xm_pool_stat", "99");
}

TEST(the_default_pool_is_one_and_stays) {
    XMem *pool = xm_pool(test_device());
    CHECK_EQUAL(xm_pool_dev_id(pool), test_device());
    CHECK_FAILS(xm_pool_free(pool), XM_ERR_ARGUMENT, "xm_pool_free");
    CHECK(xm_pool(test_device()) == pool);
    CHECK_OK(xm_free(pool, xm_alloc(pool, 100)));
}

TEST(counters_follow_blocks_in_whole_steps) {
    XMem *pool = test_pool();
    void *one = xm_alloc(pool, 1);
    void *exact = xm_alloc(pool, STEP);
    void *over = xm_alloc(pool, STEP + 1);
    CHECK_EQUAL(live_bytes(pool), 4 * STEP);
    CHECK_EQUAL(live_blocks(pool), 3);
    size_t reserved = reserved_bytes(pool);
    CHECK(reserved >= 4 * STEP);

    CHECK_OK(xm_free(pool, over));
    CHECK_EQUAL(live_bytes(pool), 2 * STEP);
    CHECK_EQUAL(live_blocks(pool), 2);
    CHECK_OK(xm_free(pool, one));
    CHECK_OK(xm_free(pool, exact));
    CHECK_EQUAL(live_bytes(pool), 0);
    CHECK_EQUAL(live_blocks(pool), 0);
    CHECK_EQUAL(reserved_bytes(pool), reserved);

    CHECK_OK(xm_pool_trim(pool));
    CHECK_EQUAL(reserved_bytes(pool), 0);
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), 4 * STEP);
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES), reserved);
    CHECK(xm_pool_stat(pool, XM_SYSTEM_CALLS) >= 2);
}

static void check_step(XMem *pool, size_t step) {
    const size_t sizes[] = {1, step - 1, step, step + 1, 3 * step};
    void *blocks[COUNT_OF(sizes)];
    size_t total = 0;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        blocks[i] = xm_alloc(pool, sizes[i]);
        CHECK_MADE(blocks[i]);
        CHECK_EQUAL((uintptr_t)blocks[i] % step, 0);
        total += round_up(sizes[i], step);
        CHECK_EQUAL(live_bytes(pool), total);
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        CHECK_OK(xm_free(pool, blocks[i]));
}

TEST(blocks_are_rounded_and_aligned_to_the_step) {
    const size_t steps[] = {16, 1024, 64 * KIB, 2 * MIB};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        test_context("a step of %zu", steps[i]);
        check_step(extra_pool(test_device(), XM_POOL_OPTIONS(.step = steps[i])), steps[i]);
        check_step(extra_pool(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED, .step = steps[i])), steps[i]);
    }
}

TEST(blocks_of_no_bytes_are_valid_and_unique) {
    void *first = xm_alloc(test_pool(), 0);
    void *second = xm_alloc(test_pool(), 0);
    CHECK(first && second && first != second);
    CHECK_EQUAL(live_blocks(test_pool()), 2);
    CHECK_OK(xm_free(test_pool(), first));
    CHECK_OK(xm_free(test_pool(), second));
}

TEST(a_double_free_is_refused) {
    XMem *pool = test_pool();
    void *kept = xm_alloc(pool, 1000);
    void *block = xm_alloc(pool, 1000);
    char address[32];
    snprintf(address, sizeof address, "%p", block);

    CHECK_OK(xm_free(pool, block));
    CHECK_FAILS(xm_free(pool, block), XM_ERR_ARGUMENT, "xm_free", address);
    CHECK_EQUAL(live_bytes(pool), 1024);
    CHECK_EQUAL(live_blocks(pool), 1);
    CHECK_OK(xm_free(pool, kept));
}

TEST(only_a_live_raw_block_of_the_pool_can_be_freed) {
    XMem *pool = test_pool();
    char *block = xm_alloc(pool, 4 * STEP);
    CHECK_MADE(block);
    Sample sample = sample_new(pool, STEP);
    void *data = xm_lock(sample.tensor, XM_READ);
    int local = 0;

    CHECK_FAILS(xm_free(pool, block + 1), XM_ERR_ARGUMENT, "xm_free");
    CHECK_FAILS(xm_free(pool, block + STEP), XM_ERR_ARGUMENT, "xm_free");
    CHECK_FAILS(xm_free(pool, data), XM_ERR_ARGUMENT, "xm_free");
    CHECK_FAILS(xm_free(pool, &local), XM_ERR_ARGUMENT, "xm_free");
    CHECK_FAILS(xm_free(pool, NULL), XM_ERR_ARGUMENT, "xm_free");
    CHECK_FAILS(xm_free(peer_pool(), block), XM_ERR_ARGUMENT, "xm_free");

    CHECK_EQUAL(live_bytes(pool), 5 * STEP);
    CHECK_OK(xm_unlock(sample.tensor));
    CHECK_SAMPLE(sample);
    CHECK_OK(xm_free(pool, block));
}

TEST(a_pool_cannot_be_freed_while_something_lives_in_it) {
    XMem *pool = xm_pool_new(test_device(), NULL);
    void *block = xm_alloc(pool, 3000);
    CHECK_FAILS(xm_pool_free(pool), XM_ERR_IN_USE, "xm_pool_free", "3072");
    CHECK_OK(xm_free(pool, block));

    Sample sample = sample_new(pool, 100);
    CHECK_FAILS(xm_pool_free(pool), XM_ERR_IN_USE, "xm_pool_free");
    CHECK_SAMPLE(sample);
    xm_release(sample.tensor);

    XTensor *hollow = xm_empty(pool, XM_F32, XM_SHAPE(5, 0));
    CHECK_FAILS(xm_pool_free(pool), XM_ERR_IN_USE, "xm_pool_free", "no elements");
    xm_release(hollow);
    CHECK_OK(xm_pool_free(pool));
}

TEST(bad_options_are_refused) {
    int dev_id = test_device();
    CHECK_NULL(xm_pool_new(dev_id, XM_POOL_OPTIONS(.step = 1000)), XM_ERR_ARGUMENT, "xm_pool_new", "1000");
    CHECK_NULL(xm_pool_new(dev_id, XM_POOL_OPTIONS(.step = 8)), XM_ERR_ARGUMENT, "8");
    CHECK_NULL(xm_pool_new(dev_id, XM_POOL_OPTIONS(.step = 4 * MIB)), XM_ERR_ARGUMENT, "4194304");
    CHECK_NULL(xm_pool_new(dev_id, XM_POOL_OPTIONS(.kind = (XMemKind)77)), XM_ERR_ARGUMENT, "77");
    CHECK_NULL(xm_pool_new(dev_id, &(XMemOptions){.step = 64}), XM_ERR_ARGUMENT, "struct_size");
}

TEST_WITH(a_pinned_pool_lies_on_the_host, ON_DEVICES) {
    CHECK_NULL(xm_pool_new(test_device(), XM_POOL_OPTIONS(.kind = XM_PINNED)), XM_ERR_ARGUMENT, "pinned");
}

TEST(an_older_caller_gets_defaults_for_the_fields_that_it_lacks) {
    XMemOptions full = {.struct_size = offsetof(XMemOptions, step), .limit = 2 * MIB};
    XMem *pool = extra_pool(test_device(), memcpy(test_buffer(full.struct_size), &full, full.struct_size));
    check_step(pool, STEP);
    CHECK_NULL(xm_alloc(pool, 3 * MIB), XM_ERR_NO_MEMORY, "2097152");

    full.step = 1000;
    check_step(extra_pool(test_device(), &full), STEP);
}

TEST(a_newer_caller_is_served_while_its_new_fields_are_zero) {
    struct {
        XMemOptions known;
        size_t unknown;
    } newer = {{.struct_size = sizeof newer, .step = 64}, 0};
    check_step(extra_pool(test_device(), &newer.known), 64);

    newer.unknown = 1;
    CHECK(xm_pool_new(test_device(), &newer.known) == NULL);
}

TEST(a_request_beyond_any_machine_fails_at_once) {
    XMem *pool = test_pool();
    CHECK_NULL(xm_alloc(pool, (size_t)1 << 50), XM_ERR_NO_MEMORY, "xm_alloc", "1125899906842624");
    CHECK_NULL(xm_alloc(pool, SIZE_MAX), XM_ERR_NO_MEMORY, "18446744073709551615");
    CHECK_NULL(xm_alloc(pool, SIZE_MAX - STEP), XM_ERR_NO_MEMORY, "xm_alloc");
    CHECK_NULL(xm_alloc(pinned_pool(), (size_t)1 << 50), XM_ERR_NO_MEMORY, "1125899906842624");
    CHECK_EQUAL(live_blocks(pool), 0);
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES), 0);
}

typedef struct {
    char *start;
    size_t bytes;
} Extent;

TEST(random_blocks_never_overlap) {
    enum { SLOTS = 200 };
    XMem *pool = test_pool();
    Extent *blocks = test_buffer(SLOTS * sizeof *blocks);
    size_t live = 0;
    for (int round = 0; round < 5000; round++) {
        Extent *block = &blocks[random_below(SLOTS)];
        if (block->start)
            CHECK_OK(xm_free(pool, block->start));
        live -= block->bytes;

        size_t bytes = 1 + random_below((size_t)2 << random_below(19));
        *block = (Extent){xm_alloc(pool, bytes), round_up(bytes, STEP)};
        CHECK_MADE(block->start);
        live += block->bytes;
        CHECK_EQUAL(live_bytes(pool), live);

        size_t met = 0;
        for (const Extent *other = blocks; other < blocks + SLOTS; other++)
            met += (uintptr_t)other->start < (uintptr_t)block->start + block->bytes &&
                   (uintptr_t)block->start < (uintptr_t)other->start + other->bytes;
        CHECK_EQUAL(met, 1);
    }
    CHECK(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES) <= 2 * xm_pool_stat(pool, XM_PEAK_LIVE_BYTES) + 4 * MIB);
    for (size_t i = 0; i < SLOTS; i++)
        CHECK_OK(xm_free(pool, blocks[i].start));
}
