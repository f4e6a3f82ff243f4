/* Saves in the background, their order, and stopping a save. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/spill/support.h"
#include "test/support/child.h"
#include "test/support/folder.h"

SUITE("io/background", ON_CPU);

static const XSaveOptions PLAINLY = {0};

static XSave *begin_one(const char *path, XTensor *tensor) {
    XSave *save = xm_save_begin(path, NAMES("a"), &tensor, 1, PLAINLY);
    CHECK_MADE(save);
    return save;
}

static XTensor *number(int32_t value) {
    return xm_from_host(host_pool(), XM_I32, XM_SHAPE(1), &value);
}

static void check_same_files(const char *path, const char *other) {
    Contents contents = contents_of(path);
    Contents expected = contents_of(other);
    CHECK_EQUAL(contents.bytes, expected.bytes);
    CHECK_BYTES(contents.data, expected.data, expected.bytes);
}

/* ---- the body runs within a blocking save to "run", so those that it begins there have to wait ---- */

typedef struct {
    void (*body)(void *context);
    void *context;
} Interruption;

static bool interrupt_once(void *payload, size_t done, size_t total) {
    Interruption *interruption = payload;
    if (done == total)
        interruption->body(interruption->context);
    return true;
}

static void holding_the_turn(void (*body)(void *context), void *context) {
    XSaveOptions options = {.progress = interrupt_once, .payload = &(Interruption){body, context}};
    CHECK_OK(xm_save_with(path_of("run"), NAMES("a"), (XTensor *[]){number(-1)}, 1, options));
}

/* ---- the values ---- */

static XSave *pending;

static void begin_and_overwrite(void *pool) {
    static int32_t wrapped[6];
    random_fill(wrapped, sizeof wrapped);
    XTensor *matrix = counting_tensor(pool, XM_SHAPE(40, 30));
    XTensor *wide = counting_tensor(pool, XM_SHAPE(9, 2000));
    XTensor *locked = counting_tensor(host_pool(), XM_SHAPE(5));
    XTensor *sparse = xm_sparse(pool, XM_I32, XM_SHAPE(4, 4), 2, (int64_t[]){1, 7}, (int32_t[]){5, 6});
    XTensor *tensors[] = {matrix,
                          matrix,
                          xm_transpose(matrix, 0, 1),
                          xm_slice(wide, 1, 3, 5, 1),
                          xm_expand(counting_tensor(pool, XM_SHAPE(3)), XM_SHAPE(2, 3)),
                          xm_empty(pool, XM_F32, XM_SHAPE(0, 2)),
                          sparse,
                          locked,
                          xm_wrap(XM_CPU, XM_I32, XM_SHAPE(6), NULL, wrapped, NULL, NULL)};
    const char *names[] = {"a", "b", "c", "d", "e", "f", "g", "h", "i"};
    int32_t *data = xm_lock(locked, XM_READ_WRITE);
    XSaveOptions options = {NAMES("step", "7", NULL)};
    CHECK_OK(xm_save_with(path_of("expected"), names, tensors, COUNT_OF(tensors), options));

    queue_slow_work();
    CHECK_MADE(pending = xm_save_begin(path_of("run"), names, tensors, COUNT_OF(tensors), options));
    data[0] = wrapped[0] = -5;
    CHECK_OK(xm_unlock(locked));
    CHECK_OK(xm_fill(matrix, 1));
    CHECK_OK(xm_fill(wide, 1));
    CHECK_OK(xm_write(sparse, (int32_t[16]){9}, sizeof(int32_t[16])));
    CHECK(!xm_save_is_done(pending));
}

TEST_WITH(the_file_gets_the_values_of_the_moment_of_the_call, ON_ALL) {
    XMem *pools[] = {test_pool(), pinned_pool(), extra_pool(test_device(), XM_POOL_OPTIONS(.limit = LIMIT)),
                     pool_spilling_to(pinned_pool()), pool_spilling_to(peer_pool())};
    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        test_context("pool %zu", i);
        holding_the_turn(begin_and_overwrite, pools[i]);
        CHECK_OK(xm_save_end(pending));
        check_same_files(path_of("run"), path_of("expected"));
    }
    CHECK_OK(xm_save_trim());
}

