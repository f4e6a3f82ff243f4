/* A pool on disk, by itself and as the last tier. */
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "tensor/snapshot.h"
#include "test/spill/disks.h"
#include "test/support/child.h"
#include "test/support/folder.h"

SUITE("spill/disk", ON_ALL);

/* ---- the pool ---- */

TEST_WITH(its_file_has_no_name_is_private_and_gives_its_space_back, ON_CPU) {
    int file = next_descriptor();
    XMem *disk = xm_pool_on_disk(disk_folder(), NULL);
    CHECK_MADE(disk);
    CHECK_EQUAL(status_of(file).st_nlink, 0);
    CHECK_EQUAL(status_of(file).st_mode & (S_IRWXG | S_IRWXO), 0);
    CHECK(fcntl(file, F_GETFD) & FD_CLOEXEC);
    XTensor *tensor = xm_empty(disk, XM_U8, XM_SHAPE(8 * MIB));
    CHECK_BETWEEN(status_of(file).st_blocks * 512, 8 * MIB, 9 * MIB);
    CHECK_FAILS(xm_pool_free(disk), XM_ERR_IN_USE, "1 blocks");
    xm_release(tensor);
    CHECK_OK(xm_pool_trim(disk));
    CHECK_BETWEEN(status_of(file).st_blocks * 512, 0, MIB);
    CHECK_OK(xm_pool_free(disk));
    CHECK_EQUAL(next_descriptor(), file);
}

TEST_WITH(a_bad_folder_or_option_is_refused_by_name, ON_CPU) {
    CHECK_NULL(xm_pool_on_disk(NULL, NULL), XM_ERR_ARGUMENT, "NULL");
    CHECK_NULL(xm_pool_on_disk("/no/such\nfolder", NULL), XM_ERR_FILE, "/no/such\\x0afolder", "No such file");
    CHECK_NULL(xm_pool_on_disk("/proc/self/exe", NULL), XM_ERR_FILE, "Not a directory");
    CHECK_NULL(xm_pool_on_disk(disk_folder(), XM_POOL_OPTIONS(.kind = XM_PINNED)), XM_ERR_ARGUMENT, "kind");
    CHECK_NULL(xm_pool_on_disk(disk_folder(), XM_POOL_OPTIONS(.spill_to = host_pool())), XM_ERR_ARGUMENT,
               "spill_to");
    CHECK_NULL(xm_pool_on_disk(disk_folder(), XM_POOL_OPTIONS(.limit = 100)), XM_ERR_ARGUMENT, "100", "4096");
    struct statfs system;
    if (statfs("/dev/shm", &system) == 0 && system.f_type == TMPFS_MAGIC)
        CHECK_NULL(xm_pool_on_disk("/dev/shm", NULL), XM_ERR_ARGUMENT, "/dev/shm", "tmpfs", "RAM");
}

TEST(lists_are_flushed_there_and_back_from_every_kind_of_memory) {
    XMem *disks[] = {disk_pool(NULL), disk_pool(XM_POOL_OPTIONS(.step = 16 * KIB))};
    for (size_t place = 0; place < PLACES; place++) {
        test_context("%s", place_name(place));
        List list = samples_with_room(300);
        for (size_t i = 0; i < 300; i++)
            samples_add(&list, sample_new(pool_at(place), i == 7 ? 2 * MIB + 5 : random_below(9000)));
        CHECK_OK(xm_flush(list.tensors, list.count, disks[0]));
        CHECK_EQUAL(live_bytes(pool_at(place)), 0);
        CHECK_OK(xm_prefetch(list.tensors, list.count, disks[1]));
        CHECK_OK(xm_flush(list.tensors, list.count, pool_at((place + 1) % PLACES)));
        CHECK_LIST(list, pool_at((place + 1) % PLACES));
        samples_release(&list);
    }
}

TEST(a_write_into_part_of_a_tensor_spares_the_rest_of_its_sectors) {
    Sample whole = sample_new(disk_pool(NULL), 20000);
    XTensor *parts[40];
    List sources = samples_with_room(COUNT_OF(parts));
    for (int64_t i = 0; i < (int64_t)COUNT_OF(parts); i++) {
        int64_t start = i * 7 % 40 * 500 + 3;
        samples_add(&sources, sample_new(test_pool(), 400));
        parts[i] = xm_slice(whole.tensor, 0, start, start + 400, 1);
        memcpy(whole.values + start, sources.samples[i].values, 400);
    }
    Sample clone = {xm_clone(whole.tensor), test_buffer(whole.bytes), whole.bytes};
    CHECK_OK(xm_read(clone.tensor, clone.values, clone.bytes));
    CHECK_OK(xm_copy_many(parts, sources.tensors, sources.count));
    CHECK_SAMPLE(whole);
    CHECK_SAMPLE(clone);
}

