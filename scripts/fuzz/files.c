/* The libFuzzer target for the readers of headers. Random bytes seldom get past a length field, so an input's
 * first letter may ask for a frame: n for an npy file's dict, h for a safetensors header, c for the
 * convention in its metadata. Any other input is a whole file, with two shards beside it for an index to
 * name. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/formats.h"
#include "io/packing.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *input, size_t bytes);

enum { DATA_BYTES = 64 };

static char folder[] = "/tmp/xmem-fuzz-XXXXXX";

/* They cover DATA_BYTES. */
static const char STORED[] = "{\"k\":{\"dtype\":\"I64\",\"shape\":[2],\"data_offsets\":[0,16]},"
                             "\"z\":{\"dtype\":\"F64\",\"shape\":[2,2],\"data_offsets\":[16,48]},"
                             "\"m\":{\"dtype\":\"U8\",\"shape\":[3,4],\"data_offsets\":[48,60]},"
                             "\"v\":{\"dtype\":\"F16\",\"shape\":[2],\"data_offsets\":[60,64]}}";

/* The path is good until the next call. */
static const char *path_of(const char *name) {
    static char path[sizeof folder + 16];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void put_file(const char *name, const void *start, size_t start_bytes, const void *text, size_t bytes,
                     size_t zeros) {
    unlink(path_of(name)); /* since truncating a file makes some file systems sync it */
    FILE *file = fopen(path_of(name), "wb");
    assert(file);
    fwrite(start, 1, start_bytes, file);
    fwrite(text, 1, bytes, file);
    fwrite((char[DATA_BYTES]){0}, 1, zeros, file);
    fclose(file);
}

static void put_header(const char *name, const void *text, uint64_t bytes, size_t zeros) {
    put_file(name, &bytes, sizeof bytes, text, bytes, zeros);
}

static void put_dict(const char *text, size_t bytes) {
    uint8_t start[12] = NPY_MAGIC "\2";
    memcpy(start + 8, &bytes, 4);
    put_file("input", start, sizeof start, text, bytes, DATA_BYTES);
}

static void put_convention(const char *text, size_t bytes) {
    json_t *header = json_loads(STORED, 0, NULL);
    json_object_set_new(header, METADATA_KEY, json_pack("{ss%}", CONVENTION_KEY, text, bytes));
    char *whole = json_dumps(header, JSON_COMPACT);
    put_header("input", whole, strlen(whole), DATA_BYTES);
    free(whole);
    json_decref(header);
}

/* What loading relies on, unchecked. */
static void check_item(const XFile *file, const Item *item) {
    const Body *body = &item->body;
    const Layout *layout = &item->layout;
    assert(catalog_find(file, item->name) == item);
    assert(body->shard < file->shard_count && body->number < file->arrivals);
    if (file->shards[body->shard].missing)
        return;
    size_t file_bytes = input_bytes(&file->shards[body->shard].input);
    assert(body->position <= file_bytes && body->bytes <= file_bytes - body->position);
    int64_t span = strides_span(layout->rank, layout->dim, layout->stride);
    assert(layout->offset >= 0 && layout->offset + span <= body->length);
    bool dense = body->entries == STORAGE_DENSE;
    size_t bytes = (size_t)(dense ? body->length : body->entries) * xm_dtype_size(item->dtype);
    assert(!item->dtype || (packed_size(item->dtype, bytes, &bytes) && bytes == body->bytes));
    assert(dense || body->keys_position + (size_t)body->entries * sizeof(int64_t) <= file_bytes);
    for (int axis = 0; axis < layout->rank; axis++)
        assert(layout->stride[axis] >= (dense ? 0 : 1));
    const Layout *tied = item->sharing ? &item->sharing->view : layout;
    assert(tied->offset >= 0 && dims_count(tied->rank, tied->dim) == dims_count(layout->rank, layout->dim));
    assert(!item->tied_to || catalog_find(file, item->tied_to)->dtype == item->dtype);
}

static void check_refusal(void) {
    assert(xm_last_status() == XM_ERR_FILE);
    for (const char *letter = xm_last_error(); *letter; letter++)
        assert((unsigned char)*letter >= ' ');
}

static void remove_folder(void) {
    for (const char *const *name = (const char *[]){"input", "a", "b", "", NULL}; *name; name++)
        remove(path_of(*name));
}

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    (void)argc;
    (void)argv;
    if (!mkdtemp(folder))
        abort();
    atexit(remove_folder);
    json_object_seed(1);
    put_header("a", STORED, strlen(STORED), DATA_BYTES);
    const char *other = "{\"v\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1]}}";
    put_header("b", other, strlen(other), 1);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t bytes) {
    const char *text = (const char *)input;
    int frame = bytes > 0 ? input[0] : 0;
    if (frame == 'n')
        put_dict(text + 1, bytes - 1);
    else if (frame == 'h')
        put_header("input", text + 1, bytes - 1, DATA_BYTES);
    else if (frame == 'c')
        put_convention(text + 1, bytes - 1);
    else
        put_file("input", "", 0, text, bytes, 0);
    XFile *file = xm_file_open(path_of("input"));
    if (!file)
        check_refusal();
    for (size_t i = 0; file && i < file->count; i++)
        check_item(file, &file->items[i]);
    xm_file_close(file);
    return 0;
}