TEST_WITH(a_list_leaves_a_full_gpu_once_and_as_one_transfer, ON_DEVICES) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = LIMIT));
    List list = parts_in(pool, ROOM);
    XTensor **t = list.tensors;
    Traffic before = traffic_now();
    XSave *save = xm_save_begin(path_of("run"), NAMES("a", "b", "c", "tied"),
                                (XTensor *[]){t[0], t[2], t[5], t[2]}, 4, PLAINLY);
    CHECK_EQUAL(traffic_since(before).bytes[XM_GPU_TO_HOST], 3 * PART);
    CHECK_EQUAL(traffic_since(before).transfers[XM_GPU_TO_HOST], 1);
    samples_rewrite(&list);
    CHECK_OK(xm_save_end(save));
    CHECK_OK(xm_save_trim());
}

TEST(one_tensor_without_a_name_is_npy) {
    XTensor *tensor = counting_tensor(host_pool(), XM_SHAPE(3));
    CHECK_OK(xm_save_end(xm_save_begin(path_of("a.npy"), NULL, &tensor, 1, PLAINLY)));
    CHECK_I32(xm_load_npy(path_of("a.npy"), host_pool()), 0, 1, 2);
    CHECK_FAILS(xm_save_with(path_of("a.npy"), NULL, &tensor, 1, (XSaveOptions){NAMES("a", "b", NULL)}),
                XM_ERR_ARGUMENT, "no metadata");
}

/* ---- spilled data ---- */

static const char *const NUMBERS[] = {"0",  "1",  "2",  "3",  "4",  "5",  "6",  "7",  "8",  "9",  "10", "11",
                                      "12", "13", "14", "15", "16", "17", "18", "19", "20", "21", "22", "23"};

static void check_file_of(const List *list) {
    for (size_t i = 0; i < list->count; i++) {
        XTensor *loaded = load_one(path_of("run"), NUMBERS[i], host_pool());
        CHECK_HOLDS(loaded, list->samples[i].values, list->samples[i].bytes);
        xm_release(loaded);
    }
}

static void begin_list(void *context) {
    const List *list = context;
    CHECK_MADE(pending = xm_save_begin(path_of("run"), NUMBERS, list->tensors, list->count, PLAINLY));
}

static void begin_list_and_overwrite(void *context) {
    const List *list = context;
    begin_list(context);
    for (size_t i = 0; i < list->count; i++)
        CHECK_OK(xm_fill(list->tensors[i], 3));
}

static XMem *pool_over_disk(XMem **between) {
    *between =
        extra_pool(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED, .limit = LIMIT, .spill_to = disk_pool(NULL)));
    return pool_spilling_to(*between);
}

TEST_WITH(spilled_data_is_saved_from_any_tier_and_stays_there, ON_ALL) {
    XMem *between = NULL;
    XMem *pool = pool_over_disk(&between);
    List list = parts_in(pool, COUNT_OF(NUMBERS));
    Moved before[] = {moved_so_far(pool), moved_so_far(between)};
    CHECK_OK(xm_save_safetensors(path_of("run"), NUMBERS, list.tensors, list.count, NULL));
    check_file_of(&list);
    Moved moved[] = {moved_since(pool, before[0]), moved_since(between, before[1])};
    CHECK_BYTES(moved, (Moved[2]){{0}}, sizeof moved);

    holding_the_turn(begin_list, &list);
    CHECK_OK(xm_save_end(pending));
    CHECK_EQUAL(moved_since(pool, before[0]).in + moved_since(between, before[1]).in, 0);
    check_file_of(&list);

    holding_the_turn(begin_list_and_overwrite, &list);
    CHECK_OK(xm_save_end(pending));
    check_file_of(&list);
    CHECK_WITHIN_LIMIT(pool, LIMIT);
    CHECK_WITHIN_LIMIT(between, LIMIT);
}

