/* Pinned memory across a fork: the parent's transfers stay right, and the child is told what it lacks. */
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device/pinned.h"
#include "test/support/child.h"
#include "test/support/folder.h"

SUITE("mem/fork", ON_DEVICES);

#define LOST(call) REQUIRE((call) == XM_ERR_DEVICE && strstr(xm_last_error(), "forked child"))
#define LOST_RESULT(call) LOST((call) ? XM_OK : xm_last_status())

static void *page_in_question;

static bool page_is_mapped(void) {
    return msync(page_in_question, 1, MS_ASYNC) == 0;
}

static void miss_the_page(const List *unused) {
    (void)unused;
    REQUIRE(!page_is_mapped());
}

TEST(a_child_inherits_no_registered_page_and_the_marked_mapping_ends_with_the_registration) {
    CHECK_OK(pinned_allocate(MIB, &page_in_question));
    CHECK(page_is_mapped());
    check_child(miss_the_page, NULL);
    pinned_release(page_in_question, MIB);
    CHECK(!page_is_mapped());
}

/* The parent writes while the child lives, which would have the pages copied from under the GPU. */
TEST(the_parents_transfers_carry_what_it_writes_after_a_fork) {
    Sample pinned = sample_new(pinned_pool(), 3 * MIB);
    Sample staged = sample_new(host_pool(), 3 * MIB);
    XTensor *on_device = xm_empty(test_pool(), XM_U8, XM_SHAPE(3 * MIB));
    CHECK_OK(xm_copy_many(&on_device, &staged.tensor, 1));
    int leash[2];
    CHECK_EQUAL(pipe(leash), 0);
    pid_t child = fork();
    if (child == 0) {
        close(leash[1]);
        _exit((int)read(leash[0], &(char){0}, 1));
    }
    const Sample *samples[] = {&pinned, &staged};
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        sample_rewrite(samples[i]);
        CHECK_OK(xm_copy_many(&on_device, &samples[i]->tensor, 1));
        CHECK_HOLDS(on_device, samples[i]->values, samples[i]->bytes);
    }
    CHECK_OK(xm_copy_many(&pinned.tensor, &on_device, 1));
    CHECK_HOLDS(pinned.tensor, staged.values, staged.bytes);
    close(leash[0]);
    close(leash[1]);
    CHECK_EQUAL(waitpid(child, NULL, 0), child);
}

/* The first of the list lies in memory that the child lacks, and the second, of its size, in plain memory. */
static void move_and_allocate(const List *list) {
    XTensor *lost = list->tensors[0];
    XTensor *plain = list->tensors[1];
    XMem *pool = xm_pool_of(lost);
    LOST(xm_read(lost, list->samples[0].values, list->samples[0].bytes));
    LOST(xm_flush(&lost, 1, host_pool()));
    LOST(xm_prefetch(&lost, 1, host_pool()));
    LOST(xm_flush(&plain, 1, pool));
    LOST(xm_copy_many(&lost, &plain, 1));
    LOST_RESULT(xm_alloc(pool, 1));
    LOST_RESULT(xm_zeros(pool, XM_U8, XM_SHAPE(10)));
    LOST(xm_pool_compact(pool));
    REQUIRE(holds_its_values(&list->samples[1]));
    samples_release(list);
    REQUIRE(xm_pool_free(pool) == XM_OK);
}

static void check_child_of_each_kind(void (*body)(const List *list)) {
    const XMemOptions *kinds[] = {XM_POOL_OPTIONS(.kind = XM_PINNED), XM_POOL_OPTIONS(.kind = XM_MANAGED),
                                  XM_POOL_OPTIONS(.kind = XM_PINNED, .debug = true)};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        test_context("kind %zu", i);
        List list = samples_with_room(2);
        samples_add(&list, sample_new(extra_pool(XM_CPU, kinds[i]), 64));
        samples_add(&list, sample_new(host_pool(), 64));
        check_child(body, &list);
        CHECK_SAMPLE(list.samples[0]);
    }
}

TEST(a_child_can_release_such_memory_but_neither_move_nor_take_any) {
    check_child_of_each_kind(move_and_allocate);
}

static void read_what_is_there(const List *list) {
    size_t refused = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (!holds_its_values(&list->samples[i])) {
            LOST(xm_last_status());
            refused++;
        }
    }
    REQUIRE(refused > 0);
    samples_release(list);
}

TEST(a_child_is_told_of_data_that_was_spilled_to_pinned_memory) {
    XMem *pool = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = MIB, .spill_to = pinned_pool()));
    List list = samples_new(pool, 8, 256 * KIB, 256 * KIB);
    check_child(read_what_is_there, &list);
    CHECK_LIST(list, pool);
}

static void compute_and_lock(const List *list) {
    XTensor *lost = list->tensors[0];
    XTensor *plain = list->tensors[1];
    LOST_RESULT(xm_add(plain, lost));
    LOST_RESULT(xm_lock(lost, XM_READ));
    LOST_RESULT(xm_lock(xm_clone(lost), XM_WRITE));
    LOST(xm_read(xm_slice(lost, 0, 0, 64, 2), list->samples[0].values, 32));
    LOST(xm_add_into(lost, plain, plain));
    LOST(save_one(path_of("lost.safetensors"), "lost", lost));
}

TEST(a_child_can_neither_compute_on_it_nor_lock_it) {
    CHECK_MADE(path_of("."));
    check_child_of_each_kind(compute_and_lock);
}
