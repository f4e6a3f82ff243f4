/* Saving as safetensors. What that format lacks goes into its metadata, as docs/files.md describes. */
#include <stdlib.h>

#include "io/formats.h"
#include "io/message.h"
#include "io/packing.h"
#include "io/save_draft.h"
#include "io/ties.h"
#include "tensor/element.h"

typedef enum { ELEMENTS, KEYS, VALUES } Content;

/* A tensor as other readers see it. */
typedef struct {
    const char *name;
    const XTensor *tensor;
    size_t source; /* the place of a tensor in the list that has the same elements */
    Content content;
    size_t arrival;
} Part;

typedef struct {
    Draft *draft;
    XTensor *const *tensors;
    json_t *names; /* all that are taken */
    json_t *convention;
    json_t *header;
    bool out_of_memory; /* while building those, which is checked once */
    Tie *ties;
    json_t **groups; /* for each leader, its member of the convention's ties */
    Part *parts;
    size_t part_count;
    char *text;
} Save;

/* ---- building JSON ---- */

/* Takes the value over. */
static void put(Save *save, json_t *object, const char *key, json_t *value) {
    save->out_of_memory |= json_object_set_new(object, key, value) != 0;
}

static json_t *section(Save *save, const char *key, json_t *(*make)(void)) {
    if (!json_object_get(save->convention, key))
        put(save, save->convention, key, make());
    return json_object_get(save->convention, key);
}

static json_t *numbers(Save *save, int count, const int64_t *values) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        save->out_of_memory |= json_array_append_new(list, json_integer(values[i])) != 0;
    return list;
}

/* For a string that Jansson has refused, which it also does for lack of memory. */
static bool is_bad_text(const char *text) {
    json_error_t error;
    json_t *string = json_pack_ex(&error, 0, "s", text);
    bool refused = !string;
    json_decref(string);
    return refused && json_error_code(&error) != json_error_out_of_memory;
}

/* Adds a string of the caller's as a key that the object does not have yet. */
static XStatus put_distinct(json_t *object, const char *what, const char *key, const char *reserved,
                            json_t *value) {
    if (!key)
        return fail(XM_ERR_ARGUMENT, "a %s is NULL", what);
    if (strcmp(key, reserved) == 0 || json_object_get(object, key))
        return fail(XM_ERR_ARGUMENT, "the %s \"%s\" is %s", what, shown(key).text,
                    json_object_get(object, key) ? "given twice" : "reserved");
    if (json_object_set(object, key, value) == 0)
        return XM_OK;
    return is_bad_text(key) ? fail(XM_ERR_ARGUMENT, "the %s \"%s\" is not UTF-8", what, shown(key).text)
                            : fail_records();
}

static XStatus put_metadata(json_t *metadata, const char *const *pairs) {
    for (; pairs && pairs[0]; pairs += 2) {
        json_t *value = json_string(pairs[1]);
        if (!value && is_bad_text(pairs[1]))
            return fail(XM_ERR_ARGUMENT, "the metadata \"%s\" has a value that is NULL or not UTF-8",
                        shown(pairs[0]).text);
        XStatus status =
            value ? put_distinct(metadata, "metadata key", pairs[0], CONVENTION_KEY, value) : fail_records();
        json_decref(value);
        TRY(status);
    }
    return XM_OK;
}

/* A name for something that the caller has not named. It lasts as long as the save. */
static const char *derive_name(Save *save, const char *stem, const char *ending) {
    json_t *name = json_sprintf("%s.%s", stem, ending);
    for (size_t again = 2; name && json_object_get(save->names, json_string_value(name)); again++) {
        json_decref(name);
        name = json_sprintf("%s.%s%zu", stem, ending, again);
    }
    put(save, save->names, json_string_value(name), name);
    return save->out_of_memory ? "" : json_string_value(name);
}

/* ---- from tensors to parts ---- */

/* A tensor that is just its leader under another name is read from that, so it needs no snapshot of its own.
 */
static size_t source_of(const Save *save, size_t place) {
    const Tie *tie = &save->ties[place];
    const Layout *own = &tie->view;
    const Layout *leaders = &save->ties[tie->leader].view;
    size_t bytes = (size_t)own->rank * sizeof(int64_t);
    bool is_same = own->rank == leaders->rank && own->offset == leaders->offset &&
                   memcmp(own->dim, leaders->dim, bytes) == 0 &&
                   memcmp(own->stride, leaders->stride, bytes) == 0;
    return is_same ? tie->leader : place;
}

static const char *add_part(Save *save, const char *name, size_t place, Content content) {
    save->parts[save->part_count] =
        (Part){name, save->tensors[place], source_of(save, place), content, save->part_count};
    save->part_count++;
    return name;
}

