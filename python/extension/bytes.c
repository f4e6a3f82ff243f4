/* Python's bytes as arrays on the host and back, for which no framework is needed. */
#include "array.h"

static PyObject *from_bytes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer buffer;
    SharedPool *pool = NULL;
    if (!PyArg_ParseTuple(arguments, "O&y*", as_pool, &pool, &buffer))
        return NULL;
    XTensor *tensor = NULL;
    WITHOUT_GIL(tensor = xm_from_host(shared_pool_memory(pool), XM_U8, XM_SHAPE(buffer.len), buffer.buf));
    PyObject *array = tensor ? (PyObject *)array_of(tensor, pool) : raise_last_error();
    PyBuffer_Release(&buffer);
    return array;
}

static PyObject *to_bytes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Array *array = NULL;
    if (!PyArg_ParseTuple(arguments, "O!", &array_type, &array))
        return NULL;
    if (!array->tensor)
        return refuse("a view has no bytes of its own");
    size_t size = (size_t)xm_element_count(array->tensor) * xm_dtype_size(xm_dtype(array->tensor));
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!bytes)
        return NULL;
    XStatus status = XM_OK;
    WITHOUT_GIL(status = xm_read(array->tensor, PyBytes_AS_STRING(bytes), size));
    if (status == XM_OK)
        return bytes;
    Py_DECREF(bytes);
    return raise_last_error();
}

bool add_bytes(PyObject *module) {
    static PyMethodDef functions[] = {
        {"from_bytes", from_bytes, METH_VARARGS},
        {"to_bytes", to_bytes, METH_VARARGS},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
