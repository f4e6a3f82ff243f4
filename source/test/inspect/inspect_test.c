#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/sim/sim.h"
#include "test/support/sample.h"

SUITE("inspect", ON_ALL);

typedef XStatus Writer(XMem *pool, FILE *file);

/* Closes the file. */
static const char *text_in(FILE *file) {
    fseek(file, 0, SEEK_END);
    size_t bytes = (size_t)ftell(file);
    char *text = test_buffer(bytes + 1);
    rewind(file);
    size_t got = fread(text, 1, bytes, file);
    fclose(file);
    CHECK_EQUAL(got, bytes);
    return text;
}

static const char *output_of(Writer *writer, XMem *pool) {
    FILE *file = tmpfile();
    CHECK_OK(writer(pool, file));
    return text_in(file);
}

/* That the text holds each of the words, in their order. */
#define CHECK_SAYS(text, ...) check_says(text, (const char *const[]){__VA_ARGS__, NULL})

static void check_says(const char *text, const char *const *words) {
    for (const char *rest = text; *words; rest += strlen(*words++)) {
        rest = strstr(rest, *words);
        CHECK_THAT(rest, "\"%s\" is missing from, or out of its place in:\n%s", *words, text);
    }
}

static json_t *dump_of(XMem *pool) {
    json_error_t error;
    json_t *dump = json_loads(output_of(xm_pool_dump, pool), JSON_REJECT_DUPLICATES, &error);
    CHECK_THAT(dump, "the dump is no JSON: %s", error.text);
    return dump;
}

/* That a value is the given JSON, with ' for ". */
static void check_json(const json_t *value, const char *expected) {
    char *text = test_buffer(json_dumpb(value, NULL, 0, JSON_ENCODE_ANY) + 1);
    json_dumpb(value, text, SIZE_MAX, JSON_ENCODE_ANY);
    for (char *quote = text; (quote = strchr(quote, '"'));)
        *quote = '\'';
    CHECK_TEXT(text, expected);
}

static size_t size_at(const json_t *object, const char *key) {
    CHECK_THAT(json_is_integer(json_object_get(object, key)), "there is no integer \"%s\"", key);
    return (size_t)json_integer_value(json_object_get(object, key));
}

static uintptr_t block_start(const json_t *block) {
    return strtoull(json_string_value(json_object_get(block, "address")), NULL, 16);
}

static const json_t *block_at(const json_t *dump, uintptr_t address) {
    const json_t *blocks = json_object_get(dump, "blocks");
    for (size_t i = 0; i < json_array_size(blocks); i++)
        if (block_start(json_array_get(blocks, i)) == address)
            return json_array_get(blocks, i);
    test_fail(__FILE__, __LINE__, "the dump has no block at %#zx", (size_t)address);
}

static XTensor *named(XTensor *tensor, const char *name) {
    CHECK_OK(xm_set_name(tensor, name));
    return tensor;
}

TEST(a_dump_has_the_options_and_counters) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 64 * MIB, .step = KIB));
    CHECK_MADE(xm_empty(pool, XM_U8, XM_SHAPE(1)));
    xm_release(xm_empty(pool, XM_U8, XM_SHAPE(3000)));
    json_t *dump = dump_of(pool);
    CHECK_EQUAL(size_at(dump, "version"), 1);
    CHECK_EQUAL(size_at(dump, "device"), test_device());
    check_json(json_object_get(dump, "options"), "{'kind': 'plain', 'limit': 67108864, 'step': 1024, "
                                                 "'source': false, 'placement': false, 'debug': false}");
    const json_t *counters = json_object_get(dump, "counters");
    CHECK_EQUAL(size_at(counters, "live_bytes"), KIB);
    CHECK_EQUAL(size_at(counters, "live_blocks"), 1);
    CHECK_EQUAL(size_at(counters, "peak_live_bytes"), 4 * KIB);
    CHECK_EQUAL(size_at(counters, "reserved_bytes"), reserved_bytes(pool));
    CHECK_EQUAL(size_at(counters, "peak_reserved_bytes"), xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES));
    CHECK_EQUAL(size_at(counters, "system_calls"), xm_pool_stat(pool, XM_SYSTEM_CALLS));
    json_decref(dump);
}

