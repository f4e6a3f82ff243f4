/* Sharded models. */
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "test/support/folder.h"
#include "test/support/sample.h"

SUITE("io/index", ON_CPU);

static XTensor *number(int32_t value) {
    return xm_from_host(host_pool(), XM_I32, XM_SCALAR, &value);
}

static void put_two_shards(void) {
    empty_the_folder();
    XTensor *tied = number(1);
    CHECK_OK(xm_save_safetensors(path_of("one"), NAMES("a", "twin", "b"),
                                 (XTensor *[]){tied, tied, number(-2)}, 3, NULL));
    CHECK_OK(save_one(path_of("two"), "b", number(2)));
}

TEST_WITH(shards_load_as_one_block_and_the_index_settles_a_repeated_name, ON_ALL) {
    put_two_shards();
    const char *index = put_json("index", "\xef\xbb\xbf\r\n{'metadata':{'total_size':8,'by':'me'},\r\n"
                                          "'weight_map':{'a':'one','b':'./two'}}\r\n");
    XTensor *loaded[3];
    CHECK_OK(load_from(index, NAMES("b", "a", "twin"), 3, test_pool(), loaded));
    CHECK_I32(loaded[0], 2);
    CHECK_I32(loaded[1], 1);
    CHECK_EQUAL(address_of(loaded[1]), address_of(loaded[0]) + STEP);
    CHECK_EQUAL(address_of(loaded[2]), address_of(loaded[1]));
    XFile *file = xm_file_open(index);
    CHECK_EQUAL(xm_file_count(file), 3);
    CHECK_TEXT(xm_file_metadata(file)[1], "8");
    CHECK_TEXT(xm_file_metadata(file)[3], "me");
    xm_file_close(file);
}

TEST(an_index_cannot_name_a_file_outside_its_folder) {
    put_two_shards();
    CHECK_EQUAL(mkdir(path_of("inner"), 0700), 0);
    const char *outside[] = {"../two", "./../two", "x/../../two", "..", path_of("two"), ""};
    for (size_t i = 0; i < COUNT_OF(outside); i++) {
        char json[KIB];
        snprintf(json, sizeof json, "{'weight_map':{'b':'%s'}}", outside[i]);
        CHECK_NULL(xm_file_open(put_json("inner/index", json)), XM_ERR_FILE, "not inside");
    }
    CHECK_OK(save_one(path_of("inner/..three"), "c", number(3)));
    CHECK_I32(load_one(put_json("index", "{'weight_map':{'c':'inner/..three'}}"), "c", test_pool()), 3);
}

TEST(a_cache_of_symbolic_links_loads) {
    empty_the_folder();
    CHECK(!mkdir(path_of("blobs"), 0700) && !mkdir(path_of("snapshots"), 0700) &&
          !mkdir(path_of("snapshots/main"), 0700));
    CHECK_OK(save_one(path_of("blobs/5f"), "a", number(4)));
    put_json("blobs/e0", "{'weight_map':{'a':'shard'}}");
    CHECK_EQUAL(symlink("../../blobs/5f", path_of("snapshots/main/shard")), 0);
    CHECK_EQUAL(symlink("../../blobs/e0", path_of("snapshots/main/index")), 0);
    CHECK_I32(load_one(path_of("snapshots/main/index"), "a", test_pool()), 4);
}

TEST(a_false_index_is_refused_with_its_cause) {
    static const char *const lies[][2] = {
        {"{'weight_map':{'a':'two'}}", "\"a\": it is not in its shard, two"},
        {"{'weight_map':{'a':'three'}}", "three: it cannot be opened"},
        {"{'weight_map':{'a':'index'}}", "not a safetensors file"},
        {"{'weight_map':{'a':'fifo'}}", "not a regular file"},
        {"{'weight_map':{'a':'one','b':'./one'}}", "the same file"},
        {"{'weight_map':{'a':'one','a':'two'}}", "duplicate"},
        {"{'weight_map':{'a':1}}", "not a string"},
        {"{'weight_map':{\n'a':'one',", "line 2"},
    };
    put_two_shards();
    CHECK_EQUAL(mkfifo(path_of("fifo"), 0600), 0);
    size_t descriptors = count_files("/proc/self/fd");
    for (size_t i = 0; i < COUNT_OF(lies); i++)
        CHECK_NULL(xm_file_open(put_json("index", lies[i][0])), XM_ERR_FILE, lies[i][1]);
    CHECK_EQUAL(count_files("/proc/self/fd"), descriptors);
    empty_the_folder();
}

