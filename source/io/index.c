/* Reading a sharded model's index: JSON whose "weight_map" gives each tensor's file. */
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/formats.h"
#include "io/message.h"

/* Only the name is judged. Symbolic links are the folder's own affair: a Hugging Face cache has nothing else.
 */
static bool stays_in_folder(const char *path) {
    for (const char *part = path; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 0 || (length == 2 && strncmp(part, "..", 2) == 0))
            return false;
        part += length;
    }
    return *path != '\0';
}

static XStatus open_folder(XFile *file) {
    char *path = strdup(file->path);
    if (!path)
        return fail_records();
    file->folder = open(dirname(path), O_PATH | O_DIRECTORY | O_CLOEXEC);
    XStatus status = file->folder >= 0 ? XM_OK : fail_system("found in its folder");
    free(path);
    return status;
}

/* Adds each file that the map names to `paths`, numbered in the order of their first mention. */
static XStatus list_paths(json_t *map, json_t *paths) {
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(map, name, value) {
        const char *path = json_string_value(value);
        if (!path)
            return in_tensor(name, fail(XM_ERR_FILE, "the name of its shard is not a string"));
        if (!stays_in_folder(path))
            return in_tensor(name, fail(XM_ERR_FILE, "its shard \"%s\" is not inside the index's folder",
                                        shown(path).text));
        if (!json_object_get(paths, path) &&
            json_object_set_new(paths, path, json_integer((json_int_t)json_object_size(paths))) != 0)
            return fail_records();
    }
    return XM_OK;
}

static const Shard *shard_at(const XFile *file, const json_t *paths, const char *path) {
    return &file->shards[json_integer_value(json_object_get(paths, path))];
}

/* Else a small index could have one large header read any number of times. `seen` has the paths so far. */
static XStatus check_new(json_t *seen, const Shard *shard) {
    char identity[2 * sizeof "ffffffffffffffff"];
    (void)snprintf(identity, sizeof identity, "%jx %jx", (uintmax_t)shard->input.as_opened.st_dev,
                   (uintmax_t)shard->input.as_opened.st_ino);
    const char *earlier = json_string_value(json_object_get(seen, identity));
    if (earlier)
        return fail(XM_ERR_FILE, "it is the same file as the shard %s", shown(earlier).text);
    return json_object_set_new(seen, identity, json_string(shard->path)) == 0 ? XM_OK : fail_records();
}

static XStatus add_missing(XFile *file, const char *name, size_t shard) {
    Item item = {.body = {.number = file->arrivals, .shard = shard, .entries = STORAGE_DENSE}};
    return catalog_add(file, item, name, "");
}

static XStatus read_shard(XFile *file, json_t *seen, const char *path) {
    Shard *shard = &file->shards[file->shard_count++];
    *shard = (Shard){strdup(path), {.descriptor = -1}};
    shard->missing = faccessat(file->folder, path, F_OK, AT_EACCESS) != 0 && errno == ENOENT;
    if (!shard->path || shard->missing)
        return shard->path ? XM_OK : fail_records();
    TRY(input_open(&shard->input, file->folder, path));
    TRY(check_new(seen, shard));
    TRY(safetensors_read(file, &shard->input, file->shard_count - 1));
    input_close(&shard->input);
    return XM_OK;
}

static bool is_where_mapped(const XFile *file, const Item *item, const json_t *map, const json_t *paths) {
    const char *mapped = json_string_value(json_object_get(map, item->name));
    return !mapped || shard_at(file, paths, mapped) == &file->shards[item->body.shard];
}

/* Else nothing shows that the index belongs to these files. */
static XStatus check_some_found(const XFile *file, const json_t *map, const json_t *paths) {
    void *first = json_object_iter(file->stale);
    if (!first || json_object_size(file->stale) < json_object_size(map))
        return XM_OK;
    const char *path = json_string_value(json_object_iter_value(first));
    return fail_absent(json_object_iter_key(first), path, shard_at(file, paths, path)->missing);
}

/* Where shards repeat a name, the map says which of them counts. A name whose shard is missing is listed, so
 * that no one takes the rest for the whole model. */
static XStatus settle_names(XFile *file, json_t *map, const json_t *paths) {
    for (size_t i = 0; i < file->count; i++) {
        const Item *item = &file->items[i];
        if (item->name && is_where_mapped(file, item, map, paths))
            json_object_del(file->stale, item->name);
    }
    TRY(check_some_found(file, map, paths));
    const char *name = NULL;
    json_t *path = NULL;
    void *next = NULL;
    json_object_foreach_safe(file->stale, next, name, path) {
        const Shard *shard = shard_at(file, paths, json_string_value(path));
        if (shard->missing) {
            TRY(add_missing(file, name, (size_t)(shard - file->shards)));
            json_object_del(file->stale, name);
        }
    }
    for (size_t i = 0; i < file->count; i++) {
        Item *item = &file->items[i];
        if (item->name && !is_where_mapped(file, item, map, paths) &&
            !json_object_get(file->stale, item->name))
            item_drop(item);
    }
    return XM_OK;
}

static XStatus read_shards(XFile *file, json_t *map, json_t *paths, json_t *seen) {
    TRY(list_paths(map, paths));
    file->shards = calloc(json_object_size(paths) + 1, sizeof *file->shards);
    file->stale = json_object();
    TRY(file->shards && json_object_update(file->stale, map) == 0 ? open_folder(file) : fail_records());
    const char *path = NULL;
    json_t *number = NULL;
    json_object_foreach(paths, path, number) {
        TRY(in_file(path, read_shard(file, seen, path)));
    }
    TRY(settle_names(file, map, paths));
    return catalog_finish(file);
}

/* What is not a string, such as "total_size", is given as its JSON. */
static XStatus read_metadata(XFile *file, json_t *metadata) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(metadata, key, value) {
        char *text = json_is_string(value) ? strdup(json_string_value(value)) : compact_text(value);
        XStatus status = text ? catalog_add_metadata(file, key, text) : fail_records();
        free(text);
        TRY(status);
    }
    return XM_OK;
}

static XStatus read_model(XFile *file, const json_t *index) {
    json_t *map = json_object_get(index, "weight_map");
    if (!json_is_object(map))
        return fail(XM_ERR_FILE, "it is JSON, but not a model's index: it has no object \"weight_map\"");
    TRY(read_metadata(file, json_object_get(index, "metadata")));
    json_t *paths = json_object();
    json_t *seen = json_object();
    XStatus status = paths && seen ? read_shards(file, map, paths, seen) : fail_records();
    json_decref(seen);
    json_decref(paths);
    return status;
}

XStatus index_read(XFile *file, const Input *input) {
    size_t bytes = input_bytes(input);
    if (bytes > MOST_JSON_BYTES)
        return fail(XM_ERR_FILE, "it has %zu bytes, and the limit for an index is %zu", bytes,
                    MOST_JSON_BYTES);
    char *text = NULL;
    json_t *index = NULL;
    XStatus status = input_read_text(input, 0, bytes, &text);
    if (status == XM_OK) {
        size_t mark =
            strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0 ? strlen(BYTE_ORDER_MARK) : 0;
        status = parse_object("the index", text + mark, bytes - mark, &index);
    }
    free(text);
    if (status == XM_OK)
        status = read_model(file, index);
    json_decref(index);
    return status;
}
