/* Loading files of tensors. An open one is a capsule. */
#include "dlpack.h"
#include "io/dlpack_layout.h"
#include "progress.h"
#include "stream.h"

static const char FILE_CAPSULE[] = "xmem.file";

static int as_file(PyObject *capsule, void *file) {
    *(XFile **)file = PyCapsule_GetPointer(capsule, FILE_CAPSULE);
    return *(XFile **)file != NULL;
}

const char **texts_of(PyObject *tuple) {
    const char **texts = PyMem_Calloc((size_t)PyTuple_GET_SIZE(tuple) + 1, sizeof(char *));
    if (!texts)
        return (const char **)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
        if (!PyArg_Parse(PyTuple_GET_ITEM(tuple, i), "s", &texts[i])) {
            PyMem_Free((void *)texts);
            return NULL;
        }
    }
    return texts;
}

void release_all(XTensor **tensors, size_t count) {
    for (size_t i = 0; tensors && i < count; i++)
        xm_release(tensors[i]);
    PyMem_Free((void *)tensors);
}

/* ---- looking inside ---- */

static void close_file(PyObject *capsule) {
    xm_file_close(PyCapsule_GetPointer(capsule, FILE_CAPSULE));
}

static PyObject *open_file(PyObject *Py_UNUSED(module), PyObject *bytes) {
    const char *path = NULL;
    if (!PyArg_Parse(bytes, "y", &path))
        return NULL;
    XFile *file = NULL;
    WITHOUT_GIL(file = xm_file_open(path));
    PyObject *capsule = file ? PyCapsule_New(file, FILE_CAPSULE, close_file) : raise_last_error();
    if (!capsule)
        xm_file_close(file);
    return capsule;
}

static PyObject *describe_entry(const XFile *file, size_t index) {
    XFileEntry entry;
    if (xm_file_entry(file, index, &entry) != XM_OK)
        return raise_last_error();
    DLDataType type = entry.dtype ? dlpack_type(entry.dtype) : (DLDataType){0};
    return Py_BuildValue("s(iii)NnOz", entry.name, type.code, type.bits, type.lanes,
                         tuple_of(entry.shape.dim, entry.shape.rank), (Py_ssize_t)entry.bytes,
                         entry.sparse ? Py_True : Py_False, entry.tied_to);
}

static PyObject *file_entries(PyObject *Py_UNUSED(module), PyObject *capsule) {
    XFile *file = NULL;
    PyObject *entries = as_file(capsule, (void *)&file) ? PyList_New(0) : NULL;
    for (size_t i = 0; entries && i < xm_file_count(file); i++)
        append(&entries, describe_entry(file, i));
    return entries;
}

static PyObject *file_metadata(PyObject *Py_UNUSED(module), PyObject *capsule) {
    XFile *file = NULL;
    PyObject *pairs = as_file(capsule, (void *)&file) ? PyList_New(0) : NULL;
    for (const char *const *text = pairs ? xm_file_metadata(file) : NULL; pairs && *text; text += 2)
        append(&pairs, Py_BuildValue("ss", text[0], text[1]));
    return pairs;
}

/* ---- loading ---- */

/* Copies a sparse tensor's keys and values into two dense vectors. */
static XStatus split_row_major(XTensor *sparse, XTensor *parts[2]) {
    XEntries entries;
    XStatus status = xm_lock_sparse(sparse, XM_READ, &entries);
    if (status != XM_OK)
        return status;
    XShape shape = XM_SHAPE((int64_t)entries.count);
    parts[0] = xm_wrap(xm_dev_id(sparse), XM_I64, shape, NULL, (void *)entries.keys, NULL, NULL);
    parts[1] = xm_wrap(xm_dev_id(sparse), xm_dtype(sparse), shape, NULL, entries.values, NULL, NULL);
    status = xm_flush(parts, 2, xm_pool_of(sparse));
    (void)xm_unlock(sparse);
    return status;
}

/* A C program may have saved a permuted view. */
static XStatus split(XTensor *sparse, XTensor *parts[2]) {
    XTensor *sorted = xm_contiguous(sparse);
    XStatus status = split_row_major(sorted, parts);
    xm_release(sorted);
    return status;
}

/* An array, or for a sparse tensor its shape, keys and values. It takes the tensor over. */
static PyObject *object_of(XTensor *tensor, SharedPool *pool) {
    if (!xm_is_sparse(tensor))
        return (PyObject *)array_of(tensor, pool);
    XShape shape = xm_shape(tensor);
    XTensor *parts[2] = {NULL};
    XStatus status = XM_OK;
    WITHOUT_GIL(status = split(tensor, parts));
    Array *keys = status == XM_OK ? array_of(parts[0], pool) : (Array *)raise_last_error();
    Array *values = keys ? array_of(parts[1], pool) : NULL;
    xm_release(status == XM_OK ? NULL : parts[0]);
    xm_release(keys ? NULL : parts[1]);
    xm_release(tensor);
    PyObject *sparse = values ? Py_BuildValue("NOO", tuple_of(shape.dim, shape.rank), keys, values) : NULL;
    Py_XDECREF(keys);
    Py_XDECREF(values);
    return sparse;
}

/* On the current stream. */
static PyObject *load_named(const XFile *file, const char **names, size_t count, SharedPool *pool,
                            Stream stream, XLoad options) {
    XTensor **tensors = PyMem_Calloc(count, sizeof(XTensor *));
    if (!tensors)
        return PyErr_NoMemory();
    XStatus status = XM_OK;
    WITHOUT_GIL(status = xm_file_load_with(file, names, count, shared_pool_memory(pool), tensors, options);
                status = status == XM_OK ? stream_finish(stream) : status);
    PyObject *objects = status == XM_OK ? PyList_New(0) : progress_raise(options.payload);
    for (size_t i = 0; objects && i < count; i++) {
        append(&objects, object_of(tensors[i], pool));
        tensors[i] = NULL;
    }
    release_all(tensors, count);
    return objects;
}

static PyObject *load(PyObject *Py_UNUSED(module), PyObject *arguments) {
    XFile *file = NULL;
    PyObject *name_tuple = NULL;
    SharedPool *pool = NULL;
    Stream stream;
    int rereads = false;
    Progress progress = {0};
    if (!PyArg_ParseTuple(arguments, "O&O!O&O&|pO&", as_file, &file, &PyTuple_Type, &name_tuple, as_pool,
                          &pool, as_stream, &stream, &rereads, as_progress, &progress))
        return NULL;
    const char **names = texts_of(name_tuple);
    if (!names)
        return NULL;
    PyObject *objects = stream_enter(stream) == XM_OK
                            ? load_named(file, names, (size_t)PyTuple_GET_SIZE(name_tuple), pool, stream,
                                         (XLoad){rereads, progress_report, &progress})
                            : raise_last_error();
    stream_leave(stream);
    PyMem_Free((void *)names);
    return objects;
}

bool add_files(PyObject *module) {
    static PyMethodDef functions[] = {
        {"open_file", open_file, METH_O},
        {"file_entries", file_entries, METH_O},
        {"file_metadata", file_metadata, METH_O},
        {"load", load, METH_VARARGS},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