TEST(a_dump_has_every_block_in_address_order) {
    XMem *pool = test_pool();
    void *raw = xm_alloc(pool, 300);
    XTensor *gap = xm_empty(pool, XM_U8, XM_SHAPE(1));
    XTensor *image = named(xm_zeros(pool, XM_VEC(XM_U8, 4), XM_SHAPE(10, 20)), "image");
    CHECK_MADE(xm_clone(image));
    uintptr_t gap_address = address_of(gap);
    xm_release(gap);
    uintptr_t image_address = (uintptr_t)xm_lock(image, XM_READ);
    json_t *dump = dump_of(pool);
    CHECK_OK(xm_unlock(image));
    CHECK_OK(xm_free(pool, raw));

    check_json(json_object_get(block_at(dump, (uintptr_t)raw), "use"), "'raw'");
    CHECK_EQUAL(size_at(block_at(dump, (uintptr_t)raw), "bytes"), 2 * STEP);
    const char *gap_use = json_string_value(json_object_get(block_at(dump, gap_address), "use"));
    CHECK(strcmp(gap_use, "free") == 0 || strcmp(gap_use, "pending") == 0);
    const json_t *block = block_at(dump, image_address);
    check_json(json_object_get(block, "use"), "'tensor'");
    CHECK_EQUAL(size_at(block, "locks"), 1);
    CHECK_EQUAL(size_at(block, "sharers"), 2);
    check_json(json_object_get(block, "tensors"),
               "[{'name': 'image', 'dtype': 'u8x4', 'shape': [10, 20], "
               "'sparse': false, 'mirror': false, 'offset': 0, 'bytes': 800, 'spilled': false}]");

    const json_t *blocks = json_object_get(dump, "blocks");
    for (size_t i = 1; i < json_array_size(blocks); i++) {
        const json_t *before = json_array_get(blocks, i - 1);
        CHECK(block_start(json_array_get(blocks, i)) >= block_start(before) + size_at(before, "bytes"));
    }
    json_decref(dump);
}

TEST(a_dump_places_the_members_of_a_pack) {
    XTensor *members[] = {named(counting_tensor(test_pool(), XM_SHAPE(3)), "a"),
                          named(counting_tensor(test_pool(), XM_SCALAR), "b")};
    uintptr_t address = address_of(xm_pack(members, 2));
    json_t *dump = dump_of(test_pool());
    check_json(json_object_get(block_at(dump, address), "tensors"),
               "[{'name': 'a', 'dtype': 'i32', 'shape': [3], 'sparse': false, 'mirror': false, 'offset': 0, "
               "'bytes': 12, 'spilled': false}, "
               "{'name': 'b', 'dtype': 'i32', 'shape': [], 'sparse': false, 'mirror': false, 'offset': 256, "
               "'bytes': 4, 'spilled': false}]");
    json_decref(dump);
}

TEST(a_report_lists_what_is_alive_largest_first) {
    XMem *pool = test_pool();
    named(xm_sparse(pool, XM_F32, XM_SHAPE(9, 9), 1, (int64_t[]){4}, (float[]){1}), "graph");
    XTensor *weights = named(xm_empty(pool, XM_F32, XM_SHAPE(512, 768)), "weights");
    void *raw = xm_alloc(pool, 2 * KIB);
    xm_release(named(xm_empty(pool, XM_U8, XM_SHAPE(1)), "released"));
    CHECK_MADE(xm_clone(weights));
    CHECK_MADE(xm_lock(weights, XM_READ));
    const char *report = output_of(xm_pool_report, pool);
    CHECK_OK(xm_unlock(weights));
    CHECK_OK(xm_free(pool, raw));
    CHECK_SAYS(report, "plain, step 256 B, limit none\n", "1.5 MiB in 3 blocks", "1.5 MiB at 0x",
               "tensor, locked, shared by 2: \"weights\" f32[512, 768]\n", "2.0 KiB at 0x", "raw\n",
               "256 B at 0x", "tensor: \"graph\" sparse f32[9, 9]\n");
    CHECK(!strstr(report, "released"));
    CHECK_FAILS(xm_pool_free(pool), XM_ERR_IN_USE, "xm_pool_report");
}

TEST(a_name_shows_where_its_data_and_its_mirror_lie_now) {
    XTensor *tensor = named(counting_tensor(pinned_pool(), XM_SHAPE(3)), "table");
    CHECK_OK(flush_one(tensor, test_pool()));
    CHECK_OK(xm_mirror(&tensor, 1, host_pool()));
    CHECK(!strstr(output_of(xm_pool_report, pinned_pool()), "table"));
    CHECK_SAYS(output_of(xm_pool_report, test_pool()), ": \"table\" i32[3]\n");
    CHECK_SAYS(output_of(xm_pool_report, host_pool()), ": mirror of \"table\" i32[3]\n");
}