TEST_WITH(a_loop_goes_on_beside_the_thread_that_writes, ON_ALL) {
    enum { STEPS = 4 };
    XMem *between = NULL;
    XMem *pool = pool_over_disk(&between);
    List list = parts_in(pool, COUNT_OF(NUMBERS));
    XSave *saves[STEPS];
    for (size_t step = 0; step < STEPS; step++) {
        for (size_t i = 0; i < list.count; i++)
            CHECK_OK(xm_add_into(list.tensors[i], list.tensors[i], list.tensors[i]));
        CHECK_OK(xm_pool_step(pool));
        CHECK_MADE(saves[step] =
                       xm_save_begin(path_of("%zu", step), NUMBERS, list.tensors, list.count, PLAINLY));
    }
    for (size_t step = 0; step < STEPS; step++) {
        for (const Sample *sample = list.samples; sample < list.samples + list.count; sample++)
            for (size_t i = 0; i < sample->bytes; i++)
                sample->values[i] *= 2;
        CHECK_OK(xm_save_end(saves[step]));
        CHECK_EQUAL(rename(path_of("%zu", step), path_of("run")), 0);
        check_file_of(&list);
    }
    CHECK_WITHIN_LIMIT(between, LIMIT);
}

static void cut_views(XTensor *cube, XTensor **views) {
    views[0] = xm_transpose(cube, 0, 2);
    views[1] = xm_slice(cube, 2, 7, 9, 1);
    views[2] = xm_transpose(xm_slice(xm_slice(cube, 1, 1, 200, 90), 2, 0, 1500, 2), 1, 2);
    views[3] = xm_expand(xm_slice(xm_slice(cube, 0, 2, 3, 1), 1, 5, 7, 1), XM_SHAPE(4, 2, 1500));
    views[4] = xm_slice(xm_reshape(cube, XM_SHAPE(-1)), 0, 3, 1500000, 5);
}

TEST_WITH(strided_views_are_read_where_they_lie, ON_ALL) {
    enum { VIEWS = 5 };
    XTensor *cube = counting_tensor(host_pool(), XM_SHAPE(5, 200, 1500));
    XTensor *views[VIEWS];
    cut_views(cube, views);
    CHECK_OK(xm_save_safetensors(path_of("expected"), NUMBERS, views, VIEWS, NULL));
    XMem *disk = disk_pool(NULL);
    XMem *spilling = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 8 * MIB, .spill_to = disk));
    for (int round = 0; round < 3; round++) {
        if (round == 1)
            xm_release(xm_empty(spilling, XM_U8, XM_SHAPE(8 * MIB)));
        else
            CHECK_OK(xm_flush(&cube, 1, round == 0 ? spilling : disk));
        CHECK_OK(xm_save_safetensors(path_of("run"), NUMBERS, views, VIEWS, NULL));
        check_same_files(path_of("run"), path_of("expected"));
        CHECK_OK(xm_save_end(xm_save_begin(path_of("run"), NUMBERS, views, VIEWS, PLAINLY)));
        check_same_files(path_of("run"), path_of("expected"));
    }
    CHECK_EQUAL(xm_pool_stat(spilling, XM_SPILL_IN_BYTES), 0);
}

TEST(a_checkpoint_that_is_read_again_can_be_saved_over_itself) {
    List list = parts_in(host_pool(), 12);
    CHECK_OK(xm_save_safetensors(path_of("run"), NUMBERS, list.tensors, list.count, NULL));
    XMem *pool = pool_spilling_to(disk_pool(NULL));
    XFile *file = xm_file_open(path_of("run"));
    CHECK_OK(xm_file_load_with(file, NUMBERS, list.count, pool, list.tensors, (XLoad){.rereads = true}));
    xm_file_close(file);
    CHECK_OK(xm_save_safetensors(path_of("run"), NUMBERS, list.tensors, list.count, NULL));
    check_file_of(&list);
    holding_the_turn(begin_list, &list);
    CHECK_OK(xm_save_end(pending));
    check_file_of(&list);
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), 0);
}

TEST(a_last_tier_that_the_save_fills_makes_the_writes_wait_and_not_fail) {
    XMem *last = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = 3 * LIMIT));
    List list = parts_in(pool_spilling_to(last), COUNT_OF(NUMBERS));
    begin_list_and_overwrite(&list);
    CHECK_OK(xm_save_end(pending));
    check_file_of(&list);
}

