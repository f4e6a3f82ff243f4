/* The module xmem._core, and its calls on devices. python/xmem/_core.pyi describes all that it holds. */
#include "extension.h"

static PyObject *gpu_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    int count = 0;
    WITHOUT_GIL(count = xm_gpu_count());
    return PyLong_FromLong(count);
}

static PyObject *traffic(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int direction = 0;
    if (!PyArg_ParseTuple(arguments, "i", &direction))
        return NULL;
    return Py_BuildValue("KK", (unsigned long long)xm_bytes_moved((XDirection)direction),
                         (unsigned long long)xm_transfer_count((XDirection)direction));
}

bool add_capsule(PyObject *module, const char *name, void *table) {
    PyObject *capsule = PyCapsule_New(table, name, NULL);
    bool added = PyModule_AddObjectRef(module, strrchr(name, '.') + 1, capsule) == 0;
    Py_XDECREF(capsule);
    return added;
}

static PyMethodDef functions[] = {
    {"gpu_count", gpu_count, METH_NOARGS, "The number of GPUs: 0 without one, a driver or a CUDA build."},
    {"traffic", traffic, METH_VARARGS},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "xmem._core", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    static bool (*const parts[])(PyObject * module) = {
        add_arrays,          add_bytes,  add_dlpack, add_errors,
        add_files,           add_guests, add_move,   add_save,
        add_streams,         add_torch,  add_pools,  add_stream_allocator,
        add_torch_allocator,
    };
    PyObject *module = PyModule_Create(&definition);
    bool complete = module && PyModule_AddStringConstant(module, "VERSION", xm_version()) == 0;
    for (size_t i = 0; complete && i < sizeof parts / sizeof *parts; i++)
        complete = parts[i](module);
    if (!complete)
        Py_CLEAR(module);
    return module;
}
