/* Saving and loading plain tensors. */
#include <string.h>
#include <unistd.h>

#include "test/sim/sim.h"
#include "test/support/folder.h"
#include "test/support/recorder.h"
#include "test/support/sample.h"

SUITE("io/load", ON_ALL);

static const char **numbered_names(size_t count) {
    const char **names = test_buffer(count * sizeof(char *));
    for (size_t i = 0; i < count; i++) {
        char *name = test_buffer(24);
        sprintf(name, "t%zu", i);
        names[i] = name;
    }
    return names;
}

static const char *save_list(const List *list) {
    const char *path = path_of("list");
    CHECK_OK(xm_save_safetensors(path, numbered_names(list->count), list->tensors, list->count, NULL));
    return path;
}

/* The list's samples, with tensors that come from the file. */
static List load_list(const char *path, const List *saved, XMem *to) {
    List list = samples_with_room(saved->count);
    CHECK_OK(load_from(path, numbered_names(saved->count), saved->count, to, list.tensors));
    for (size_t i = 0; i < saved->count; i++)
        samples_add(&list, (Sample){list.tensors[i], saved->samples[i].values, saved->samples[i].bytes});
    return list;
}

static void round_trip(XMem *from, XMem *to) {
    List saved = samples_new(from, 30, 1, 3000);
    List loaded = load_list(save_list(&saved), &saved, to);
    CHECK_LIST(loaded, to);
    CHECK_PACKED(loaded, STEP);
    CHECK_EQUAL(live_bytes(to), loaded.whole_steps);
}

TEST(a_list_goes_from_any_pool_into_one_block_of_any_other) {
    for_each_direction(round_trip);
}

TEST(a_placement_gives_each_tensor_a_block_that_it_can_free) {
    Recorder *recorder = recorder_new(test_pool());
    XMem *placed =
        xm_pool_new(xm_pool_dev_id(test_pool()), XM_POOL_OPTIONS(.placement = &recorder->allocator));
    List saved = samples_new(test_pool(), 5, 1, 3000);
    List loaded = load_list(save_list(&saved), &saved, placed);
    CHECK_LIST(loaded, placed);
    CHECK_EQUAL(recorder->grant_count, 5);
    for (size_t i = 0; i < loaded.count; i++)
        xm_release(loaded.tensors[i]);
    CHECK_OK(xm_pool_free(placed));
    CHECK_EQUAL(recorder->frees, 5);
}

static List large_among_small(XMem *pool) {
    List list = samples_with_room(700);
    for (size_t i = 0; i < 700; i++)
        samples_add(&list, sample_new(pool, i == 350 ? 9 * MIB + 3 : 1 + random_below(500)));
    return list;
}

TEST(large_tensors_among_small_ones_load_with_no_copy_on_the_host) {
    List saved = large_among_small(test_pool());
    const char *path = save_list(&saved);
    Traffic before = traffic_now();
    List loaded = load_list(path, &saved, test_pool());
    Traffic moved = traffic_since(before);
    CHECK_EQUAL(moved.bytes[XM_HOST_TO_GPU], test_backend() == ON_CPU ? 0 : saved.bytes);
    CHECK_EQUAL(moved.all_bytes, moved.bytes[XM_HOST_TO_GPU]);
    CHECK_LIST(loaded, test_pool());
}

TEST_WITH(files_work_where_memory_cannot_be_pinned, ON_SIM | FRESH) {
    sim_set_quirks((SimQuirks){.refuses_to_pin = true});
    List saved = large_among_small(host_pool());
    List loaded = load_list(save_list(&saved), &saved, test_pool());
    loaded = load_list(save_list(&loaded), &saved, test_pool());
    CHECK_EQUAL(live_bytes(test_pool()), 2 * saved.whole_steps);
    CHECK_OK(xm_flush(loaded.tensors, loaded.count, host_pool())); /* each read would try to pin anew */
    CHECK_LIST(loaded, host_pool());
    CHECK_EQUAL(sim_pinned_bytes(), 0);
}

TEST(every_dtype_and_shape_comes_back) {
    XShape deepest = {XM_MAX_RANK};
    for (int axis = 0; axis < XM_MAX_RANK; axis++)
        deepest.dim[axis] = 1 + (axis % 16 == 0);
    const XShape shapes[] = {XM_SCALAR, XM_SHAPE(5, 0), XM_SHAPE(3, 2), deepest};
    for (size_t s = 0; s < COUNT_OF(shapes); s++) {
        List saved = samples_with_room(SAMPLE_DTYPES);
        for (size_t i = 0; i < SAMPLE_DTYPES; i++)
            samples_add(&saved, sample_of(test_pool(), sample_dtypes[i], shapes[s]));
        List loaded = load_list(save_list(&saved), &saved, test_pool());
        CHECK_LIST(loaded, test_pool());
        for (size_t i = 0; i < SAMPLE_DTYPES; i++) {
            CHECK_EQUAL(xm_dtype(loaded.tensors[i]), sample_dtypes[i]);
            CHECK_SHAPE(loaded.tensors[i], shapes[s]);
        }
    }
}

