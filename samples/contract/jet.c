#include "jet.h"

#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../transformer/complain.h"

enum { TAGS, LABELS, SHAPE, DATA, TENSOR_PARTS };

typedef struct {
    Jet *jet;
    const char *path;
    size_t axis_count;
} Reader;

static bool has_memory(const void *memory) {
    return memory || complain("there is no memory left for the network");
}

static bool is_whole(const json_t *number, double least, double most) {
    double value = json_number_value(number);
    return json_is_number(number) && value >= least && value <= most && value == floor(value);
}

int32_t jet_find_label(const Jet *jet, const char *name) {
    const json_t *number = json_object_get(jet->numbers, name);
    return number ? (int32_t)json_integer_value(number) : -1;
}

static bool read_axis(Reader *reader, size_t tensor, const json_t *name, int64_t length) {
    Jet *jet = reader->jet;
    int32_t number = jet_find_label(jet, json_string_value(name));
    if (number < 0) {
        number = (int32_t)jet->label_count++;
        jet->labels[number] =
            (JetLabel){json_dumps(name, JSON_ENCODE_ANY | JSON_ENSURE_ASCII), length, 0, tensor};
        if (json_object_set_new(jet->numbers, json_string_value(name), json_integer(number)) != 0 ||
            !jet->labels[number].name)
            return has_memory(NULL);
    }
    JetLabel *label = &jet->labels[number];
    label->uses++;
    jet->axes[reader->axis_count++] = number;
    return label->length == length ||
           complain("%s: label %s has the length %" PRId64 " in tensor %zu, but %" PRId64 " in tensor %zu",
                    reader->path, label->name, label->length, label->first_tensor, length, tensor);
}

static bool read_axes(Reader *reader, size_t index, const json_t *labels, const json_t *shape) {
    size_t rank = json_array_size(labels);
    if (json_array_size(shape) != rank)
        return complain("%s: tensor %zu has %zu labels, but its shape has %zu lengths", reader->path, index,
                        rank, json_array_size(shape));
    if (rank > XM_MAX_RANK)
        return complain("%s: tensor %zu has %zu axes, of at most %d", reader->path, index, rank, XM_MAX_RANK);
    XShape *dims = &reader->jet->tensors[index].shape;
    for (size_t axis = 0; axis < rank; axis++) {
        if (!json_is_string(json_array_get(labels, axis)))
            return complain("%s: in tensor %zu, label %zu is not a string", reader->path, index, axis);
        if (!is_whole(json_array_get(shape, axis), 1, 0x1p53))
            return complain("%s: in the shape of tensor %zu, length %zu is not a positive whole number",
                            reader->path, index, axis);
        dims->dim[dims->rank++] = (int64_t)json_number_value(json_array_get(shape, axis));
        if (!read_axis(reader, index, json_array_get(labels, axis), dims->dim[axis]))
            return false;
    }
    return true;
}

static bool read_values(const Reader *reader, size_t index, const json_t *data) {
    JetTensor *tensor = &reader->jet->tensors[index];
    double wanted = 1;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        wanted *= (double)tensor->shape.dim[axis];
    tensor->count = json_array_size(data);
    if ((double)tensor->count != wanted)
        return complain("%s: tensor %zu has %zu elements, but its shape asks for %.15g", reader->path, index,
                        tensor->count, wanted);
    if (!has_memory(tensor->values = calloc(tensor->count, 2 * sizeof(double))))
        return false;
    for (size_t i = 0; i < tensor->count; i++)
        if (json_unpack(json_array_get(data, i), "[FF!]", &tensor->values[2 * i],
                        &tensor->values[2 * i + 1]) != 0)
            return complain("%s: in tensor %zu, element %zu is not a pair of numbers, [real, imaginary]",
                            reader->path, index, i);
    return true;
}