TEST_WITH(whatever_needs_an_address_there_is_refused, ON_CPU) {
    XMem *disk = disk_pool(NULL);
    Sample sample = sample_of(disk, XM_F32, XM_SHAPE(4, 4));
    CHECK_NULL(xm_add(sample.tensor, sample.tensor), XM_ERR_UNSUPPORTED, "on disk", "flush");
    CHECK_NULL(xm_lock(sample.tensor, XM_READ), XM_ERR_UNSUPPORTED, "on disk");
    CHECK_NULL(xm_to_dlpack(sample.tensor, XM_READ), XM_ERR_UNSUPPORTED, "on disk");
    CHECK_NULL(xm_zeros(disk, XM_F32, XM_SHAPE(4)), XM_ERR_UNSUPPORTED, "on disk");
    CHECK_NULL(xm_alloc(disk, 1), XM_ERR_UNSUPPORTED, "on disk");
    CHECK_FAILS(xm_fill(sample.tensor, 1), XM_ERR_UNSUPPORTED, "on disk");
    CHECK_FAILS(xm_pool_set_default(disk), XM_ERR_UNSUPPORTED, "on disk");
    CHECK_FAILS(xm_pool_set_results(disk), XM_ERR_UNSUPPORTED, "on disk");
    CHECK_FAILS(xm_pool_check(disk), XM_ERR_UNSUPPORTED, "no guards", "on disk");
    CHECK_OK(xm_pool_compact(disk));
    CHECK_SAMPLE(sample);
}

TEST(a_strided_view_is_read_from_there_and_from_a_mirror_there) {
    XMem *disk = disk_pool(NULL);
    XTensor *tensors[] = {counting_tensor(disk, XM_SHAPE(2, 3)),
                          counting_tensor(test_pool(), XM_SHAPE(2, 3))};
    CHECK_OK(xm_mirror(&tensors[1], 1, disk));
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        CHECK_I32(xm_transpose(tensors[i], 0, 1), 0, 3, 1, 4, 2, 5);
        CHECK_I32(xm_expand(xm_slice(tensors[i], 1, 1, 2, 1), XM_SHAPE(2, 2)), 1, 1, 4, 4);
    }
}

static void use_in_child(const List *list) {
    char byte = 0;
    REQUIRE(xm_read(xm_slice(list->tensors[0], 0, 0, 1, 1), &byte, 1) == XM_ERR_DEVICE);
    XMem *disk = xm_pool_of(list->tensors[0]);
    xm_release(list->tensors[0]);
    REQUIRE(xm_pool_trim(disk) == XM_OK);
    Sample own = list->samples[1];
    own.tensor = xm_from_host(xm_pool_on_disk(disk_folder(), NULL), XM_U8, xm_shape(own.tensor), own.values);
    REQUIRE(holds_its_values(&own));
}

TEST_WITH(a_forked_child_leaves_the_file_alone_and_may_have_its_own, ON_CPU) {
    XMem *disk = disk_pool(NULL);
    List list = samples_new(disk, 2, 4 * MIB, 4 * MIB);
    check_child(use_in_child, &list);
    CHECK_LIST(list, disk);
}

/* ---- tiers ---- */

enum { PARTS = 8 * ROOM };

static void read_all(const List *list, XMem *pool) {
    CHECK_LIST(*list, pool);
    CHECK_OK(xm_pool_step(pool));
}

static void check_chain(bool has_middle) {
    int file = next_descriptor();
    Chain chain = chain_new(has_middle, PARTS * PART);
    List list = samples_new(chain.top, PARTS, PART / 2, PART);
    for (int pass = 0; pass < 6; pass++)
        read_all(&list, chain.top);
    Moved before[] = {moved_so_far(chain.top), moved_so_far(chain.middle)};
    read_all(&list, chain.top);
    Moved from_disk = moved_since(chain.middle, before[1]);
    CHECK_EQUAL(moved_since(chain.top, before[0]).misses, 0);
    CHECK_BETWEEN(from_disk.misses, 0, 1);
    CHECK_BETWEEN(from_disk.in, list.bytes - 2 * LIMIT, list.bytes - LIMIT / 8);
    CHECK_BETWEEN(moved_so_far(chain.middle).out, list.bytes - 2 * LIMIT, list.bytes);
    for (int pass = 0; pass < 4; pass++) {
        samples_rewrite(&list);
        read_all(&list, chain.top);
    }
    CHECK_WITHIN_LIMIT(chain.top, LIMIT);
    CHECK_WITHIN_LIMIT(chain.middle, LIMIT);
    CHECK_WITHIN_LIMIT(chain.disk, PARTS * PART);
    CHECK_OK(xm_sync(XM_CPU));
    CHECK_EQUAL(cached_bytes(file), 0);
}

