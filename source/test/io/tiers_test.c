/* Long loads, and loads into tiers that end on a disk. */
#include <fcntl.h>
#include <pthread.h>
#include <string.h>

#include "test/spill/disks.h"
#include "test/support/folder.h"

SUITE("io/tiers", ON_ALL);

static const XLoad REREAD = {.rereads = true};

static const char *save_list(const char *path, const List *list) {
    const char **names = test_buffer(list->count * sizeof(char *));
    for (size_t i = 0; i < list->count; i++) {
        char *name = test_buffer(24);
        sprintf(name, "t%zu", i);
        names[i] = name;
    }
    CHECK_OK(xm_save_safetensors(path, names, list->tensors, list->count, NULL));
    return path;
}

/* Samples with the saved ones' values, and tensors from the file, which it closes. */
static List load_list(XFile *file, const List *saved, XMem *to, XLoad options) {
    XTensor **tensors = test_buffer(saved->count * sizeof(XTensor *));
    XStatus status = xm_file_load_with(file, NULL, saved->count, to, tensors, options);
    xm_file_close(file);
    CHECK_OK(status);
    List list = samples_with_room(saved->count);
    for (size_t i = 0; i < saved->count; i++) {
        Sample sample = saved->samples[i];
        samples_add(&list,
                    (Sample){tensors[i], memcpy(test_buffer(sample.bytes), sample.values, sample.bytes),
                             sample.bytes});
    }
    return list;
}

static void use_each(const List *list) {
    for (size_t i = 0; i < list->count; i++)
        CHECK(address_of(list->tensors[i]));
}

/* A file on a disk that has no name, but for that of its descriptor. */
typedef struct {
    int descriptor;
    char path[32];
} Stored;

static Stored store(const List *list) {
    char *path = test_buffer(strlen(disk_folder()) + 32);
    sprintf(path, "%s/xmem-test-%d", disk_folder(), (int)getpid());
    Stored stored = {open(save_list(path, list), O_RDONLY | O_CLOEXEC)};
    CHECK(stored.descriptor >= 0 && unlink(path) == 0);
    sprintf(stored.path, "/proc/self/fd/%d", stored.descriptor);
    return stored;
}

/* With nothing of it in the page cache, but for its first `cached` bytes. */
static XFile *open_cold(const Stored *stored, size_t cached) {
    XFile *file = xm_file_open(stored->path);
    CHECK_EQUAL(posix_fadvise(stored->descriptor, 0, 0, POSIX_FADV_RANDOM), 0);
    for (int tries = 0; tries < 100 && cached_bytes(stored->descriptor) > 0; tries++)
        CHECK_EQUAL(posix_fadvise(stored->descriptor, 0, 0, POSIX_FADV_DONTNEED), 0);
    if (cached_bytes(stored->descriptor) > 0) {
        xm_file_close(file);
        close(stored->descriptor);
        test_skip("the system keeps files in its page cache, or does not tell");
    }
    CHECK_EQUAL(pread(stored->descriptor, test_buffer(cached + 1), cached, 0), cached);
    return file;
}

/* ---- progress ---- */

typedef struct {
    size_t calls, done, total;
    size_t last_call; /* that it allows, or 0 for any */
    pthread_t caller;
} Listener;

static bool hear(void *payload, size_t done, size_t total) {
    Listener *listener = payload;
    CHECK(pthread_equal(listener->caller, pthread_self()));
    CHECK(listener->calls == 0 || (total == listener->total && listener->done < total));
    CHECK_BETWEEN(done, listener->done, total);
    listener->done = done;
    listener->total = total;
    return ++listener->calls != listener->last_call;
}

static List long_list(void) {
    List list = samples_with_room(4);
    for (const size_t *bytes = (const size_t[]){17 * MIB + 3, 100, 16 * MIB - 7, MIB, 0}; *bytes; bytes++)
        samples_add(&list, sample_new(host_pool(), *bytes));
    return list;
}