static bool read_tensor(Reader *reader, size_t index, const json_t *tensor) {
    bool is_lists = json_array_size(tensor) == TENSOR_PARTS;
    for (size_t part = TAGS; is_lists && part < TENSOR_PARTS; part++)
        is_lists = json_is_array(json_array_get(tensor, part));
    if (!is_lists)
        return complain("%s: tensor %zu is not four lists, [tags, labels, shape, data]", reader->path, index);
    return read_axes(reader, index, json_array_get(tensor, LABELS), json_array_get(tensor, SHAPE)) &&
           read_values(reader, index, json_array_get(tensor, DATA));
}

static bool read_tensors(Reader *reader, const json_t *tensors) {
    Jet *jet = reader->jet;
    size_t count = json_array_size(tensors);
    if (count == 0)
        return complain("%s: it must be an object whose \"tensors\" are a list of one or more", reader->path);
    size_t axes = 1;
    for (size_t i = 0; i < count; i++)
        axes += json_array_size(json_array_get(json_array_get(tensors, i), LABELS));
    bool is_good = has_memory(jet->tensors = calloc(count, sizeof *jet->tensors)) &&
                   has_memory(jet->labels = calloc(axes, sizeof *jet->labels)) &&
                   has_memory(jet->axes = calloc(axes, sizeof *jet->axes)) &&
                   has_memory(jet->numbers = json_object());
    for (size_t i = 0; is_good && i < count; i++, jet->tensor_count++)
        is_good = read_tensor(reader, i, json_array_get(tensors, i));
    return is_good;
}

/* The library checks that the steps make a path. */
static bool read_path(const Reader *reader, const json_t *path) {
    Jet *jet = reader->jet;
    if (path && !json_is_null(path) && !json_is_array(path))
        return complain("%s: its \"path\" is not a list", reader->path);
    jet->step_count = json_array_size(path);
    if (!has_memory(jet->steps = calloc(jet->step_count + 1, sizeof *jet->steps)))
        return false;
    for (size_t i = 0; i < jet->step_count; i++) {
        const json_t *pair = json_array_get(path, i);
        const json_t *left = json_array_get(pair, 0);
        const json_t *right = json_array_get(pair, 1);
        if (json_array_size(pair) != 2 || !is_whole(left, 0, INT32_MAX) || !is_whole(right, 0, INT32_MAX))
            return complain("%s: step %zu of the path is not a pair of tensors' numbers", reader->path, i);
        jet->steps[i] = (XEinsumStep){(int32_t)json_number_value(left), (int32_t)json_number_value(right)};
    }
    return true;
}

/* JSON has no byte order mark, but editors write one. */
static void skip_mark(FILE *file) {
    for (const char *mark = "\xef\xbb\xbf"; *mark; mark++) {
        int byte = getc(file);
        if (byte != (unsigned char)*mark) {
            ungetc(byte, file);
            return;
        }
    }
}

static json_t *load(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        complain("%s: %s", path, strerror(errno));
        return NULL;
    }
    skip_mark(file);
    json_error_t error;
    json_t *root = json_loadf(file, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &error);
    if (!root && ferror(file))
        complain("%s: %s", path, strerror(errno));
    else if (!root)
        complain("%s: line %d, column %d: it is not JSON in UTF-8: %s", path, error.line, error.column,
                 error.text);
    fclose(file);
    return root;
}

bool jet_read(Jet *jet, const char *path) {
    *jet = (Jet){0};
    Reader reader = {jet, path};
    json_t *root = load(path);
    bool is_good = root && read_tensors(&reader, json_object_get(root, "tensors")) &&
                   read_path(&reader, json_object_get(root, "path"));
    json_decref(root);
    malloc_trim(0); /* the parsed text is many times the size of the values */
    return is_good;
}

void jet_free(Jet *jet) {
    for (size_t i = 0; i < jet->tensor_count; i++)
        free(jet->tensors[i].values);
    for (size_t i = 0; i < jet->label_count; i++)
        free(jet->labels[i].name);
    free(jet->tensors);
    free(jet->labels);
    free(jet->axes);
    free(jet->steps);
    json_decref(jet->numbers);
}