TEST(a_stale_name_fails_only_those_who_ask_for_it) {
    put_two_shards();
    const char *index = put_json("index", "{'weight_map':{'b':'two','old':'one','a':'two'}}");
    CHECK_I32(load_one(index, "b", test_pool()), 2);
    CHECK_I32(load_one(index, "a", test_pool()), 1);
    CHECK_NULL(load_one(index, "old", test_pool()), XM_ERR_FILE, "\"old\": it is not in its shard, one");
    CHECK_OK(load_from(index, NULL, 3, test_pool(), (XTensor *[3]){0}));
}

TEST(a_missing_shard_fails_its_tensors_and_the_whole) {
    put_two_shards();
    const char *index = put_json("index", "{'weight_map':{'b':'three','a':'one'}}");
    CHECK_I32(load_one(index, "a", test_pool()), 1);
    CHECK_NULL(load_one(index, "b", test_pool()), XM_ERR_FILE, "\"b\": three: ", "No such file");
    CHECK_FAILS(load_from(index, NULL, 3, test_pool(), (XTensor *[3]){0}), XM_ERR_FILE, "three: ");
    XFile *file = xm_file_open(index);
    XFileEntry entry;
    CHECK_OK(xm_file_entry(file, 2, &entry));
    CHECK(entry.missing && !entry.dtype && strcmp(entry.name, "b") == 0);
    xm_file_close(file);
}

static void check_folder_gives(int32_t value) {
    CHECK_I32(load_one(path_of("."), "a", test_pool()), value);
}

TEST(a_folder_gives_its_model_or_names_the_candidates) {
    empty_the_folder();
    CHECK_OK(save_one(path_of("model-00001-of-00002.safetensors"), "a", number(1)));
    CHECK_NULL(xm_file_open(path_of(".")), XM_ERR_FILE, "00002.safetensors, but no index");
    put_json("model.safetensors.index.json", "{'weight_map':{'a':'model-00001-of-00002.safetensors'}}");
    check_folder_gives(1);
    CHECK_OK(save_one(path_of("model.safetensors"), "a", number(2)));
    check_folder_gives(2);
    CHECK_OK(save_one(path_of("adapter_model.safetensors"), "a", number(3)));
    CHECK_NULL(xm_file_open(path_of(".")), XM_ERR_FILE, "adapter_model.safetensors, model.safetensors");

    empty_the_folder();
    put_json("._weights.safetensors", "what macOS leaves beside a file");
    CHECK_OK(save_one(path_of("weights.safetensors"), "a", number(4)));
    check_folder_gives(4);
    CHECK_OK(save_one(path_of("diffusion_pytorch_model.fp16.safetensors"), "a", number(5)));
    CHECK_NULL(xm_file_open(path_of(".")), XM_ERR_FILE, "fp16.safetensors, weights.safetensors");
    CHECK_OK(save_one(path_of("diffusion_pytorch_model.safetensors"), "a", number(6)));
    check_folder_gives(6);
    empty_the_folder();
}

TEST(a_shard_that_is_replaced_after_opening_is_refused) {
    put_two_shards();
    XFile *file = xm_file_open(put_json("index", "{'weight_map':{'b':'two'}}"));
    CHECK_OK(save_one(path_of("two"), "c", number(3)));
    CHECK_FAILS(xm_file_load(file, NULL, 1, test_pool(), &(XTensor *){NULL}), XM_ERR_FILE,
                "two: it has changed");
    xm_file_close(file);
}

TEST_WITH(more_shards_load_than_a_process_may_open, FRESH) {
    enum { SHARDS = 300 };
    char *json = test_buffer(16 * KIB);
    char *end = stpcpy(json, "{'weight_map':");
    for (int32_t i = 0; i < SHARDS; i++) {
        char name[16];
        char header[80];
        sprintf(name, "%d", i);
        sprintf(header, "{'%d':{'dtype':'I32','shape':[],'data_offsets':[0,4]}}", i);
        put_safetensors(name, header, &i, sizeof i);
        end += sprintf(end, "%c'%d':'%d'", i ? ',' : '{', i, i);
    }
    stpcpy(end, "}}");
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){SHARDS / 2, SHARDS / 2}), 0);
    XTensor *loaded[SHARDS];
    CHECK_OK(load_from(put_json("index", json), NULL, SHARDS, test_pool(), loaded));
    for (int32_t i = 0; i < SHARDS; i++)
        CHECK_I32(loaded[i], i);
}
