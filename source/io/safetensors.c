/* Reading a safetensors header: its length in 8 bytes, then JSON that says where each tensor lies in the
 * rest. */
#include <inttypes.h>
#include <stdlib.h>

#include "io/formats.h"
#include "io/message.h"
#include "io/packing.h"

/* Each view takes a copy of its base's. */
enum { MOST_TYPE_BYTES = 64 };

typedef struct {
    XFile *file;
    size_t shard;
    size_t data_position, data_bytes;
    json_t *convention;
} Reader;

/* For a file whose first bytes make no sense as a length. */
static XStatus fail_length(const Input *input, uint64_t length) {
    static const struct {
        const char *start, *kind;
    } others[] = {
        {"version ", "a Git LFS pointer, whose file has not been fetched"},
        {"PK\3\4", "a zip archive, such as an npz file or one of torch.save"},
        {"GGUF", "a GGUF file"},
        {"\xff\xfe{", "text in UTF-16, and an index must be in UTF-8"},
    };
    char start[sizeof length + 1] = "";
    memcpy(start, &length, sizeof length);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (length > UINT32_MAX && strncmp(start, others[i].start, strlen(others[i].start)) == 0)
            return fail(XM_ERR_FILE, "it is %s", others[i].kind);
    if (strlen(start) == sizeof length)
        return fail(XM_ERR_FILE,
                    "it is not a safetensors file: it begins with \"%s\", which is no header's length",
                    shown(start).text);
    return fail(
        XM_ERR_FILE,
        "it is cut short, or not a safetensors file: it has %zu bytes, and claims a header of %" PRIu64,
        input_bytes(input), length);
}

static XStatus read_length(const Input *input, uint64_t *length) {
    if (input_bytes(input) < sizeof *length)
        return fail(XM_ERR_FILE, "it is cut short: its %zu bytes cannot hold a header", input_bytes(input));
    TRY(input_read(input, 0, length, sizeof *length));
    if (*length > input_bytes(input) - sizeof *length)
        return fail_length(input, *length);
    if (*length > MOST_JSON_BYTES)
        return fail(XM_ERR_FILE, "its header has %" PRIu64 " bytes, and the limit is %zu", *length,
                    MOST_JSON_BYTES);
    return XM_OK;
}

static XStatus read_extent(const Reader *reader, const json_t *tensor, Body *body) {
    int count = 0;
    int64_t offsets[2];
    TRY(read_numbers(tensor, "data_offsets", 2, &count, offsets));
    if (count != 2 || offsets[0] > offsets[1])
        return fail(XM_ERR_FILE, "\"data_offsets\" is %s, and not a start and an end",
                    dims_text(count, offsets).text);
    if ((size_t)offsets[1] > reader->data_bytes)
        return fail(XM_ERR_FILE, "it ends at byte %" PRId64 " of the data, but the file is cut short at %zu",
                    offsets[1], reader->data_bytes);
    body->position = reader->data_position + (size_t)offsets[0];
    body->bytes = (size_t)(offsets[1] - offsets[0]);
    return XM_OK;
}

/* Nothing is known of the size of a type that xmem lacks. */
static XStatus read_shape(const Reader *reader, const char *name, const json_t *tensor, Item *item) {
    int rank = 0;
    int64_t dims[MOST_STORED_RANK];
    TRY(read_numbers(tensor, "shape", MOST_STORED_RANK, &rank, dims));
    TRY(convention_fold(reader->convention, name, &item->dtype, &rank, dims));
    size_t element_bytes = xm_dtype_size(item->dtype);
    TRY(check_claimed_dims(rank, dims, max_size(element_bytes, 1)));
    layout_row_major(&item->layout, rank, dims);
    item->body.length = dims_count(rank, dims);
    size_t bytes = 0;
    if (!packed_size(item->dtype, (size_t)item->body.length * element_bytes, &bytes))
        return fail(XM_ERR_FILE, "the values of %s%s do not fill a whole number of bytes",
                    dtype_text(item->dtype).text, dims_text(rank, dims).text);
    if (item->dtype && bytes != item->body.bytes)
        return fail(XM_ERR_FILE, "%s%s takes %zu bytes, but its offsets hold %zu",
                    dtype_text(item->dtype).text, dims_text(rank, dims).text, bytes, item->body.bytes);
    return XM_OK;
}