TEST(a_long_load_tells_its_progress_can_be_stopped_and_leaves_its_file_cached) {
    List saved = long_list();
    Stored stored = store(&saved);
    Listener listener = {.last_call = 1, .caller = pthread_self()};
    XLoad options = {.progress = hear, .payload = &listener};
    XFile *file = open_cold(&stored, 0);
    XTensor *tensors[4];
    CHECK_FAILS(xm_file_load_with(file, NULL, 4, test_pool(), tensors, options), XM_ERR_STOPPED, "stopped");
    xm_file_close(file);
    CHECK(!tensors[0] && !tensors[3] && listener.calls == 1);
    CHECK_EQUAL(live_bytes(test_pool()), 0);

    size_t cached = 0; /* the system may reclaim its cache at any moment */
    for (int tries = 0; tries < 5 && cached <= saved.bytes / 2; tries++) {
        listener = (Listener){.caller = pthread_self()};
        List list = load_list(open_cold(&stored, 0), &saved, test_pool(), options);
        cached = cached_bytes(stored.descriptor);
        CHECK_LIST(list, test_pool());
        CHECK(listener.done == saved.bytes && listener.total == saved.bytes);
    }
    CHECK(cached > saved.bytes / 2);
    close(stored.descriptor);
}

/* ---- tiers ---- */

TEST(a_load_into_tiers_uses_what_is_cached_and_caches_no_more) {
    List saved = long_list();
    Stored stored = store(&saved);
    XMem *disk = disk_pool(NULL);
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 20 * MIB, .spill_to = disk));
    Listener listener = {.caller = pthread_self()};
    List list = load_list(open_cold(&stored, 16 * MIB + 64 * KIB), &saved, pool,
                          (XLoad){.progress = hear, .payload = &listener});
    CHECK(listener.calls > 2 && listener.done == saved.bytes);
    CHECK_BETWEEN(cached_bytes(stored.descriptor), 0, 17 * MIB);
    CHECK_EQUAL(live_bytes(disk), 16 * MIB);
    CHECK_LIST(list, pool);
    close(stored.descriptor);
}

TEST(each_tier_takes_what_it_has_room_for) {
    Chain chain = chain_new(true, 0);
    List saved = parts_in(host_pool(), (size_t)3 * ROOM);
    List list = load_list(xm_file_open(save_list(path_of("list"), &saved)), &saved, chain.top, (XLoad){0});
    CHECK_EQUAL(live_bytes(chain.top), LIMIT);
    CHECK_EQUAL(live_bytes(chain.middle), LIMIT);
    CHECK_EQUAL(live_bytes(chain.disk), LIMIT);
    use_each(&list);
    CHECK_LIST(list, chain.top);
    CHECK_WITHIN_LIMIT(chain.top, LIMIT);
    CHECK_WITHIN_LIMIT(chain.middle, LIMIT);
}

/* ---- rereading ---- */

TEST(what_is_reread_takes_no_room_on_the_disk_until_it_is_written) {
    for (int has_middle = 0; has_middle < 2; has_middle++) {
        Chain chain = chain_new(has_middle, 0);
        List saved = samples_new(host_pool(), (size_t)4 * ROOM, PART / 2, PART);
        List list = load_list(xm_file_open(save_list(path_of("list"), &saved)), &saved, chain.top, REREAD);
        CHECK_EQUAL(live_bytes(chain.top) + live_bytes(chain.middle), 0);
        for (int pass = 0; pass < 4; pass++) {
            use_each(&list);
            CHECK_LIST(list, chain.top);
            CHECK_OK(xm_pool_step(chain.top));
        }
        CHECK_EQUAL(xm_pool_stat(chain.disk, XM_PEAK_RESERVED_BYTES), 0);

        Contents before = contents_of(path_of("list"));
        samples_rewrite(&list);
        use_each(&list);
        CHECK_LIST(list, chain.top);
        CHECK(live_bytes(chain.disk) > 0);
        CHECK_BYTES(contents_of(path_of("list")).data, before.data, before.bytes);
    }
}