TEST(a_loop_is_read_ahead_from_the_disk_and_written_once) {
    check_chain(false);
}

TEST(looking_ahead_reaches_through_the_tiers) {
    check_chain(true);
}

TEST_WITH(a_file_system_may_refuse_direct_io, ON_CPU) {
    disk_fail(DISK_REFUSES_DIRECT, 1, SIZE_MAX);
    check_chain(true);
    CHECK(disk_stop_failing());
}

TEST_WITH(a_file_system_that_cannot_promise_space_gets_zeros, ON_CPU) {
    disk_fail(DISK_CANNOT_PROMISE, 1, SIZE_MAX);
    int file = next_descriptor();
    XMem *disk = disk_pool(NULL);
    CHECK_MADE(xm_empty(disk, XM_U8, XM_SHAPE(2 * MIB)));
    CHECK_EQUAL(status_of(file).st_size, 2 * MIB);
    Sample sample = sample_new(disk, 5000);
    CHECK_SAMPLE(sample);
    CHECK(disk_stop_failing());
}

TEST(a_list_that_no_memory_holds_is_loaded_onto_the_disk) {
    Chain chain = chain_new(true, 0);
    List list = samples_new(host_pool(), 3 * (size_t)ROOM, PART - 99, PART);
    const char *names[3 * ROOM];
    for (size_t i = 0; i < list.count; i++)
        names[i] = path_of("%zu", i);
    CHECK_OK(xm_save_safetensors(path_of("large.safetensors"), names, list.tensors, list.count, NULL));
    samples_release(&list);
    CHECK_OK(load_from(path_of("large.safetensors"), names, list.count, chain.top, list.tensors));
    CHECK_EQUAL(live_bytes(chain.disk), LIMIT);
    for (size_t i = 0; i < list.count; i++)
        list.samples[i].tensor = list.tensors[i];
    CHECK_LIST(list, chain.top);
}

static void keep_and_rewrite(size_t index, void *context) {
    XMem *top = context;
    List list = samples_new(top, ROOM / 2, PART, PART);
    for (int pass = 0; pass < 12; pass++) {
        Sample kept = list.samples[pass % (int)list.count];
        kept.tensor = tensor_snapshot(kept.tensor);
        CHECK_MADE(kept.tensor);
        CHECK_SAMPLE(kept);
        xm_release(kept.tensor);
        samples_rewrite(&list);
        if (index == 0)
            CHECK_OK(xm_pool_step(top));
    }
    CHECK_LIST(list, top);
    samples_release(&list);
}

TEST(threads_share_a_middle_tier_that_holds_one_tensor) {
    XMem *middle = extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = PART + 4 * KIB, .spill_to = disk_pool(NULL)));
    run_threads(3, keep_and_rewrite, pool_spilling_to(middle));
}

/* ---- failures ---- */

static void check_full(const Chain *chain, const char *cause) {
    List list = samples_with_room(PARTS);
    uint8_t *values = NULL;
    for (XTensor *tensor = NULL; !values || tensor;) {
        random_fill(values = test_buffer(PART), PART);
        CHECK(list.count < PARTS);
        if ((tensor = xm_from_host(chain->top, XM_U8, XM_SHAPE(PART), values)))
            samples_add(&list, (Sample){tensor, values, PART});
    }
    CHECK_FAILS(xm_last_status(), XM_ERR_NO_MEMORY, cause);
    CHECK_OK(xm_flush(list.tensors, list.count, host_pool()));
    CHECK_LIST(list, host_pool());
}

TEST(a_full_disk_is_named_and_loses_nothing) {
    Chain limited = chain_new(true, LIMIT);
    check_full(&limited, "on disk with 2097152 live");
    for (DiskFault fault = DISK_FULL; fault <= DISK_FULL_ON_WRITE; fault++) {
        Chain chain = chain_new(true, 0);
        disk_fail(fault, 2, SIZE_MAX);
        check_full(&chain, "No space left on device");
        CHECK(disk_stop_failing());
    }
}