TEST(spilled_data_counts_in_its_own_pool_and_is_named_where_it_lies) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 2 * MIB, .spill_to = host_pool()));
    CHECK_OK(xm_set_name(xm_zeros(pool, XM_U8, XM_SHAPE(KIB)), "idle"));
    CHECK_MADE(xm_empty(pool, XM_U8, XM_SHAPE(2 * MIB)));
    CHECK_SAYS(output_of(xm_pool_report, pool), "spilled   1.0 KiB to a pool on cpu");
    CHECK_SAYS(output_of(xm_pool_dump, pool), "\"spilled_bytes\": 1024");
    CHECK_SAYS(output_of(xm_pool_report, host_pool()), "tensor: spilled \"idle\" u8[1024]");
    CHECK_SAYS(output_of(xm_pool_dump, host_pool()), "\"idle\"", "\"spilled\": true");
}

TEST(any_bytes_in_a_name_stay_harmless_text) {
    static const char *const names[][2] = {
        {"gewicht \xc3\xa4 \xe2\x82\xac \xf0\x9f\x98\x80 %s\"",
         "gewicht \xc3\xa4 \xe2\x82\xac \xf0\x9f\x98\x80 %s\""},
        {"\x1b[2J\n\x7f", "\\x1b[2J\\x0a\\x7f"},
        {"\\x1b", "\\\\x1b"},
        {"\xc2\x9b \xe2\x80\xa8", "\\xc2\\x9b \\xe2\\x80\\xa8"},
        {"\xc0\xaf \xed\xa0\x80 \xf4\x90\x80\x80", "\\xc0\\xaf \\xed\\xa0\\x80 \\xf4\\x90\\x80\\x80"},
        {"\x80 \xff \xe2\x82", "\\x80 \\xff \\xe2\\x82"},
    };
    XTensor *tensor = counting_tensor(test_pool(), XM_SHAPE(1));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        json_t *dump = dump_of(xm_pool_of(named(tensor, names[i][0])));
        const json_t *tenant =
            json_array_get(json_object_get(block_at(dump, address_of(tensor)), "tensors"), 0);
        CHECK_TEXT(json_string_value(json_object_get(tenant, "name")), names[i][1]);
        CHECK_SAYS(output_of(xm_pool_report, test_pool()), names[i][1]);
        json_decref(dump);
    }
    for (int round = 0; round < 50; round++) {
        char noise[200] = {0};
        random_fill(noise, sizeof noise - 1);
        json_decref(dump_of(xm_pool_of(named(tensor, noise))));
    }
}

static void *allocate(void *payload, const XRequest *request) {
    (void)payload;
    return aligned_alloc(request->alignment, round_up(request->bytes, request->alignment));
}

static void give_back(void *payload, void *block, size_t bytes, XStream *stream) {
    (void)payload;
    (void)bytes;
    (void)stream;
    free(block);
}

/* It takes both of a pool's locks, so it would hang if they were held. */
static void add_line(void *other_pool, FILE *file) {
    xm_release(xm_empty(other_pool, XM_U8, XM_SHAPE(1)));
    fputs("the allocator's own line\n", file);
}

TEST_WITH(a_report_ends_with_the_lines_of_the_users_allocator, ON_CPU) {
    const XAllocator *own =
        XM_ALLOCATOR(.payload = host_pool(), .allocate = allocate, .free = give_back, .report = add_line);
    XMem *pools[] = {extra_pool(XM_CPU, XM_POOL_OPTIONS(.source = own)),
                     extra_pool(XM_CPU, XM_POOL_OPTIONS(.placement = own))};
    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        named(xm_empty(pools[i], XM_F64, XM_SHAPE(7)), "lodger");
        CHECK_SAYS(output_of(xm_pool_report, pools[i]), "\"lodger\" f64[7]\n", "the allocator's own line\n");
    }
}

/* That a value has all that a stored one has. Objects may have gained members, and addresses differ. */
static void check_covers(json_t *value, json_t *stored, const char *place) { // NOLINT(misc-no-recursion)
    CHECK_THAT(value && json_typeof(value) == json_typeof(stored), "\"%s\" has gone, or has another type",
               place);
    CHECK_EQUAL(json_array_size(value), json_array_size(stored));
    for (size_t i = 0; i < json_array_size(stored); i++)
        check_covers(json_array_get(value, i), json_array_get(stored, i), place);
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach(stored, key, member) {
        check_covers(json_object_get(value, key), member, key);
    }
    if (!json_is_array(stored) && !json_is_object(stored) && strcmp(place, "address") != 0)
        CHECK_THAT(json_equal(value, stored), "\"%s\" has another value", place);
}