TEST(freeing_a_pool_waits_for_the_save) {
    XMem *pool = xm_pool_new(XM_CPU, NULL);
    XTensor *tensor = xm_zeros(pool, XM_U8, XM_SHAPE(4 * MIB));
    XSave *save = begin_one(path_of("run"), tensor);
    xm_release(tensor);
    CHECK_OK(xm_pool_free(pool));
    CHECK(xm_save_is_done(save));
    CHECK_OK(xm_save_end(save));
}

TEST(a_failure_of_the_disk_is_the_outcome_and_keeps_the_old_file) {
    CHECK_OK(save_one(path_of("run"), "a", number(1)));
    XTensor *tensor = counting_tensor(host_pool(), XM_SHAPE(5000));
    CHECK_OK(xm_flush(&tensor, 1, disk_pool(NULL)));
    disk_fail(DISK_READ_ERROR, 1, 1);
    CHECK_FAILS(xm_save_end(begin_one(path_of("run"), tensor)), XM_ERR_FILE, "xm_save_end", "run");
    CHECK(disk_stop_failing());
    CHECK_I32(load_one(path_of("run"), "a", host_pool()), 1);
}

/* ---- order ---- */

static void begin_by_other_spellings(void *context) {
    XSave **saves = context;
    int former = open(".", O_RDONLY | O_DIRECTORY);
    CHECK_EQUAL(chdir(path_of(".")), 0);
    saves[0] = begin_one("run", number(1));
    CHECK_EQUAL(fchdir(former) | close(former), 0);
    CHECK_EQUAL(symlink(".", path_of("here")), 0);
    saves[1] = begin_one(path_of("here/./run"), number(2));
    CHECK_OK(xm_save_end(begin_one(path_of("other"), number(3))));
    CHECK(!xm_save_is_done(saves[0]) && !xm_save_is_done(saves[1]));
    CHECK_OK(save_one(path_of("run"), "a", number(4))); /* it passes the one that it interrupts */
}

TEST(saves_to_one_file_land_in_order) {
    empty_the_folder();
    XSave *saves[2];
    holding_the_turn(begin_by_other_spellings, (void *)saves);
    CHECK_OK(xm_save_end(saves[1]));
    CHECK(xm_save_is_done(saves[0]));
    CHECK_OK(xm_save_end(saves[0]));
    CHECK_I32(load_one(path_of("run"), "a", host_pool()), 2);

    XSave *slow = begin_one(path_of("run"), xm_zeros(host_pool(), XM_U8, XM_SHAPE(8 * MIB)));
    CHECK_OK(xm_save_bytes(path_of("here/run"), "last", 4));
    CHECK(xm_save_is_done(slow));
    CHECK_OK(xm_save_end(slow));
    CHECK_TEXT(contents_of(path_of("run")).data, "last");
    CHECK_EQUAL(unlink(path_of("here")), 0);
}

static void save_counts(size_t index, void *path) {
    for (int32_t count = 0; count < 20; count++) {
        XTensor *tensor = number(count);
        if ((index + (size_t)count) % 3 == 0)
            CHECK_OK(save_one(path, "a", tensor));
        else if (count < 19)
            xm_save_detach(begin_one(path, tensor));
        else
            CHECK_OK(xm_save_end(begin_one(path, tensor)));
        xm_release(tensor);
    }
}

TEST(threads_save_to_one_file) {
    CHECK_OK(save_one(path_of("run"), "a", number(-1)));
    run_threads(3, save_counts, (void *)path_of("run"));
    CHECK_I32(load_one(path_of("run"), "a", host_pool()), 19);
}

/* ---- stopping ---- */

static bool refuse(void *payload, size_t done, size_t total) {
    (void)payload;
    return done >= total;
}

