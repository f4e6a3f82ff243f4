#include "list.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"
#include "tsv.h"

enum { NAME, DTYPE, SHAPE, BYTES, FIELD_COUNT };

static const char *const dtype_names[] = {
    [XM_BOOL] = "bool",
    [XM_I8] = "int8",
    [XM_U8] = "uint8",
    [XM_I16] = "int16",
    [XM_U16] = "uint16",
    [XM_I32] = "int32",
    [XM_U32] = "uint32",
    [XM_I64] = "int64",
    [XM_U64] = "uint64",
    [XM_F8_E4M3] = "float8_e4m3fn",
    [XM_F8_E5M2] = "float8_e5m2",
    [XM_F16] = "float16",
    [XM_BF16] = "bfloat16",
    [XM_F32] = "float32",
    [XM_F64] = "float64",
    [XM_C64] = "complex64",
    [XM_C128] = "complex128",
};

size_t round_to_step(size_t bytes) {
    return (bytes + LIST_STEP - 1) / LIST_STEP * LIST_STEP;
}

static XDType parse_dtype(const Tsv *tsv, const char *field) {
    for (XDType dtype = XM_BOOL; dtype < sizeof dtype_names / sizeof *dtype_names; dtype++)
        if (strcmp(field, dtype_names[dtype]) == 0)
            return dtype;
    tsv_refuse(tsv, field, "is not a dtype");
}

/* Takes a positive number off the front of *text; 0 if there is none, or it does not fit. */
static int64_t take_number(const char **text) {
    if (!isdigit((unsigned char)**text))
        return 0;
    char *end = NULL;
    errno = 0;
    int64_t number = strtoll(*text, &end, 10);
    *text = end;
    return errno ? 0 : number;
}

static XShape parse_shape(const Tsv *tsv, const char *field) {
    XShape shape = XM_SCALAR;
    if (strcmp(field, "scalar") == 0)
        return shape;
    for (const char *rest = field; shape.rank < XM_MAX_RANK; rest++) {
        int64_t dim = take_number(&rest);
        if (dim == 0 || (*rest != 'x' && *rest != '\0'))
            break;
        shape.dim[shape.rank++] = dim;
        if (*rest == '\0')
            return shape;
    }
    tsv_refuse(tsv, field, "is not a shape of positive dimensions, such as 64x3");
}

static Entry parse_entry(const Tsv *tsv, char *const *fields) {
    Entry entry = {.dtype = parse_dtype(tsv, fields[DTYPE]), .shape = parse_shape(tsv, fields[SHAPE])};
    int64_t bytes = (int64_t)xm_dtype_size(entry.dtype);
    for (int axis = 0; axis < entry.shape.rank; axis++)
        if (__builtin_mul_overflow(bytes, entry.shape.dim[axis], &bytes))
            tsv_refuse(tsv, fields[SHAPE], "is too large a shape");
    const char *rest = fields[BYTES];
    if (take_number(&rest) != bytes || *rest != '\0')
        tsv_refuse(tsv, fields[BYTES], "is not the size in bytes of that dtype and shape");
    entry.bytes = (size_t)bytes;
    return entry;
}

static void name_after_file(List *list, const char *path) {
    const char *file = basename(path);
    const char *extension = strrchr(file, '.');
    size_t length = extension ? (size_t)(extension - file) : strlen(file);
    snprintf(list->name, sizeof list->name, "%.*s", (int)length, file);
}

/* The list has room for it. */
static void append(List *list, Entry entry) {
    entry.offset = round_to_step(list->span);
    list->entries[list->count++] = entry;
    list->bytes += entry.bytes;
    list->span = entry.offset + entry.bytes;
}

static List read_list(const char *path) {
    List list = {0};
    name_after_file(&list, path);

    Tsv tsv = tsv_open(path);
    size_t capacity = 0;
    for (char *fields[FIELD_COUNT]; tsv_next(&tsv, fields, FIELD_COUNT);) {
        if (list.count == capacity) {
            capacity = 2 * capacity + 64;
            list.entries = reallocarray(list.entries, capacity, sizeof(Entry));
            if (!list.entries)
                fail("%s: no memory for %zu tensors", path, capacity);
        }
        append(&list, parse_entry(&tsv, fields));
        if (list.span > INT64_MAX)
            tsv_refuse(&tsv, fields[BYTES], "takes the list past 2^63 bytes");
    }
    tsv_close(&tsv);
    if (list.count == 0)
        fail("%s: lists no tensors", path);
    return list;
}

List *lists_read(char *const *paths, size_t count) {
    if (count == 0)
        fail("name at least one list, such as bench/lists/resnet50.tsv");
    List *lists = new_array(count, sizeof *lists);
    for (size_t i = 0; i < count; i++)
        lists[i] = read_list(paths[i]);
    return lists;
}

void lists_free(List *lists, size_t count) {
    for (size_t i = 0; i < count; i++)
        free(lists[i].entries);
    free(lists);
}

List list_repeated(const List *list, size_t times) {
    List repeated = {.entries = new_array(list->count, times * sizeof(Entry))};
    memcpy(repeated.name, list->name, sizeof list->name);
    for (size_t i = 0; i < times * list->count; i++)
        append(&repeated, list->entries[i % list->count]);
    return repeated;
}

List list_as_one_block(const List *list, Entry *entry) {
    *entry = (Entry){.dtype = XM_U8, .shape = XM_SHAPE((int64_t)list->bytes), .bytes = list->bytes};
    List block = *list;
    block.entries = entry;
    block.count = 1;
    block.span = list->bytes;
    return block;
}

bool list_is_model(const List *list) {
    return list->bytes >= 80000000;
}