TEST_WITH(a_reread_file_may_be_saved_over_and_deleted_and_is_closed_with_its_last_tensor, ON_CPU | ON_SIM) {
    Chain chain = chain_new(true, 0);
    List saved = parts_in(host_pool(), (size_t)3 * ROOM);
    const char *path = save_list(path_of("list"), &saved);
    CHECK_EQUAL(symlink(path, path_of("link")), 0);
    List list = load_list(xm_file_open(path_of("link")), &saved, chain.top, REREAD);
    CHECK_EQUAL(unlink(path_of("link")), 0);
    sample_rewrite(&list.samples[1]);
    List again = load_list(xm_file_open(save_list(path, &list)), &list, chain.top, REREAD);
    samples_rewrite(&saved);
    CHECK_EQUAL(unlink(save_list(path, &saved)), 0);
    CHECK_LIST(list, chain.top);
    CHECK_LIST(again, chain.top);
    size_t open_files = count_files("/proc/self/fd");
    samples_release(&list);
    samples_release(&again);
    CHECK_EQUAL(count_files("/proc/self/fd"), open_files - 2);
}

/* The first comes within a tick of the file's last write, unless the load waits. */
TEST(a_write_into_a_reread_file_is_noticed) {
    for (int way = 0; way < 3; way++) {
        Chain chain = chain_new(true, 0);
        List saved = parts_in(host_pool(), 2);
        const char *path = save_list(path_of("list"), &saved);
        int file = open(path, O_WRONLY | O_CLOEXEC);
        CHECK_EQUAL(futimens(file, NULL), 0);
        List list = load_list(xm_file_open(path), &saved, chain.top, REREAD);
        CHECK(address_of(list.tensors[0]));
        CHECK(way == 0 ? pwrite(file, "x", 1, PART * 3 / 2) == 1
                       : ftruncate(file, way == 1 ? PART : 3 * PART) == 0);
        close(file);
        CHECK_SAMPLE(list.samples[0]);
        CHECK_FAILS(xm_read(list.tensors[1], test_buffer(PART), PART), XM_ERR_FILE, "list",
                    way == 1 ? "cut short" : "has been written");
    }
}

TEST_WITH(shards_are_reread_through_one_descriptor_each, ON_CPU) {
    Chain chain = chain_new(true, 0);
    put_safetensors("one",
                    "{'a':{'dtype':'U8','shape':[2],'data_offsets':[0,2]},"
                    "'b':{'dtype':'U8','shape':[2],'data_offsets':[2,4]}}",
                    "aabb", 4);
    put_safetensors("two", "{'c':{'dtype':'U8','shape':[2],'data_offsets':[0,2]}}", "cc", 2);
    size_t open_files = count_files("/proc/self/fd");
    XFile *file = xm_file_open(put_json("index", "{'weight_map':{'a':'one','b':'one','c':'two'}}"));
    XTensor *tensors[3];
    for (size_t i = 0; i < 3; i++)
        CHECK_OK(xm_file_load_with(file, &NAMES("a", "b", "c")[i], 1, chain.top, &tensors[i], REREAD));
    xm_file_close(file);
    CHECK_EQUAL(count_files("/proc/self/fd"), open_files + 2);
    empty_the_folder();
    for (size_t i = 0; i < 3; i++)
        CHECK_HOLDS(tensors[i], &"aabbcc"[2 * i], 2);
}