static void put_layout(Save *save, json_t *description, const Layout *layout) {
    put(save, description, "shape", numbers(save, layout->rank, layout->dim));
    put(save, description, "strides", numbers(save, layout->rank, layout->stride));
}

static void add_sparse(Save *save, const char *name, size_t place) {
    const char *keys = add_part(save, derive_name(save, name, "keys"), place, KEYS);
    const char *values = add_part(save, derive_name(save, name, "values"), place, VALUES);
    json_t *sparse = json_pack("{ss ss}", "keys", keys, "values", values);
    put_layout(save, sparse, &save->ties[place].view);
    put(save, section(save, "sparse", json_object), name, sparse);
}

static void list_parts(Save *save, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (tensor_is_sparse(save->tensors[i]))
            add_sparse(save, names[i], i);
        else
            add_part(save, names[i], i, ELEMENTS);
    }
}

static void add_tie(Save *save, const char *name, const Tie *tie) {
    json_t *place = json_pack("{sI}", "offset", (json_int_t)tie->view.offset);
    put_layout(save, place, &tie->view);
    put(save, save->groups[tie->leader], name, place);
}

/* Each group begins with its leader. */
static void list_ties(Save *save, const char *const *names, size_t count) {
    for (size_t i = 0; i < count && !save->out_of_memory; i++) {
        if (!save->ties[i].shares || save->ties[i].leader != i)
            continue;
        save->groups[i] = json_object();
        add_tie(save, names[i], &save->ties[i]);
        save->out_of_memory |= json_array_append_new(section(save, "ties", json_array), save->groups[i]) != 0;
    }
    for (size_t i = 0; i < count && !save->out_of_memory; i++)
        if (save->ties[i].leader != i)
            add_tie(save, names[i], &save->ties[i]);
}

/* ---- from parts to a header ---- */

static XDType part_dtype(const Part *part) {
    return part->content == KEYS ? XM_I64 : part->tensor->dtype;
}

static XDType stored_dtype(const Part *part) {
    XDType scalar = dtype_scalar(part_dtype(part));
    return scalar == XM_C128 ? XM_F64 : scalar;
}

static size_t part_length(const Part *part) {
    return (size_t)(part->content == ELEMENTS ? tensor_count(part->tensor) : part->tensor->storage->entries);
}

/* The format allows no padding, so the widest types go first, and readers that map the file find all aligned.
 */
static int compare_parts(const void *left, const void *right) {
    const Part *a = left;
    const Part *b = right;
    int widths = compare_sizes(xm_dtype_size(stored_dtype(b)), xm_dtype_size(stored_dtype(a)));
    return widths != 0 ? widths : compare_sizes(a->arrival, b->arrival);
}

/* Lanes, and the halves of a c128, become further axes. The format counts single values of F4. */
static XStatus stored_shape(const Part *part, int *rank, int64_t *dims) {
    const XTensor *tensor = part->tensor;
    XDType dtype = part_dtype(part);
    *rank = part->content == ELEMENTS ? tensor->rank : 1;
    memcpy(dims, part->content == ELEMENTS ? tensor_dims(tensor) : &tensor->storage->entries,
           (size_t)*rank * sizeof *dims);
    if (dtype_components(dtype) > 1)
        dims[(*rank)++] = (int64_t)dtype_components(dtype);
    if (dtype_scalar(dtype) == XM_C128)
        dims[(*rank)++] = 2;
    if (dtype_scalar(dtype) == XM_F4_E2M1X2 &&
        (*rank == 0 || !checked_multiply(dims[*rank - 1], 2, &dims[*rank - 1])))
        return fail(XM_ERR_SHAPE, "%s has no last axis that can hold the values of its pairs",
                    tensor_text(tensor).text);
    return XM_OK;
}

static void describe_element(Save *save, const Part *part) {
    XDType dtype = part_dtype(part);
    if (dtype == stored_dtype(part) && dtype != XM_F4_E2M1)
        return;
    json_t *element = json_object();
    if (dtype_components(dtype) > 1)
        put(save, element, "lanes", json_integer((json_int_t)dtype_components(dtype)));
    if (dtype_scalar(dtype) == XM_C128)
        put(save, element, "complex", json_true());
    if (dtype_scalar(dtype) == XM_F4_E2M1)
        put(save, element, "unpaired", json_true());
    put(save, section(save, "elements", json_object), part->name, element);
}