TEST(the_cause_outlasts_a_long_folder_and_every_tier) {
    char folder[PATH_MAX];
    int length = snprintf(folder, sizeof folder, "%s", disk_folder());
    while (length < 150)
        length += snprintf(folder + length, sizeof folder - (size_t)length, "/.");
    XMem *disk = xm_pool_on_disk(folder, NULL);
    XMem *middle = xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = disk));
    XMem *top = xm_pool_new(test_device(), XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = middle));
    XScope scope = xm_scope_begin();
    disk_fail(DISK_FULL, 2, SIZE_MAX);
    check_full(&(Chain){top, middle, disk}, "No space left on device");
    CHECK(disk_stop_failing());
    xm_scope_end(scope);
    CHECK_OK(xm_pool_free(top));
    CHECK_OK(xm_pool_free(middle));
    CHECK_OK(xm_pool_free(disk));
}

TEST_WITH(the_limit_on_a_files_size_raises_no_signal, ON_CPU | FRESH) {
    Chain chain = chain_new(false, 0);
    CHECK_EQUAL(setrlimit(RLIMIT_FSIZE, &(struct rlimit){5 * MIB, 5 * MIB}), 0);
    check_full(&chain, "File too large");
}

TEST_WITH(a_file_that_is_cut_gives_no_zeros, ON_CPU) {
    int file = next_descriptor();
    XMem *disk = disk_pool(NULL);
    List list = samples_new(disk, 2, PART, PART);
    CHECK_EQUAL(ftruncate(file, 100), 0);
    CHECK_FAILS(xm_write(list.tensors[1], list.samples[1].values, PART), XM_ERR_FILE, "cut short");
    CHECK_FAILS(xm_read(list.tensors[0], test_buffer(PART), PART), XM_ERR_FILE, "cut short");
    CHECK_NULL(xm_empty(disk, XM_U8, XM_SHAPE(8 * MIB)), XM_ERR_FILE, "cut short");
}

typedef struct {
    DiskFault fault;
    XStatus status;
    const char *cause;
} Failure;

/* Each call gives the right values, or the cause, and then changes nothing. Returns how many failed. */
static size_t pass_despite(const Failure *failure, const List *list, XMem *pool) {
    static uint8_t values[PART];
    size_t failed = 0;
    for (Sample *sample = list->samples; sample < list->samples + list->count; sample++) {
        bool writes = (sample - list->samples) % 4 > 0;
        if (writes)
            memset(values, (int)random_below(256), sample->bytes);
        XStatus status = writes ? xm_write(sample->tensor, values, sample->bytes)
                                : xm_read(sample->tensor, values, sample->bytes);
        failed += status != XM_OK;
        if (status != XM_OK)
            CHECK_FAILS(status, failure->status, failure->cause);
        else if (writes)
            memcpy(sample->values, values, sample->bytes);
        else
            CHECK_BYTES(values, sample->values, sample->bytes);
    }
    CHECK_OK(xm_pool_step(pool));
    return failed;
}

/* The faults meet a loop that has been learnt, and so the copies in the background. */
static void sweep(const Failure *failure, bool has_middle) {
    XScope scope = xm_scope_begin();
    Chain chain = chain_new(has_middle, 0);
    List list = samples_new(chain.top, 3 * (size_t)ROOM, PART - 9, PART);
    for (int pass = 0; pass < 4; pass++)
        CHECK_EQUAL(pass_despite(failure, &list, chain.top), 0);
    size_t failed = 0;
    for (size_t first = 1; first <= 3 * (size_t)ROOM; first++) {
        test_context("%s, from call %zu", failure->cause, first);
        disk_fail(failure->fault, first, first % 2 ? first : SIZE_MAX);
        failed += pass_despite(failure, &list, chain.top);
        if (first % 2 == 0) /* by now, the tiers cannot do without the disk */
            failed += pass_despite(failure, &list, chain.top);
        CHECK_OK(xm_sync(XM_CPU));
        (void)disk_stop_failing();
    }
    CHECK(failed > 0);
    CHECK_LIST(list, chain.top);
    xm_scope_end(scope);
}

TEST(each_request_may_fail_once_or_for_good_and_no_value_is_wrong) {
    static const Failure FAILURES[] = {
        {DISK_READ_ERROR, XM_ERR_FILE, "cannot be read: Input/output error"},
        {DISK_WRITE_ERROR, XM_ERR_FILE, "cannot be written: Input/output error"},
        {DISK_SHORT_READ, XM_ERR_FILE, "is cut short"},
        {DISK_FULL_ON_WRITE, XM_ERR_NO_MEMORY, "No space left on device"}};
    for (size_t i = 0; i < 2 * COUNT_OF(FAILURES); i++)
        sweep(&FAILURES[i / 2], i % 2);
}