TEST(chosen_names_load_in_their_order_and_are_freed_one_by_one) {
    List saved = samples_new(host_pool(), 5, 300, 500);
    XTensor *loaded[3];
    CHECK_OK(load_from(save_list(&saved), NAMES("t4", "t1", "t4"), 3, test_pool(), loaded));
    CHECK_EQUAL(address_of(loaded[1]), address_of(loaded[0]) + 2 * STEP);
    CHECK_EQUAL(address_of(loaded[2]), address_of(loaded[0]));
    xm_release(loaded[1]);
    CHECK_EQUAL(live_bytes(test_pool()), 2 * STEP);
    CHECK_OK(xm_pool_compact(test_pool()));
    CHECK_HOLDS(loaded[0], saved.samples[4].values, saved.samples[4].bytes);
}

TEST_WITH(a_load_waits_for_the_earlier_use_of_its_memory_and_a_save_for_pending_writes, ON_DEVICES) {
    Sample saved = sample_new(test_pool(), 2 * MIB);
    CHECK_OK(xm_stream_set_current(extra_stream()));
    sample_rewrite_slowly(&saved);
    CHECK_OK(xm_stream_set_current(extra_stream()));
    CHECK_OK(save_one(path_of("late"), "a", saved.tensor));
    Sample earlier = sample_new(test_pool(), 2 * MIB);
    sample_rewrite_slowly(&earlier);
    xm_release(earlier.tensor);
    CHECK_HOLDS(load_one(path_of("late"), "a", test_pool()), saved.values, saved.bytes);
}

TEST(a_large_view_is_saved_through_little_memory) {
    XTensor *wide = counting_tensor(test_pool(), XM_SHAPE(2200000, 2));
    XTensor *view = xm_transpose(wide, 0, 1);
    CHECK_OK(save_one(path_of("view"), "v", view));
    CHECK(xm_pool_stat(test_pool(), XM_PEAK_LIVE_BYTES) <= live_bytes(test_pool()) + 8 * MIB);
    size_t bytes = 4400000 * sizeof(int32_t);
    int32_t *expected = test_buffer(bytes);
    for (int32_t i = 0; i < 4400000; i++)
        expected[i % 2 * 2200000 + i / 2] = i;
    CHECK_HOLDS(load_one(path_of("view"), "v", host_pool()), expected, bytes);
    unlink(path_of("view"));
}

TEST(an_odd_header_an_empty_tensor_and_empty_metadata_load_aligned) {
    const char *header = "{'__metadata__':{},'b':{'dtype':'F32','shape':[2],'data_offsets':[1,9]},"
                         "'none':{'dtype':'F32','shape':[0,3],'data_offsets':[1,1]},"
                         "'a':{'dtype':'U8','shape':[],'data_offsets':[0,1],'more':null}}";
    CHECK_EQUAL(strlen(header) % 2, 1);
    XTensor *loaded[3];
    const char *path = put_safetensors("odd", header, "\7\0\0\x80\x3f\0\0\0\xc0", 9);
    CHECK_OK(load_from(path, NULL, 3, test_pool(), loaded));
    CHECK_HOLDS(loaded[0], "\7", 1);
    CHECK_SHAPE(loaded[1], XM_SHAPE(0, 3));
    CHECK_HOLDS(loaded[2], ((float[]){1, -2}), 8);
    CHECK_EQUAL(address_of(loaded[2]) % STEP, 0);
}

TEST(a_header_whose_length_looks_like_json_loads) {
    const char *path = put_safetensors("brace", memset(test_buffer('{' + 1), ' ', '{'), NULL, 0);
    Contents contents = contents_of(path);
    memcpy(contents.data + 9, "{}", 2);
    CHECK_OK(load_from(put_file("brace", contents.data, contents.bytes), NULL, 0, test_pool(), NULL));
}

TEST(entries_and_metadata_tell_what_was_saved) {
    XTensor *tensors[] = {xm_zeros(test_pool(), XM_U8, XM_SHAPE(3)),
                          xm_zeros(test_pool(), XM_F64, XM_SHAPE(2, 2))};
    const char *pairs[] = {"format", "pt", "", "\"é\n", "third", "", NULL};
    CHECK_OK(xm_save_safetensors(path_of("two"), NAMES("", "größe\n"), tensors, 2, pairs));
    CHECK(!strstr(contents_of(path_of("two")).data + 8, "xmem"));
    XFile *file = xm_file_open(path_of("two"));
    CHECK_EQUAL(xm_file_count(file), 2);
    XFileEntry entry;
    CHECK_OK(xm_file_entry(file, 0, &entry));
    CHECK_TEXT(entry.name, "größe\n");
    CHECK_TEXT(entry.type, "F64");
    CHECK(entry.dtype == XM_F64 && entry.shape.rank == 2 && entry.bytes == 32 && !entry.sparse &&
          !entry.tied_to);
    for (size_t i = 0; i < 6; i++)
        CHECK_TEXT(xm_file_metadata(file)[i], pairs[i]);
    CHECK(!xm_file_metadata(file)[6]);
    CHECK_FAILS(xm_file_entry(file, 2, &entry), XM_ERR_ARGUMENT, "no entry 2");
    CHECK_FAILS(xm_file_entry(file, 0, NULL), XM_ERR_ARGUMENT, "NULL");
    xm_file_close(file);
    CHECK(xm_file_count(NULL) == 0 && !xm_file_metadata(NULL)[0]);
}

