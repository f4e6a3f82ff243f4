/* A class of exception for each status, which is both an xmem.Error and the built-in one that fits. */
#include "extension.h"

/* A call is only ever stopped by an exception, which is raised in its place. */
enum { STATUS_COUNT = XM_ERR_UNSUPPORTED + 1 };

static PyObject *classes[STATUS_COUNT];

PyObject *raise_last_error(void) {
    const char *text = xm_last_error();
    PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
    if (message)
        PyErr_SetObject(classes[xm_last_status() == XM_ERR_STOPPED ? XM_OK : xm_last_status()], message);
    Py_XDECREF(message);
    return NULL;
}

PyObject *refuse(const char *cause) {
    PyErr_SetString(classes[XM_ERR_ARGUMENT], cause);
    return NULL;
}

PyObject *none_or_raise(XStatus status) {
    return status == XM_OK ? Py_NewRef(Py_None) : raise_last_error();
}

bool add_errors(PyObject *module) {
    const struct {
        const char *name;
        PyObject *built_in;
        const char *doc;
    } kinds[STATUS_COUNT] = {
        [XM_OK] = {"xmem.Error", PyExc_Exception, "Any failure that the library reports."},
        [XM_ERR_ARGUMENT] = {"xmem.ArgumentError", PyExc_ValueError, "The call can never accept this value."},
        [XM_ERR_SHAPE] = {"xmem.ShapeError", PyExc_ValueError, "A shape or a size is invalid."},
        [XM_ERR_NO_MEMORY] = {"xmem.OutOfMemoryError", PyExc_MemoryError, "A pool or a device is full."},
        [XM_ERR_DEVICE] = {"xmem.DeviceError", PyExc_RuntimeError, "No such device, or a fault on it."},
        [XM_ERR_IN_USE] = {"xmem.InUseError", PyExc_RuntimeError, "Something is locked, or still alive."},
        [XM_ERR_FILE] = {"xmem.FileError", PyExc_OSError, "A file is malformed, or out of reach."},
        [XM_ERR_NUMERIC] = {"xmem.NumericError", PyExc_ArithmeticError, "The values admit no answer."},
        [XM_ERR_UNSUPPORTED] = {"xmem.UnsupportedError", PyExc_NotImplementedError,
                                "Valid, but not for this dtype, layout or system."},
    };
    for (int status = XM_OK; status < STATUS_COUNT; status++) {
        PyObject *built_in = kinds[status].built_in;
        PyObject *bases = status == XM_OK ? Py_NewRef(built_in) : PyTuple_Pack(2, classes[XM_OK], built_in);
        classes[status] =
            bases ? PyErr_NewExceptionWithDoc(kinds[status].name, kinds[status].doc, bases, NULL) : NULL;
        Py_XDECREF(bases);
        if (!classes[status] || PyModule_AddType(module, (PyTypeObject *)classes[status]) != 0)
            return false;
    }
    return true;
}