static void pile_up(void *unused) {
    (void)unused;
    XTensor *large = xm_expand(number(0), XM_SHAPE(10 * MIB));
    XSave *saves[] = {begin_one(path_of("run"), large), begin_one(path_of("run"), large)};
    CHECK_NULL(xm_save_begin(path_of("run"), NAMES("a"), &large, 1, (XSaveOptions){.progress = refuse}),
               XM_ERR_STOPPED, "xm_save_begin", "run");
    for (size_t i = 0; i < COUNT_OF(saves); i++) {
        CHECK_FAILS(xm_save_wait(saves[i], refuse, NULL), XM_ERR_STOPPED, "run", "stopped");
        CHECK_FAILS(xm_save_end(saves[i]), XM_ERR_STOPPED, "xm_save_end");
    }
}

TEST(a_third_large_save_waits_and_those_that_wait_can_be_stopped) {
    holding_the_turn(pile_up, NULL);
    CHECK_I32(load_one(path_of("run"), "a", host_pool()), -1);
}

TEST(a_save_that_is_stopped_keeps_the_old_file) {
    empty_the_folder();
    CHECK_OK(save_one(path_of("run"), "a", number(1)));
    XTensor *large = xm_zeros(host_pool(), XM_U8, XM_SHAPE(2 * MIB));
    CHECK_FAILS(xm_save_with(path_of("run"), NAMES("a"), &large, 1, (XSaveOptions){.progress = refuse}),
                XM_ERR_STOPPED, "run", "stopped after");
    CHECK_I32(load_one(path_of("run"), "a", host_pool()), 1);
    CHECK_EQUAL(count_files(path_of(".")), 1);
}

TEST(bad_arguments_fail_at_once_and_the_file_system_at_the_end) {
    XTensor *pair[] = {number(1), number(2)};
    CHECK_NULL(xm_save_begin(NULL, NAMES("a"), pair, 1, PLAINLY), XM_ERR_ARGUMENT, "path");
    CHECK_NULL(xm_save_begin(path_of("a.pt"), NAMES("a"), pair, 1, PLAINLY), XM_ERR_ARGUMENT, ".pt");
    CHECK_NULL(xm_save_begin(path_of("run"), NAMES("a", "a"), pair, 2, PLAINLY), XM_ERR_ARGUMENT, "twice");
    CHECK_FAILS(xm_save_end(NULL), XM_ERR_ARGUMENT, "twice");
    CHECK_FAILS(xm_save_end(begin_one(path_of("no/run"), *pair)), XM_ERR_FILE, "no/run", "No such file");
}

/* ---- forks, and the exit ---- */

static void find_it_done(const List *unused) {
    (void)unused;
    REQUIRE(xm_save_end(pending) == XM_ERR_IN_USE);
}

static void fork_meanwhile(void *unused) {
    (void)unused;
    pending = begin_one(path_of("run"), number(5));
    check_child(find_it_done, NULL);
}

TEST(a_forked_child_leaves_the_save_to_its_parent) {
    holding_the_turn(fork_meanwhile, NULL);
    CHECK_OK(xm_save_end(pending));
    CHECK_I32(load_one(path_of("run"), "a", host_pool()), 5);
}

static void exit_meanwhile(void *unused) {
    (void)unused;
    XTensor *tensor = number(6);
    xm_save_detach(xm_save_begin(path_of("run"), NAMES("a"), &tensor, 1, PLAINLY));
    xm_save_detach(xm_save_begin(path_of("detached/run"), NAMES("a"), &tensor, 1, PLAINLY));
    pending = xm_save_begin(path_of("forgotten/run"), NAMES("a"), &tensor, 1, PLAINLY);
    exit(0);
}

static void exit_with_saves_unfinished(const List *unused) {
    (void)unused;
    REQUIRE(dup2(open(path_of("stderr"), O_WRONLY | O_CREAT | O_TRUNC, 0600), STDERR_FILENO) >= 0);
    holding_the_turn(exit_meanwhile, NULL);
}

TEST_WITH(the_exit_waits_for_saves_and_prints_their_failures, FRESH) {
    CHECK_OK(save_one(path_of("run"), "a", number(1)));
    check_child(exit_with_saves_unfinished, NULL);
    CHECK_I32(load_one(path_of("run"), "a", host_pool()), 6);
    const char *printed = contents_of(path_of("stderr")).data;
    CHECK_THAT(strstr(printed, "detached/run") && strstr(printed, "forgotten/run"), "it printed: %s",
               printed);
}
