#include "array.h"

#include "base/error.h"
#include "dlpack.h"
#include "io/dlpack_layout.h"

Array *array_like(const DLTensor *model) {
    Array *array = (Array *)PyType_GenericAlloc(&array_type, model->ndim);
    if (!array)
        return NULL;
    array->dtype = model->dtype;
    for (int axis = 0; axis < model->ndim; axis++) {
        array->axes[axis] = model->shape[axis];
        array->axes[model->ndim + axis] = model->strides[axis];
    }
    return array;
}

static bool repeats_elements(const DLTensor *view) {
    for (int axis = 0; axis < view->ndim; axis++)
        if (view->shape[axis] > 1 && view->strides[axis] == 0)
            return true;
    return false;
}

Array *array_of(XTensor *tensor, SharedPool *pool) {
    DLTensor layout;
    bool is_known = report_status("array", dlpack_layout(tensor, &layout)) == XM_OK;
    Array *array = is_known ? array_like(&layout) : (Array *)raise_last_error();
    if (array) {
        array->tensor = tensor;
        array->pool = shared_pool_retain(pool);
        array->read_only = xm_element_count(tensor) > 0 && repeats_elements(&layout);
    } else {
        xm_release(tensor);
    }
    return array;
}

/* Only a producer's memory on a GPU has to be waited for. Giving up the GIL for each of thousands of arrays
 * would be slow beside a busy thread. */
static void delete_array(PyObject *self) {
    Array *array = (Array *)self;
    if (array->tensor && !array->pool && xm_dev_id(array->tensor) > XM_CPU)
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

int as_shape(PyObject *tuple, void *address) {
    XShape *shape = address;
    if (!PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) > XM_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "%R is no shape of at most %d dimensions", tuple, XM_MAX_RANK);
        return false;
    }
    for (shape->rank = 0; shape->rank < PyTuple_GET_SIZE(tuple) && !PyErr_Occurred(); shape->rank++)
        shape->dim[shape->rank] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, shape->rank));
    return !PyErr_Occurred();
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

/* The caller vouches that the view's elements stay alive for as long as it is used. */
static PyObject *view(PyObject *self, PyObject *arguments) {
    const Array *array = (Array *)self;
    Py_ssize_t offset = 0;
    DLDataType dtype;
    XShape shape;
    XShape strides;
    if (!PyArg_ParseTuple(arguments, "n(BBH)O&O&", &offset, &dtype.code, &dtype.bits, &dtype.lanes, as_shape,
                          &shape, as_shape, &strides))
        return NULL;
    Array *result = array_like(
        &(DLTensor){.ndim = shape.rank, .dtype = dtype, .shape = shape.dim, .strides = strides.dim});
    if (result) {
        result->whole = (Array *)Py_NewRef(array_owner(array));
        result->offset = array->offset + offset;
        result->read_only = array->read_only;
    }
    return (PyObject *)result;
}

static PyMethodDef methods[] = {
    {"view", view, METH_VARARGS, "A view that begins `offset` bytes from the first element."},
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
