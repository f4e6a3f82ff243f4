/* Saving files of tensors. */
#include "dlpack.h"
#include "stream.h"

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

/* From what dlpack_borrow takes, or from a sparse tensor's shape, keys and values. */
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

bool add_save(PyObject *module) {
    static PyMethodDef functions[] = {
        {"save", save, METH_VARARGS},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
