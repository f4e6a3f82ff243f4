/* Opening a file of any format, and telling what it holds. */
#include <fcntl.h>
#include <stdlib.h>

#include "io/formats.h"
#include "io/message.h"

enum { START_BYTES = 8 };

/* A header's length may begin with any byte, but is too small to fill all eight. */
static bool starts_as_json(const char *start, size_t bytes) {
    return strlen(start) == bytes && strspn(start, "{ \t\r\n" BYTE_ORDER_MARK) > 0;
}

/* The catalog takes the input over, unless that is an index. */
static XStatus read_any(XFile *file, Input *input, Formats formats) {
    char start[START_BYTES + 1] = "";
    size_t bytes = min_size(input_bytes(input), START_BYTES);
    TRY(input_read(input, 0, start, bytes));
    bool npy = strncmp(start, NPY_MAGIC, strlen(NPY_MAGIC)) == 0;
    if (!npy && formats == NPY_ONLY)
        return fail(XM_ERR_FILE, "it is not an npy file: it does not begin with \\x93NUMPY");
    if (starts_as_json(start, bytes))
        return index_read(file, input);
    TRY(npy ? npy_read(file, input) : safetensors_read(file, input, 0));
    TRY(catalog_finish(file));
    file->shards = malloc(sizeof *file->shards);
    if (!file->shards)
        return fail_records();
    file->shards[file->shard_count++] = (Shard){NULL, *input};
    input->descriptor = -1;
    return XM_OK;
}

static XStatus find_file(const char *path, Formats formats, char **found) {
    struct stat status;
    if (formats == ANY_FORMAT && stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return find_model_in(path, found);
    *found = strdup(path);
    return *found ? XM_OK : fail_records();
}

static XStatus read_path(XFile *file, const char *path, Formats formats) {
    *file = (XFile){.folder = -1};
    TRY(in_file(path, find_file(path, formats, &file->path)));
    Input input;
    XStatus status = input_open(&input, AT_FDCWD, file->path);
    if (status == XM_OK)
        status = read_any(file, &input, formats);
    input_close(&input);
    return in_file(file->path, status);
}

XFile *catalog_open(const char *path, Formats formats) {
    if (!path) {
        note_cause(XM_ERR_ARGUMENT, "the path is NULL");
        return NULL;
    }
    XFile *file = malloc(sizeof *file);
    if ((file ? read_path(file, path, formats) : fail_records()) == XM_OK)
        return file;
    catalog_free(file);
    return NULL;
}

XFile *xm_file_open(const char *path) {
    return REPORT_RESULT(catalog_open(path, ANY_FORMAT));
}

void xm_file_close(XFile *file) {
    catalog_free(file);
}

size_t xm_file_count(const XFile *file) {
    return file ? file->count : 0;
}

static XStatus describe(const XFile *file, size_t index, XFileEntry *entry) {
    if (index >= file->count)
        return fail(XM_ERR_ARGUMENT, "there is no entry %zu among %zu", index, file->count);
    if (!entry)
        return fail(XM_ERR_ARGUMENT, "the address for the entry is NULL");
    const Item *item = &file->items[index];
    bool sparse = item->body.entries != STORAGE_DENSE;
    size_t bytes = item->body.bytes + (sparse ? (size_t)item->body.entries * sizeof(int64_t) : 0);
    bool is_view = index > 0 && item[-1].body.number == item->body.number;
    *entry = (XFileEntry){item->name,
                          item->type,
                          item->dtype,
                          {item->layout.rank},
                          is_view ? 0 : bytes,
                          sparse,
                          file->shards[item->body.shard].missing,
                          item->tied_to};
    memcpy(entry->shape.dim, item->layout.dim, (size_t)item->layout.rank * sizeof(int64_t));
    return XM_OK;
}

XStatus xm_file_entry(const XFile *file, size_t index, XFileEntry *entry) {
    return file ? REPORT(describe(file, index, entry)) : MISSING();
}

const char *const *xm_file_metadata(const XFile *file) {
    static const char *const none[] = {NULL};
    return file && file->metadata ? (const char *const *)file->metadata : none;
}