TEST(a_type_that_xmem_lacks_is_refused_by_name_and_the_rest_loads) {
    const char *path = put_safetensors("int4",
                                       "{'q':{'dtype':'I4','shape':[4],'data_offsets':[0,2]},"
                                       "'a':{'dtype':'U8','shape':[1],'data_offsets':[2,3]}}",
                                       "xyz", 3);
    CHECK_NULL(load_one(path, "q", test_pool()), XM_ERR_UNSUPPORTED, "\"q\"", "I4");
    CHECK_HOLDS(load_one(path, "a", test_pool()), "z", 1);
}

TEST(a_load_that_fails_leaves_nothing) {
    List saved = samples_new(host_pool(), 2, 40 * KIB, 41 * KIB);
    const char *path = save_list(&saved);
    XTensor *loaded[] = {saved.tensors[0], saved.tensors[1]};
    CHECK_FAILS(load_from(path, NAMES("t0", "t\033"), 2, test_pool(), loaded), XM_ERR_ARGUMENT, "\"t\\x1b\"");
    CHECK(!loaded[0] && !loaded[1]);
    CHECK_FAILS(load_from(path, NAMES("t0", NULL), 2, test_pool(), loaded), XM_ERR_ARGUMENT, "name 1");
    CHECK_FAILS(load_from(path, NULL, 1, test_pool(), loaded), XM_ERR_ARGUMENT, "2 tensors");
    CHECK_FAILS(load_from(path, NULL, 2, test_pool(), NULL), XM_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(load_from(NULL, NULL, 2, test_pool(), loaded), XM_ERR_ARGUMENT, "path is NULL");
    XMem *small = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 64 * KIB));
    CHECK_FAILS(load_from(path, NULL, 2, small, loaded), XM_ERR_NO_MEMORY, "xm_file_load");
    CHECK_EQUAL(live_blocks(small) + live_blocks(test_pool()), 0);
}

TEST(a_file_that_is_cut_after_opening_fails_and_one_that_is_replaced_still_loads) {
    Sample old = sample_new(host_pool(), 5000);
    const char *path = path_of("changing");
    CHECK_OK(save_one(path, "a", old.tensor));
    XFile *first = xm_file_open(path);
    CHECK_OK(save_one(path, "a", sample_new(host_pool(), 9000).tensor));
    XFile *second = xm_file_open(path);
    CHECK_EQUAL(truncate(path, 4096), 0);
    XTensor *loaded = NULL;
    CHECK_FAILS(xm_file_load(second, NULL, 1, test_pool(), &loaded), XM_ERR_FILE, "changed");
    CHECK_OK(xm_file_load(first, NULL, 1, test_pool(), &loaded));
    xm_file_close(first);
    xm_file_close(second);
    CHECK_HOLDS(loaded, old.values, old.bytes);
}

static void cut_short(void *path) {
    CHECK_EQUAL(truncate(path, 4096), 0);
}

TEST_WITH(a_file_that_is_cut_in_the_middle_of_a_load_fails, ON_SIM) {
    const char *path = path_of("cut");
    CHECK_OK(save_one(path, "a", xm_zeros(host_pool(), XM_U8, XM_SHAPE(12 << 20))));
    sim_before_next(SIM_COPY, cut_short, (char *)path);
    CHECK_NULL(load_one(path, "a", test_pool()), XM_ERR_FILE, path);
    CHECK_EQUAL(live_blocks(test_pool()), 0);
}

typedef struct {
    XFile *file;
    XMem *to;
    List saved;
} Shared;

static void load_own_tensor(size_t index, void *context) {
    const Shared *shared = context;
    XTensor *tensor = NULL;
    CHECK_OK(xm_file_load(shared->file, &numbered_names(index + 1)[index], 1, shared->to, &tensor));
    CHECK_HOLDS(tensor, shared->saved.samples[index].values, shared->saved.samples[index].bytes);
    xm_release(tensor);
}

TEST(threads_load_from_one_open_file) {
    Shared shared = {.to = test_pool(), .saved = samples_new(host_pool(), 4, MIB / 2, 2 * MIB)};
    shared.file = xm_file_open(save_list(&shared.saved));
    run_threads(shared.saved.count, load_own_tensor, &shared);
    xm_file_close(shared.file);
}
