/* Tensors as text. */
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "device/deferred_error.h"
#include "tensor/access.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

enum {
    EDGE = 3,              /* items at each end of a run that is cut */
    WHOLE_COMPONENTS = 16, /* an element with more components is cut */
    WHOLE_ENTRIES = 40,    /* a sparse tensor with more entries is cut */
    WHOLE_ELEMENTS = 1000,
    MOST_ELEMENTS = 1500
};

/* Of `length` items, the first `head` and the last `tail` are shown. */
typedef struct {
    int64_t length, head, tail;
} Cut;

static Cut cut_if(bool wanted, int64_t length) {
    return wanted && length > EDGE + EDGE ? (Cut){length, EDGE, EDGE} : (Cut){length, length, 0};
}

static int64_t cut_shown(Cut cut) {
    return cut.head + cut.tail;
}

/* Whether items are left out after the i-th one shown. */
static bool cut_gap_follows(Cut cut, int64_t i) {
    return i + 1 == cut.head && cut_shown(cut) < cut.length;
}

static int64_t cut_index(Cut cut, int64_t i) {
    return i < cut.head ? i : cut.length - cut_shown(cut) + i;
}

typedef struct {
    FILE *file;
    int error; /* errno from the first write that failed */
    const XTensor *tensor;
} Printer;

__attribute__((format(printf, 2, 3))) static void put(Printer *printer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    errno = 0;
    if (!printer->error && vfprintf(printer->file, format, arguments) < 0)
        printer->error = errno ? errno : EIO;
    va_end(arguments);
}

static void put_element(Printer *printer, const char *element) {
    XDType scalar = dtype_scalar(printer->tensor->dtype);
    int64_t components = (int64_t)dtype_components(printer->tensor->dtype);
    if (components == 1) {
        put(printer, "%s", scalar_text(scalar, element).text);
        return;
    }
    Cut cut = cut_if(components > WHOLE_COMPONENTS, components);
    for (int64_t i = 0; i < cut_shown(cut); i++) {
        const char *value = element + (size_t)cut_index(cut, i) * xm_dtype_size(scalar);
        put(printer, "%s%s%s", i == 0 ? "(" : ", ", scalar_text(scalar, value).text,
            cut_gap_follows(cut, i) ? ", ..." : "");
    }
    put(printer, ")");
}

/* ---- dense ---- */

/* Even the edges are too many at a high rank, so the outer axes then show their first index alone. */
static void choose_cuts(const XTensor *tensor, Cut *cuts) {
    bool large = tensor_count(tensor) > WHOLE_ELEMENTS;
    int64_t shown = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        cuts[axis] = cut_if(large, tensor_dims(tensor)[axis]);
        if (shown * cut_shown(cuts[axis]) > MOST_ELEMENTS)
            cuts[axis] = (Cut){cuts[axis].length, 1, 0};
        shown *= cut_shown(cuts[axis]);
    }
}

static void append_axis(Layout *layout, int64_t dim, int64_t stride) {
    layout->dim[layout->rank] = dim;
    layout->stride[layout->rank++] = stride;
}

/* A view of just the elements shown: an axis with a tail becomes two, the end and the index within it. Axes
 * of length 1 are left out, so MOST_ELEMENTS keeps the rank small. */
static XTensor *view_shown(const XTensor *tensor, const Cut *cuts) {
    Layout layout = {.offset = tensor->offset};
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t stride = tensor_strides(tensor)[axis];
        if (cuts[axis].tail > 0)
            append_axis(&layout, 2, (cuts[axis].length - cuts[axis].tail) * stride);
        if (cuts[axis].head > 1)
            append_axis(&layout, cuts[axis].head, stride);
    }
    return tensor_view(tensor, &layout);
}

static void put_separator(Printer *printer, int axis) {
    int inner_axes = printer->tensor->rank - 1 - axis;
    if (inner_axes == 0)
        put(printer, ", ");
    else
        put(printer, ",%s%*s", inner_axes == 1 ? "\n" : "\n\n", axis + 1, "");
}