/* `offsets` are those of the part before it, and become its own. */
static XStatus describe_part(Save *save, const Part *part, int64_t *offsets) {
    int rank = 0;
    int64_t dims[MOST_STORED_RANK];
    TRY(stored_shape(part, &rank, dims));
    size_t bytes = 0;
    if (!packed_size(part_dtype(part), part_length(part) * xm_dtype_size(part_dtype(part)), &bytes))
        return fail(XM_ERR_SHAPE,
                    "the values of %s do not fill a whole number of bytes, as the format demands",
                    tensor_text(part->tensor).text);
    offsets[0] = offsets[1];
    if (__builtin_add_overflow(offsets[0], bytes, &offsets[1]))
        return fail(XM_ERR_SHAPE, "the size of the tensors together overflows 64 bits");
    describe_element(save, part);
    put(save, save->header, part->name,
        json_pack("{ss so so}", "dtype", safetensors_type(stored_dtype(part)), "shape",
                  numbers(save, rank, dims), "data_offsets", numbers(save, 2, offsets)));
    size_t start = part->content == VALUES ? sparse_values_offset(part->tensor->storage->entries) : 0;
    return draft_add(save->draft, part->tensor,
                     (Section){part->source, part_dtype(part), start, part_length(part)});
}

static XStatus describe_parts(Save *save) {
    qsort(save->parts, save->part_count, sizeof *save->parts, compare_parts);
    int64_t offsets[2] = {0};
    for (const Part *part = save->parts; part < save->parts + save->part_count; part++)
        TRY(in_tensor(part->name, describe_part(save, part, offsets)));
    save->draft->bytes = (size_t)offsets[1];
    return XM_OK;
}

/* A file that needs none of the convention does not mention it. Hugging Face's loaders take a file without
 * metadata, but refuse one whose metadata names no format. */
static XStatus make_text(Save *save, json_t *metadata) {
    if (json_object_size(save->convention) > 1) {
        char *convention = compact_text(save->convention);
        put(save, metadata, CONVENTION_KEY, json_string(convention));
        free(convention);
    }
    if (json_object_size(metadata) == 0)
        json_object_del(save->header, METADATA_KEY);
    else if (!json_object_get(metadata, "format"))
        put(save, metadata, "format", json_string("pt"));
    save->text = compact_text(save->header);
    if (!save->text || save->out_of_memory)
        return fail_records();
    if (strlen(save->text) > MOST_JSON_BYTES)
        return fail(XM_ERR_FILE, "the header would have %zu bytes, and the limit is %zu", strlen(save->text),
                    MOST_JSON_BYTES);
    return XM_OK;
}

/* The text follows its length, and is padded with spaces. */
static XStatus make_header(Draft *draft, const char *text) {
    size_t bytes = strlen(text);
    uint64_t length = round_up(bytes, sizeof length);
    draft->header_bytes = sizeof length + length;
    draft->bytes += draft->header_bytes;
    if (!(draft->header = malloc(draft->header_bytes)))
        return fail_records();
    memcpy(draft->header, &length, sizeof length);
    memset(mempcpy(draft->header + sizeof length, text, bytes), ' ', length - bytes);
    return XM_OK;
}

/* ---- all of it ---- */

static XStatus prepare(Save *save, const char *const *names, size_t count, const char *const *pairs) {
    if (!save->names || !save->convention || !save->header || !save->ties || !save->groups || !save->parts)
        return fail_records();
    if (!names && count > 0)
        return fail(XM_ERR_ARGUMENT, "the list of %zu names is NULL", count);
    for (size_t i = 0; i < count; i++)
        TRY(put_distinct(save->names, "name", names[i], METADATA_KEY, json_true()));
    json_t *metadata = json_object_get(save->header, METADATA_KEY);
    TRY(put_metadata(metadata, pairs));
    TRY(ties_find(save->tensors, count, save->ties));
    list_parts(save, names, count);
    list_ties(save, names, count);
    TRY(draft_reserve(save->draft, count, save->part_count));
    TRY(describe_parts(save));
    TRY(make_text(save, metadata));
    return make_header(save->draft, save->text);
}

XStatus draft_safetensors(Draft *draft, const char *const *names, XTensor *const *tensors, size_t count,
                          const char *const *metadata) {
    Save save = {draft,
                 tensors,
                 .names = json_object(),
                 .convention = json_pack("{si}", "version", CONVENTION_VERSION),
                 .header = json_pack("{s{}}", METADATA_KEY),
                 .ties = calloc(count + 1, sizeof(Tie)),
                 .groups = calloc(count + 1, sizeof(json_t *)),
                 .parts = calloc(count + 1, 2 * sizeof(Part))};
    XStatus status = prepare(&save, names, count, metadata);
    json_decref(save.names);
    json_decref(save.convention);
    json_decref(save.header);
    free(save.ties);
    free(save.groups);
    free(save.parts);
    free(save.text);
    return status;
}
