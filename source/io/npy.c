/* Reading an npy header: a magic string, a version, a length, and a Python dict such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }. */
#include <stdlib.h>

#include "base/printable.h"
#include "io/formats.h"
#include "io/message.h"

static const size_t MOST_HEADER_BYTES = 1 * MIB;

typedef struct {
    char *start, *next; /* strings are ended in place */
    const char *type;
    bool column_major;
    XShape shape;
} Header;

static XStatus fail_syntax(const Header *header, const char *expected) {
    return fail(XM_ERR_FILE, "its header lacks %s at byte %td", expected, header->next - header->start);
}

static void skip_blanks(Header *header) {
    header->next += strspn(header->next, " \t\r\n");
}

static bool take(Header *header, const char *token) {
    skip_blanks(header);
    bool found = strncmp(header->next, token, strlen(token)) == 0;
    header->next += found ? strlen(token) : 0;
    return found;
}

static XStatus expect(Header *header, const char *token) {
    return take(header, token) ? XM_OK : fail_syntax(header, token);
}

static XStatus read_string(Header *header, const char **string) {
    if (!take(header, "'") && !take(header, "\""))
        return fail_syntax(header, "a string");
    char quote = header->next[-1];
    *string = header->next;
    for (; *header->next != quote; header->next += *header->next == '\\' && header->next[1] ? 2 : 1)
        if (!*header->next)
            return fail_syntax(header, "the end of a string");
    *header->next++ = '\0';
    return XM_OK;
}

/* The fields of a structured type are passed over, since no tensor can have it. */
static XStatus read_type(Header *header) {
    if (!take(header, "[") && !take(header, "("))
        return read_string(header, &header->type);
    header->type = "structured";
    for (size_t depth = 1; depth > 0;) {
        header->next += strcspn(header->next, "[]()'\"");
        if (take(header, "[") || take(header, "("))
            depth++;
        else if (take(header, "]") || take(header, ")"))
            depth--;
        else
            TRY(read_string(header, &(const char *){NULL}));
    }
    return XM_OK;
}

static XStatus read_order(Header *header) {
    header->column_major = take(header, "True");
    return header->column_major || take(header, "False") ? XM_OK : fail_syntax(header, "True or False");
}

static XStatus read_dim(Header *header, int64_t *dim) {
    skip_blanks(header);
    if (strspn(header->next, "0123456789") == 0)
        return fail_syntax(header, "a dimension");
    errno = 0;
    *dim = strtoll(header->next, &header->next, 10);
    if (errno == ERANGE)
        return fail(XM_ERR_FILE, "a dimension of its shape overflows 64 bits");
    (void)take(header, "L"); /* as Python 2 wrote it */
    return XM_OK;
}

static XStatus read_shape(Header *header) {
    TRY(expect(header, "("));
    while (!take(header, ")")) {
        if (header->shape.rank == XM_MAX_RANK)
            return fail(XM_ERR_FILE, "its rank is past the limit of %d", XM_MAX_RANK);
        TRY(read_dim(header, &header->shape.dim[header->shape.rank++]));
        if (!take(header, ","))
            return expect(header, ")");
    }
    return XM_OK;
}

static const struct {
    const char *key;
    XStatus (*read)(Header *header);
} members[] = {{"descr", read_type}, {"fortran_order", read_order}, {"shape", read_shape}};

static XStatus read_member(Header *header, bool *seen) {
    const char *key = NULL;
    TRY(read_string(header, &key));
    TRY(expect(header, ":"));
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        if (!seen[i] && strcmp(key, members[i].key) == 0) {
            seen[i] = true;
            return members[i].read(header);
        }
    }
    return fail(XM_ERR_FILE, "its header has the unknown or repeated key '%s'", shown(key).text);
}

static XStatus read_dict(Header *header, size_t bytes) {
    bool seen[COUNT_OF(members)] = {false};
    TRY(expect(header, "{"));
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        if (take(header, "}"))
            return fail(XM_ERR_FILE, "its header lacks one of 'descr', 'fortran_order' and 'shape'");
        TRY(read_member(header, seen));
        if (!take(header, ",") && *header->next != '}')
            return fail_syntax(header, "a comma");
    }
    TRY(expect(header, "}"));
    skip_blanks(header);
    return header->next == header->start + bytes ? XM_OK : fail_syntax(header, "its end");
}

static void lay_out(const Header *header, Layout *layout) {
    layout_row_major(layout, header->shape.rank, header->shape.dim);
    int64_t stride = 1;
    for (int axis = 0; header->column_major && axis < layout->rank; axis++) {
        layout->stride[axis] = stride;
        stride *= layout->dim[axis] > 0 ? layout->dim[axis] : 1;
    }
}

/* Bytes past the array are ignored, as NumPy ignores them. */
static XStatus add_array(XFile *file, const Header *header, size_t position, size_t room) {
    bool marked = strspn(header->type, "<>|=") > 0;
    Item item = {.dtype = npy_dtype(header->type + marked)};
    size_t element_bytes = xm_dtype_size(item.dtype);
    TRY(check_claimed_dims(header->shape.rank, header->shape.dim, max_size(element_bytes, 1)));
    lay_out(header, &item.layout);
    int64_t length = dims_count(header->shape.rank, header->shape.dim);
    size_t bytes = item.dtype ? (size_t)length * element_bytes : room;
    if (bytes > room)
        return fail(XM_ERR_FILE, "it is cut short: %s%s takes %zu bytes, and %zu follow the header",
                    xm_dtype_name(item.dtype), dims_text(item.layout.rank, item.layout.dim).text, bytes,
                    room);
    item.body = (Body){.position = position, .bytes = bytes, .length = length, .entries = STORAGE_DENSE};
    if (header->type[0] == '>' && element_bytes > 1)
        file->swapped_bytes =
            item.dtype == XM_C64 || item.dtype == XM_C128 ? element_bytes / 2 : element_bytes;
    char *type = printable_copy(header->type); /* before version 3 it need not be UTF-8 */
    XStatus status = type ? catalog_add(file, item, "", type) : fail_records();
    free(type);
    return status;
}

static XStatus find_header(const Input *input, size_t *position, size_t *bytes) {
    uint8_t version[2];
    *position = strlen(NPY_MAGIC);
    TRY(input_read(input, *position, version, sizeof version));
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        return fail(XM_ERR_FILE, "its npy version is %d.%d, and not 1.0, 2.0 or 3.0", version[0], version[1]);
    size_t length_bytes = version[0] == 1 ? 2 : 4;
    TRY(input_read(input, *position + sizeof version, bytes, length_bytes));
    *position += sizeof version + length_bytes;
    if (*position + *bytes > input_bytes(input))
        return fail(XM_ERR_FILE, "it is cut short: it has %zu bytes, and claims a header of %zu",
                    input_bytes(input), *bytes);
    if (*bytes > MOST_HEADER_BYTES)
        return fail(XM_ERR_FILE, "its header has %zu bytes, and the limit is %zu", *bytes, MOST_HEADER_BYTES);
    return XM_OK;
}

XStatus npy_read(XFile *file, const Input *input) {
    size_t position = 0;
    size_t bytes = 0;
    TRY(find_header(input, &position, &bytes));
    char *text = NULL;
    XStatus status = input_read_text(input, position, bytes, &text);
    Header header = {text, text, ""};
    if (status == XM_OK)
        status = read_dict(&header, bytes);
    if (status == XM_OK)
        status = add_array(file, &header, position + bytes, input_bytes(input) - position - bytes);
    free(text);
    return status;
}
