#include "progress.h"

int as_progress(PyObject *object, void *progress) {
    *(Progress *)progress = (Progress){object == Py_None ? NULL : object};
    return true;
}

static bool tell(const Progress *progress, size_t done, size_t total) {
    if (PyErr_CheckSignals() != 0)
        return false;
    if (!progress->callable)
        return true;
    PyObject *result = PyObject_CallFunction(progress->callable, "nn", (Py_ssize_t)done, (Py_ssize_t)total);
    Py_XDECREF(result);
    return result != NULL;
}

/* The exception is put aside, since the call may run Python's code while it cleans up. */
bool progress_report(void *payload, size_t done, size_t total) {
    Progress *progress = payload;
    PyGILState_STATE state = PyGILState_Ensure();
    if (!progress->type && !tell(progress, done, total))
        PyErr_Fetch(&progress->type, &progress->value, &progress->traceback);
    PyGILState_Release(state);
    return !progress->type;
}

PyObject *progress_raise(Progress *progress) {
    if (!progress->type)
        return raise_last_error();
    PyErr_Restore(progress->type, progress->value, progress->traceback);
    *progress = (Progress){progress->callable};
    return NULL;
}