static XStatus read_tensor(const Reader *reader, const char *name, const json_t *tensor) {
    const char *type = json_string_value(json_object_get(tensor, "dtype"));
    if (!type)
        return fail(XM_ERR_FILE, "\"dtype\" is missing, or not a string");
    if (strlen(type) > MOST_TYPE_BYTES)
        return fail(XM_ERR_FILE, "the name of its dtype has %zu bytes, and the limit is %d", strlen(type),
                    MOST_TYPE_BYTES);
    Item item = {.dtype = safetensors_dtype(type),
                 .body = {.shard = reader->shard, .entries = STORAGE_DENSE}};
    TRY(read_extent(reader, tensor, &item.body));
    TRY(read_shape(reader, name, tensor, &item));
    return catalog_add(reader->file, item, name, type);
}

static int compare_extents(const void *left, const void *right) {
    const Item *a = left;
    const Item *b = right;
    if (a->body.position != b->body.position)
        return compare_sizes(a->body.position, b->body.position);
    return a->body.bytes != b->body.bytes ? compare_sizes(a->body.bytes, b->body.bytes)
                                          : compare_sizes(a->arrival, b->arrival);
}

/* The format allows neither gaps nor overlaps, so no file holds less than it claims. */
static XStatus number_bodies(const Reader *reader, size_t first) {
    XFile *file = reader->file;
    if (file->count > first)
        qsort(&file->items[first], file->count - first, sizeof *file->items, compare_extents);
    size_t covered = 0;
    for (size_t i = first; i < file->count; i++) {
        Body *body = &file->items[i].body;
        size_t start = body->position - reader->data_position;
        if (start != covered)
            return in_tensor(file->items[i].name,
                             fail(XM_ERR_FILE,
                                  "it starts at byte %zu of the data and not at %zu, which leaves %s", start,
                                  covered, start < covered ? "an overlap" : "a gap"));
        covered += body->bytes;
        body->number = file->arrivals - (file->count - i);
    }
    if (covered != reader->data_bytes)
        return fail(XM_ERR_FILE, "its tensors cover %zu of its %zu bytes of data", covered,
                    reader->data_bytes);
    return XM_OK;
}

/* A model's metadata is its index's, so that of a shard is only checked. */
static XStatus read_metadata(XFile *file, json_t *metadata) {
    if (metadata && !json_is_null(metadata) && !json_is_object(metadata))
        return fail(XM_ERR_FILE, "\"" METADATA_KEY "\" is not an object");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return fail(XM_ERR_FILE, "the metadata \"%s\" is not a string", shown(key).text);
        if (file->folder < 0 && !is_convention(key, value))
            TRY(catalog_add_metadata(file, key, json_string_value(value)));
    }
    return XM_OK;
}

static XStatus read_header(Reader *reader, json_t *header) {
    json_t *metadata = json_object_get(header, METADATA_KEY);
    TRY(read_metadata(reader->file, metadata));
    TRY(convention_parse(metadata, &reader->convention));
    size_t first = reader->file->count;
    const char *name = NULL;
    json_t *tensor = NULL;
    json_object_foreach(header, name, tensor) {
        if (strcmp(name, METADATA_KEY) != 0)
            TRY(in_tensor(name, read_tensor(reader, name, tensor)));
    }
    TRY(number_bodies(reader, first));
    return reader->convention ? convention_apply(reader->convention, reader->file, first) : XM_OK;
}

XStatus safetensors_read(XFile *file, const Input *input, size_t shard) {
    uint64_t length = 0;
    TRY(read_length(input, &length));
    Reader reader = {file, shard, sizeof length + length, input_bytes(input) - sizeof length - length};
    char *text = NULL;
    json_t *header = NULL;
    XStatus status = input_read_text(input, sizeof length, length, &text);
    if (status == XM_OK)
        status = parse_object("its header", text, length, &header);
    free(text);
    if (status == XM_OK)
        status = read_header(&reader, header);
    json_decref(reader.convention);
    json_decref(header);
    return status;
}
