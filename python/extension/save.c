/* Saving files of tensors. A save in the background is a capsule. */
#include "dlpack.h"
#include "io/dlpack_layout.h"
#include "progress.h"
#include "stream.h"
#include "tensor/peek.h"

/* ---- from arrays to tensors ---- */

/* Of an array whose data a loan would bring back, or could not reach; or else NULL. */
static XTensor *view_in_place(PyObject *source) {
    const Array *array = (Array *)source;
    const XTensor *whole = Py_IS_TYPE(source, &array_type) ? array_owner(array)->tensor : NULL;
    if (!whole || !tensor_may_be_away(whole) || array->offset < 0)
        return NULL;
    int64_t *axes = (int64_t *)array->axes;
    int rank = array_rank(array);
    return dlpack_view(whole, &(DLTensor){.ndim = rank,
                                          .dtype = array->dtype,
                                          .shape = axes,
                                          .strides = axes + rank,
                                          .byte_offset = (uint64_t)array->offset});
}

static XTensor *dense_tensor_of(PyObject *source) {
    XTensor *view = view_in_place(source);
    if (view)
        return view;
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

/* ---- saves in the background ---- */

static const char SAVE_CAPSULE[] = "xmem.save";
static const char ENDED_CAPSULE[] = "xmem.ended_save";

static void detach_save(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, SAVE_CAPSULE))
        xm_save_detach(PyCapsule_GetPointer(capsule, SAVE_CAPSULE));
}

static PyObject *capsule_of(XSave *save) {
    PyObject *capsule = PyCapsule_New(save, SAVE_CAPSULE, detach_save);
    if (!capsule)
        xm_save_detach(save);
    return capsule;
}

/* Without a callable it does not wake the interpreter. */
static PyObject *await_save(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule = NULL;
    Progress progress = {0};
    if (!PyArg_ParseTuple(arguments, "OO&", &capsule, as_progress, &progress))
        return NULL;
    XSave *save = PyCapsule_GetPointer(capsule, SAVE_CAPSULE);
    if (!save)
        return NULL;
    XStatus status = XM_OK;
    WITHOUT_GIL(status = xm_save_wait(save, progress.callable ? progress_report : NULL, &progress));
    return status == XM_OK && !progress.type ? Py_NewRef(Py_None) : progress_raise(&progress);
}

/* It may be repeated. */
static PyObject *end_save(PyObject *Py_UNUSED(module), PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, SAVE_CAPSULE)) {
        (void)xm_save_end(PyCapsule_GetPointer(capsule, SAVE_CAPSULE));
        (void)PyCapsule_SetName(capsule, ENDED_CAPSULE);
    }
    Py_RETURN_NONE;
}

static PyObject *trim_saves(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    XStatus status = XM_OK;
    WITHOUT_GIL(status = xm_save_trim());
    return none_or_raise(status);
}

/* ---- saving ---- */

typedef struct {
    const char *path;
    PyObject *sources;
    const char **names, **metadata;
    Progress progress;
    bool waits;
} Order;

static PyObject *save_tensors(Order *order, XTensor **tensors, size_t count) {
    XSaveOptions options = {order->metadata, progress_report, &order->progress};
    XStatus status = XM_OK;
    XSave *save = NULL;
    if (order->waits) {
        WITHOUT_GIL(status = xm_save_with(order->path, order->names, tensors, count, options));
        return status == XM_OK ? Py_NewRef(Py_None) : progress_raise(&order->progress);
    }
    WITHOUT_GIL(save = xm_save_begin(order->path, order->names, tensors, count, options));
    return save ? capsule_of(save) : progress_raise(&order->progress);
}

/* On the current stream. */
static PyObject *save_sources(Order *order) {
    size_t count = (size_t)PyTuple_GET_SIZE(order->sources);
    XTensor **tensors = PyMem_Calloc(count + 1, sizeof(XTensor *));
    if (!tensors)
        return PyErr_NoMemory();
    size_t taken = 0;
    while (taken < count && (tensors[taken] = tensor_of(PyTuple_GET_ITEM(order->sources, (Py_ssize_t)taken))))
        taken++;
    PyObject *result = taken == count ? save_tensors(order, tensors, count) : NULL;
    release_all(tensors, taken);
    return result;
}

static PyObject *carry_out(PyObject *arguments, bool waits) {
    Order order = {.waits = waits};
    Stream stream;
    PyObject *names = NULL;
    PyObject *metadata = NULL;
    if (!PyArg_ParseTuple(arguments, "yO&O!OO!O&", &order.path, as_stream, &stream, &PyTuple_Type,
                          &order.sources, &names, &PyTuple_Type, &metadata, as_progress, &order.progress))
        return NULL;
    order.metadata = texts_of(metadata);
    order.names = order.metadata && PyTuple_Check(names) ? texts_of(names) : NULL;
    PyObject *result = NULL;
    if (!PyErr_Occurred()) {
        result = stream_enter(stream) == XM_OK ? save_sources(&order) : raise_last_error();
        stream_leave(stream);
    }
    PyMem_Free((void *)order.names);
    PyMem_Free((void *)order.metadata);
    return result;
}

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return carry_out(arguments, true);
}

static PyObject *begin_save(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return carry_out(arguments, false);
}

bool add_save(PyObject *module) {
    static PyMethodDef functions[] = {
        {"save", save, METH_VARARGS},
        {"begin_save", begin_save, METH_VARARGS},
        {"await_save", await_save, METH_VARARGS},
        {"end_save", end_save, METH_O},
        {"trim_saves", trim_saves, METH_NOARGS},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
