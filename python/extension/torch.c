/* The questions that a flush asks of every tensor of PyTorch's. Asking them in Python, or in several passes,
 * would take longer than moving a small tensor. */
#include "dlpack.h"

static PyObject *requires_grad;
static PyObject *is_neg;
static PyObject *dtype;

/* Takes the answer over. A failure counts as a yes, and shows again at the closer look. */
static bool may_hold(PyObject *answer) {
    bool holds = answer != Py_False;
    Py_XDECREF(answer);
    return holds;
}

/* Complex numbers may be conjugated, and integers of under 8 bits are described as bytes. */
static bool is_exact(PyObject *tensor, DLDataType type, PyObject *byte_dtypes) {
    if (type.code > DL_UINT || type.bits > 8)
        return type.code != DL_COMPLEX;
    PyObject *actual = PyObject_GetAttr(tensor, dtype);
    bool exact = actual && PySequence_Contains(byte_dtypes, actual) == 1;
    Py_XDECREF(actual);
    return exact;
}

/* The device of a tensor that is all that DLPack says it is, or else XM_NO_DEVICE. */
static int survey_one(PyObject *tensor, const Exchange *exchange, PyObject *byte_dtypes) {
    DLTensor view;
    if (exchange->describe(tensor, &view) != 0 ||
        (view.device.type != DL_CPU && view.device.type != DL_CUDA) ||
        !is_exact(tensor, view.dtype, byte_dtypes) || may_hold(PyObject_GetAttr(tensor, requires_grad)) ||
        may_hold(PyObject_CallMethodNoArgs(tensor, is_neg))) {
        PyErr_Clear();
        return XM_NO_DEVICE;
    }
    return view.device.type == DL_CPU ? XM_CPU : view.device.id;
}

static PyObject *survey(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tensors = NULL;
    PyTypeObject *type = NULL;
    PyObject *byte_dtypes = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!O", &PyList_Type, &tensors, &PyType_Type, &type, &byte_dtypes))
        return NULL;
    const Exchange *exchange = exchange_of((PyObject *)type);
    PyObject *dev_ids = exchange ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; dev_ids && i < PyList_GET_SIZE(tensors); i++) {
        PyObject *tensor = PyList_GET_ITEM(tensors, i);
        int dev_id = Py_IS_TYPE(tensor, type) ? survey_one(tensor, exchange, byte_dtypes) : XM_NO_DEVICE;
        append(&dev_ids, PyLong_FromLong(dev_id));
    }
    return dev_ids;
}

static PyObject *current_stream(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *type = NULL;
    int gpu = 0;
    void *handle = NULL;
    const Exchange *exchange = PyArg_ParseTuple(arguments, "Oi", &type, &gpu) ? exchange_of(type) : NULL;
    return exchange && exchange->current_stream(DL_CUDA, gpu, &handle) == 0 ? PyLong_FromVoidPtr(handle)
                                                                            : NULL;
}

bool add_torch(PyObject *module) {
    static PyMethodDef functions[] = {
        {"survey", survey, METH_VARARGS}, {"current_stream", current_stream, METH_VARARGS}, {NULL}};
    requires_grad = PyUnicode_InternFromString("requires_grad");
    is_neg = PyUnicode_InternFromString("is_neg");
    dtype = PyUnicode_InternFromString("dtype");
    return requires_grad && is_neg && dtype && PyModule_AddFunctions(module, functions) == 0;
}
