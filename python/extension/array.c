#include "array.h"

#include "dlpack.h"

void array_make_row_major(Array *array) {
    int rank = array_rank(array);
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        array->axes[rank + axis] = stride;
        stride *= Py_MAX(array->axes[axis], 1);
    }
}

Array *array_like(const DLTensor *model) {
    Array *array = (Array *)PyType_GenericAlloc(&array_type, model->ndim);
    if (!array)
        return NULL;
    array->dtype = model->dtype;
    for (int axis = 0; axis < model->ndim; axis++) {
        array->axes[axis] = model->shape[axis];
        array->axes[model->ndim + axis] = model->strides ? model->strides[axis] : 0;
    }
    if (!model->strides)
        array_make_row_major(array);
    return array;
}

Array *array_of_bytes(int64_t count) {
    return array_like(&(DLTensor){.ndim = 1, .dtype = {DL_UINT, 8, 1}, .shape = &count});
}

static bool repeats_elements(const DLTensor *view) {
    for (int axis = 0; view->data && axis < view->ndim; axis++)
        if (view->shape[axis] > 1 && view->strides[axis] == 0)
            return true;
    return false;
}

Array *array_of(XTensor *tensor, SharedPool *pool) {
    DLManagedTensorVersioned *managed = xm_to_dlpack(tensor, XM_READ);
    if (!managed) {
        xm_release(tensor);
        return (Array *)raise_last_error();
    }
    Array *array = array_like(&managed->tensor);
    if (array) {
        array->tensor = tensor;
        array->pool = shared_pool_retain(pool);
        array->read_only = repeats_elements(&managed->tensor);
    }
    dlpack_return(managed);
    if (!array)
        xm_release(tensor);
    return array;
}

/* Only a producer's memory on a GPU has to be waited for. Giving up the GIL for each of thousands of arrays
 * would be slow beside a busy thread. */
static void delete_array(PyObject *self) {
    Array *array = (Array *)self;
    if (!array->pool && xm_dev_id(array->tensor) > XM_CPU)
        WITHOUT_GIL(xm_release(array->tensor));
    else
        xm_release(array->tensor);
    shared_pool_release(array->pool);
    Py_XDECREF(array->whole);
    Py_TYPE(self)->tp_free(self);
}

PyObject *tuple_of(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (value)
            PyTuple_SET_ITEM(tuple, i, value);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    const Array *array = (Array *)self;
    return tuple_of(array->axes, array_rank(array));
}

static PyObject *get_strides(PyObject *self, void *Py_UNUSED(closure)) {
    const Array *array = (Array *)self;
    return tuple_of(array->axes + array_rank(array), array_rank(array));
}

static PyObject *get_dtype(PyObject *self, void *Py_UNUSED(closure)) {
    DLDataType dtype = ((Array *)self)->dtype;
    return Py_BuildValue("iii", dtype.code, dtype.bits, dtype.lanes);
}

static PyObject *get_dev_id(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(xm_dev_id(array_owner((Array *)self)->tensor));
}

static PyObject *get_read_only(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(((Array *)self)->read_only);
}

/* It holds for as long as the array is lent. */
static PyObject *get_address(PyObject *self, void *Py_UNUSED(closure)) {
    DLManagedTensorVersioned *managed = dlpack_borrow(self);
    PyObject *address = managed ? PyLong_FromVoidPtr(managed->tensor.data) : NULL;
    dlpack_return(managed);
    return address;
}

/* The caller vouches that they lie in the array's block, all of which any view of it keeps alive. */
static PyObject *leading_bytes(PyObject *self, PyObject *count) {
    const Array *array = (Array *)self;
    int64_t bytes = PyLong_AsLongLong(count);
    Array *view = PyErr_Occurred() ? NULL : array_of_bytes(bytes);
    if (view) {
        view->whole = (Array *)Py_NewRef(array->whole ? (PyObject *)array->whole : self);
        view->offset = array->offset;
        view->read_only = array->read_only;
    }
    return (PyObject *)view;
}

static PyMethodDef methods[] = {
    {"leading_bytes", leading_bytes, METH_O, "A view of this many bytes, from its first element on."},
    {NULL},
};

static PyGetSetDef attributes[] = {
    {"address", get_address},
    {"shape", get_shape},
    {"strides", get_strides},
    {"dtype", get_dtype},
    {"dev_id", get_dev_id},
    {"read_only", get_read_only},
    {NULL},
};

PyTypeObject array_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "xmem._core.Array",
    .tp_basicsize = sizeof(Array),
    .tp_itemsize = sizeof(int64_t[2]),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = delete_array,
    .tp_methods = methods,
    .tp_getset = attributes,
};

bool add_arrays(PyObject *module) {
    return PyModule_AddType(module, &array_type) == 0;
}