/* The pool is one segment, so its blocks lie alike on every machine. */
TEST_WITH(a_dump_has_all_that_the_first_release_wrote, ON_CPU) {
    XMem *pool =
        extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = 64 * KIB,
                                           .source = XM_ALLOCATOR(.allocate = allocate, .free = give_back)));
    void *raw = xm_alloc(pool, 300);
    XTensor *image = named(xm_zeros(pool, XM_VEC(XM_U8, 4), XM_SHAPE(10, 20)), "image");
    CHECK_MADE(xm_clone(image));
    named(xm_sparse(pool, XM_F32, XM_SHAPE(9, 9), 1, (int64_t[]){4}, (float[]){1}), "graph");
    CHECK_MADE(xm_lock(image, XM_READ));
    json_t *dump = dump_of(pool);
    CHECK_OK(xm_unlock(image));
    CHECK_OK(xm_free(pool, raw));

    json_t *stored = json_load_file("source/test/inspect/version1.json", 0, NULL);
    CHECK_MADE(stored);
    check_covers(dump, stored, "the dump");
    json_decref(stored);
    json_decref(dump);
}

static Writer *const writers[] = {xm_pool_report, xm_pool_dump};

TEST(a_file_that_takes_no_output_is_an_error) {
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        FILE *full = fopen("/dev/full", "w");
        CHECK_MADE(full);
        XStatus status = writers[i](test_pool(), full);
        fclose(full);
        CHECK_FAILS(status, XM_ERR_FILE, "xm_pool_", "No space");
        CHECK_FAILS(writers[i](test_pool(), NULL), XM_ERR_ARGUMENT, "file is NULL");
        CHECK_FAILS(writers[i](xm_pool(-5), stdout), XM_ERR_DEVICE, "no device -5");
    }
}

/* Here malloc is the harness's, so that Jansson's allocations fail in turn too. */
TEST(a_failed_malloc_gives_a_status_and_never_a_wrong_text) {
    named(counting_tensor(test_pool(), XM_SHAPE(2, 3)), "first");
    named(counting_tensor(test_pool(), XM_SHAPE(4)), "second");
    json_malloc_t janssons_own = NULL;
    json_get_alloc_funcs(&janssons_own, NULL);
    json_set_alloc_funcs(malloc, free);
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        const char *whole = output_of(writers[i], test_pool());
        bool reached = true;
        for (size_t n = 1; reached; n++) {
            test_context("failure %zu", n);
            FILE *file = tmpfile();
            malloc_fail_nth(n);
            XStatus status = writers[i](test_pool(), file);
            reached = malloc_stop_failing();
            const char *text = text_in(file);
            if (status == XM_OK)
                CHECK_TEXT(text, whole);
            else
                CHECK_FAILS(status, XM_ERR_NO_MEMORY, "xm_pool_");
            CHECK(reached || status == XM_OK);
        }
    }
    json_set_alloc_funcs(janssons_own, free);
}

TEST_WITH(inspecting_neither_waits_nor_runs_work, ON_SIM) {
    named(xm_zeros(test_pool(), XM_F32, XM_SHAPE(100)), "pending");
    size_t pending = sim_pending_work();
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        CHECK_SAYS(output_of(writers[i], test_pool()), "pending");
    CHECK(pending > 0 && sim_pending_work() == pending);
}

static void name_or_inspect(size_t index, void *pool) {
    for (int round = 0; round < 100; round++) {
        if (index == 0)
            json_decref(dump_of(pool));
        else
            xm_release(named(xm_empty(pool, XM_U8, XM_SHAPE(random_between(1, 5000))), "passing"));
    }
}

TEST(a_pool_can_be_dumped_while_threads_use_it) {
    run_threads(3, name_or_inspect, test_pool());
    CHECK(!strstr(output_of(xm_pool_dump, test_pool()), "passing"));
}

static XTensor *released_at_exit;

static void release_at_exit(void) {
    xm_release(released_at_exit);
}

/* What a process writes to stderr if it exits now, with XMEM_LEAKS set to this. */
static const char *errors_at_exit(const char *setting) {
    FILE *file = tmpfile();
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        setenv("XMEM_LEAKS", setting, 1);
        dup2(fileno(file), STDERR_FILENO);
        exit(atexit(release_at_exit));
    }
    int status = -1;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
    return text_in(file);
}

TEST_WITH(leaks_are_reported_at_exit_if_asked_for, ON_CPU | FRESH | BARE) {
    released_at_exit = named(xm_empty(host_pool(), XM_U8, XM_SHAPE(1)), "tidy");
    CHECK_TEXT(errors_at_exit("1"), "");
    named(xm_empty(test_pool(), XM_F32, XM_SHAPE(3)), "forgotten");
    named(xm_empty(xm_pool(XM_CPU), XM_F32, XM_SHAPE(4)), "mislaid");
    CHECK_TEXT(errors_at_exit("0"), "");
    const char *errors = errors_at_exit("1");
    CHECK_SAYS(errors, "XMEM_LEAKS", "pool on cpu", "\"forgotten\" f32[3]");
    CHECK_SAYS(errors, "\"mislaid\" f32[4]");
    CHECK(!strstr(errors, "tidy"));
}