/* Returns the element after the last one that it wrote. */
static const char *put_axes(Printer *printer, const Cut *cuts, int axis, const char *element) {
    if (axis == printer->tensor->rank) {
        put_element(printer, element);
        return element + xm_dtype_size(printer->tensor->dtype);
    }
    put(printer, "[");
    for (int64_t i = 0; i < cut_shown(cuts[axis]); i++) {
        if (i > 0)
            put_separator(printer, axis);
        element = put_axes(printer, cuts, axis + 1, element);
        if (cut_gap_follows(cuts[axis], i)) {
            put_separator(printer, axis);
            put(printer, "...");
        }
    }
    put(printer, "]");
    return element;
}

static XStatus print_dense(Printer *printer) {
    const XTensor *tensor = printer->tensor;
    if (tensor_count(tensor) == 0) {
        put(printer, "%s\n[]\n", tensor_text(tensor).text);
        return XM_OK;
    }
    Cut cuts[XM_MAX_RANK] = {{0}};
    choose_cuts(tensor, cuts);
    XTensor *shown = view_shown(tensor, cuts);
    if (!shown)
        return noted_cause()->status;
    char *elements = malloc((size_t)tensor_count(shown) * xm_dtype_size(tensor->dtype));
    XStatus status = elements ? tensor_read(shown, elements) : fail_records();
    if (status == XM_OK) {
        put(printer, "%s\n", tensor_text(tensor).text);
        put_axes(printer, cuts, 0, elements);
        put(printer, "\n");
    }
    free(elements);
    xm_release(shown);
    return status;
}

/* ---- sparse ---- */

static void put_entry(Printer *printer, int64_t key, const char *value) {
    const XTensor *tensor = printer->tensor;
    put(printer, "[");
    for (int axis = 0; axis < tensor->rank; axis++)
        put(printer, "%s%" PRId64, axis == 0 ? "" : ", ",
            key / tensor_strides(tensor)[axis] % tensor_dims(tensor)[axis]);
    put(printer, "] ");
    put_element(printer, value);
    put(printer, "\n");
}

static XStatus print_sparse(Printer *printer) {
    const XTensor *tensor = printer->tensor;
    int64_t entries = tensor->storage->entries;
    if (entries == 0) {
        put(printer, "%s, 0 entries\n", tensor_text(tensor).text);
        return XM_OK;
    }
    int64_t *keys = sparse_fetch_entries(tensor);
    if (!keys)
        return noted_cause()->status;
    put(printer, "%s, %" PRId64 " %s\n", tensor_text(tensor).text, entries,
        entries == 1 ? "entry" : "entries");
    const char *values = (const char *)keys + sparse_values_offset(entries);
    Cut cut = cut_if(entries > WHOLE_ENTRIES, entries);
    for (int64_t i = 0; i < cut_shown(cut); i++) {
        int64_t entry = cut_index(cut, i);
        put_entry(printer, keys[entry], values + (size_t)entry * tensor->element_bytes);
        if (cut_gap_follows(cut, i))
            put(printer, "...\n");
    }
    free(keys);
    return XM_OK;
}

static XStatus print(const XTensor *tensor, FILE *file) {
    if (!file)
        return fail(XM_ERR_ARGUMENT, "the file is NULL");
    Printer printer = {.file = file, .tensor = tensor};
    TRY(tensor_is_sparse(tensor) ? print_sparse(&printer) : print_dense(&printer));
    errno = 0;
    if (!printer.error && fflush(file) != 0)
        printer.error = errno ? errno : EIO;
    if (printer.error)
        return fail(XM_ERR_FILE, "cannot write to the file: %s", strerror(printer.error));
    return deferred_error_collect(tensor_device(tensor));
}

XStatus xm_print(const XTensor *tensor, FILE *file) {
    return LIVE(tensor) ? REPORT(print(tensor, file)) : MISSING();
}