TEST(ties_are_reread_and_what_needs_work_is_loaded) {
    Chain chain = chain_new(true, 0);
    XTensor *tied = counting_tensor(host_pool(), XM_SHAPE(4));
    XTensor *other = counting_tensor(host_pool(), XM_SHAPE(4));
    XTensor *saved[] = {tied,
                        tied,
                        xm_slice(tied, 0, 2, 4, 1),
                        xm_slice(other, 0, 0, 3, 1),
                        xm_slice(other, 0, 1, 4, 1),
                        xm_sparse(host_pool(), XM_I32, XM_SHAPE(3), 1, (int64_t[]){1}, (int32_t[]){7}),
                        xm_empty(host_pool(), XM_I32, XM_SHAPE(0))};
    const char *const names[] = {"tied", "twin", "half", "head", "tail", "sparse", "empty"};
    CHECK_OK(xm_save_safetensors(path_of("ties"), names, saved, COUNT_OF(names), NULL));
    XFile *file = xm_file_open(path_of("ties"));
    XTensor *loaded[COUNT_OF(names)];
    CHECK_OK(xm_file_load_with(file, names, COUNT_OF(names), chain.top, loaded, REREAD));
    xm_file_close(file);
    CHECK_EQUAL(live_blocks(chain.top), 2);
    CHECK_OK(xm_write(loaded[2], (int32_t[]){8, 9}, 8));
    CHECK_I32(loaded[1], 0, 1, 8, 9);
    CHECK_I32(loaded[4], 1, 2, 3);
    CHECK(xm_is_sparse(loaded[5]) && xm_pool_of(loaded[6]) == chain.top);
}

TEST(rereading_needs_a_disk_and_room_for_each_tensor) {
    List saved = samples_new(host_pool(), 1, LIMIT + 1, LIMIT + 1);
    XFile *file = xm_file_open(save_list(path_of("list"), &saved));
    XTensor *tensor = NULL;
    XMem *pools[] = {test_pool(), pool_spilling_to(host_pool()), disk_pool(NULL)};
    for (size_t i = 0; i < COUNT_OF(pools); i++)
        CHECK_FAILS(xm_file_load_with(file, NULL, 1, pools[i], &tensor, REREAD), XM_ERR_ARGUMENT,
                    "spills to a disk");
    CHECK_FAILS(xm_file_load_with(file, NULL, 1, chain_new(true, 0).top, &tensor, REREAD), XM_ERR_NO_MEMORY,
                "never hold");
    xm_file_close(file);
}

/* ---- failures ---- */

/* Whether the n-th allocation, or request to the disk, was reached. */
static bool load_under_fault(const List *saved, const Stored *stored, Chain chain, XLoad options,
                             DiskFault fault, size_t n) {
    CHECK_OK(xm_pool_trim(chain.disk));
    XFile *file = open_cold(stored, 0);
    XTensor *tensors[5];
    if (fault == DISK_SOUND)
        malloc_fail_nth(n);
    else
        disk_fail(fault, n, n);
    XStatus status = xm_file_load_with(file, NULL, saved->count, chain.top, tensors, options);
    bool was_reached = fault == DISK_SOUND ? malloc_stop_failing() : disk_stop_failing();
    xm_file_close(file);
    CHECK(status == XM_OK || was_reached);
    for (size_t i = 0; status == XM_OK && i < saved->count; i++) {
        CHECK_HOLDS(tensors[i], saved->samples[i].values, saved->samples[i].bytes);
        xm_release(tensors[i]);
    }
    CHECK_EQUAL(live_bytes(chain.top) + spilled_bytes(chain.top) + live_bytes(chain.middle) +
                    live_bytes(chain.disk),
                0);
    return was_reached;
}

TEST_WITH(each_step_of_a_load_into_tiers_may_fail_and_nothing_is_left, ON_CPU) {
    List saved = samples_new(host_pool(), 5, MIB - 5, MIB - 5);
    Stored stored = store(&saved);
    Chain chain = chain_new(true, 0);
    size_t open_files = count_files("/proc/self/fd");
    const DiskFault faults[] = {DISK_SOUND, DISK_FULL, DISK_READ_ERROR, DISK_WRITE_ERROR, DISK_SHORT_READ};
    for (size_t way = 0; way <= COUNT_OF(faults); way++) {
        XLoad options = {.rereads = way == COUNT_OF(faults)};
        size_t n = 1;
        for (bool was_reached = true; was_reached; n++) {
            test_context("way %zu, step %zu", way, n);
            was_reached =
                load_under_fault(&saved, &stored, chain, options, faults[way % COUNT_OF(faults)], n);
        }
        CHECK(n > 2);
    }
    CHECK_EQUAL(count_files("/proc/self/fd"), open_files);
    close(stored.descriptor);
}
