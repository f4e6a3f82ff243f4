/* Files of tensors. An open one is a capsule. */
#include "dlpack.h"
#include "stream.h"

static const char FILE_CAPSULE[] = "xmem.file";

static int as_file(PyObject *capsule, void *file) {
    *(XFile **)file = PyCapsule_GetPointer(capsule, FILE_CAPSULE);
    return *(XFile **)file != NULL;
}

/* The texts of a tuple, which keeps them alive, followed by NULL. They are for PyMem_Free. */
static const char **texts_of(PyObject *tuple) {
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

static void release_all(XTensor **tensors, size_t count) {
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

static PyObject *name_of(const XFile *file, size_t index) {
    XFileEntry entry;
    if (xm_file_entry(file, index, &entry) != XM_OK)
        return raise_last_error();
    return PyUnicode_FromString(entry.name);
}

static PyObject *file_names(PyObject *Py_UNUSED(module), PyObject *capsule) {
    XFile *file = NULL;
    PyObject *names = as_file(capsule, (void *)&file) ? PyList_New(0) : NULL;
    for (size_t i = 0; names && i < xm_file_count(file); i++)
        append(&names, name_of(file, i));
    return names;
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
                            Stream stream) {
    XTensor **tensors = PyMem_Calloc(count, sizeof(XTensor *));
    if (!tensors)
        return PyErr_NoMemory();
    XStatus status = XM_OK;
    WITHOUT_GIL(status = xm_file_load(file, names, count, shared_pool_memory(pool), tensors);
                status = status == XM_OK ? stream_finish(stream) : status);
    PyObject *objects = status == XM_OK ? PyList_New(0) : raise_last_error();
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
    if (!PyArg_ParseTuple(arguments, "O&O!O&O&", as_file, &file, &PyTuple_Type, &name_tuple, as_pool, &pool,
                          as_stream, &stream))
        return NULL;
    const char **names = texts_of(name_tuple);
    if (!names)
        return NULL;
    PyObject *objects = stream_enter(stream) == XM_OK
                            ? load_named(file, names, (size_t)PyTuple_GET_SIZE(name_tuple), pool, stream)
                            : raise_last_error();
    stream_leave(stream);
    PyMem_Free((void *)names);
    return objects;
}

/* ---- saving ---- */

static XTensor *dense_tensor_of(PyObject *source) {
    DLManagedTensorVersioned *managed = dlpack_borrow(source);
    XTensor *tensor = managed ? xm_from_dlpack(managed) : NULL;
    if (managed && !tensor) {
        (void)raise_last_error();
        dlpack_return(managed);
    }
    return tensor;
}

/* The elements in row-major order, for PyMem_Free; NULL with an exception. */
static void *read_elements(const XTensor *tensor) {
    size_t bytes = (size_t)xm_element_count(tensor) * xm_dtype_size(xm_dtype(tensor));
    void *elements = PyMem_Malloc(bytes);
    if (!elements)
        return PyErr_NoMemory();
    XStatus status = XM_OK;
    WITHOUT_GIL(status = xm_read(tensor, elements, bytes));
    if (status == XM_OK)
        return elements;
    PyMem_Free(elements);
    return raise_last_error();
}

static XTensor *join(XShape shape, const XTensor *keys, const XTensor *values) {
    int64_t count = xm_element_count(keys);
    if (xm_dtype(keys) != XM_I64 || xm_element_count(values) != count)
        return (XTensor *)PyErr_Format(PyExc_ValueError,
                                       "a sparse tensor needs one int64 key for each value");
    int64_t *key_list = read_elements(keys);
    void *value_list = key_list ? read_elements(values) : NULL;
    XTensor *sparse = NULL;
    if (value_list)
        WITHOUT_GIL(sparse = xm_sparse(xm_pool(XM_CPU), xm_dtype(values), shape, (size_t)count, key_list,
                                       value_list));
    if (value_list && !sparse)
        (void)raise_last_error();
    PyMem_Free(key_list);
    PyMem_Free(value_list);
    return sparse;
}

/* The reverse of object_of, which also takes what dlpack_borrow does. */
static XTensor *tensor_of(PyObject *source) {
    if (!PyTuple_Check(source))
        return dense_tensor_of(source);
    XShape shape;
    PyObject *parts[2];
    if (!PyArg_ParseTuple(source, "O&OO", as_shape, &shape, &parts[0], &parts[1]))
        return NULL;
    XTensor *keys = dense_tensor_of(parts[0]);
    XTensor *values = keys ? dense_tensor_of(parts[1]) : NULL;
    XTensor *sparse = values ? join(shape, keys, values) : NULL;
    xm_release(keys);
    xm_release(values);
    return sparse;
}

/* On the current stream. Without names it writes one tensor as npy. */
static PyObject *save_sources(const char *path, PyObject *sources, const char **names,
                              const char **metadata) {
    size_t count = (size_t)PyTuple_GET_SIZE(sources);
    XTensor **tensors = PyMem_Calloc(count + 1, sizeof(XTensor *));
    if (!tensors)
        return PyErr_NoMemory();
    size_t taken = 0;
    while (taken < count && (tensors[taken] = tensor_of(PyTuple_GET_ITEM(sources, (Py_ssize_t)taken))))
        taken++;
    XStatus status = XM_OK;
    if (taken == count)
        WITHOUT_GIL(status = names ? xm_save_safetensors(path, names, tensors, count, metadata)
                                   : xm_save_npy(path, tensors[0]));
    PyObject *result = taken == count ? none_or_raise(status) : NULL;
    release_all(tensors, taken);
    return result;
}

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path = NULL;
    Stream stream;
    PyObject *sources = NULL;
    PyObject *name_tuple = NULL;
    PyObject *metadata_tuple = NULL;
    if (!PyArg_ParseTuple(arguments, "yO&O!|O!O!", &path, as_stream, &stream, &PyTuple_Type, &sources,
                          &PyTuple_Type, &name_tuple, &PyTuple_Type, &metadata_tuple))
        return NULL;
    const char **names = name_tuple ? texts_of(name_tuple) : NULL;
    const char **metadata = names && metadata_tuple ? texts_of(metadata_tuple) : NULL;
    PyObject *result = NULL;
    if (!PyErr_Occurred()) {
        result =
            stream_enter(stream) == XM_OK ? save_sources(path, sources, names, metadata) : raise_last_error();
        stream_leave(stream);
    }
    PyMem_Free((void *)names);
    PyMem_Free((void *)metadata);
    return result;
}

bool add_files(PyObject *module) {
    static PyMethodDef functions[] = {
        {"open_file", open_file, METH_O},
        {"file_names", file_names, METH_O},
        {"file_metadata", file_metadata, METH_O},
        {"load", load, METH_VARARGS},
        {"save", save, METH_VARARGS},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
