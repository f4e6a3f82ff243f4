/* What a long call asks between its steps: whether a signal has come, such as Ctrl-C's, and a callable. */
#ifndef XMEM_PYTHON_PROGRESS_H
#define XMEM_PYTHON_PROGRESS_H

#include "extension.h"

typedef struct {
    PyObject *callable;                 /* borrowed, or NULL */
    PyObject *type, *value, *traceback; /* of the exception that has stopped the call */
} Progress;

/* A converter for "O&" from None, or a callable that takes `done` and `total`. */
int as_progress(PyObject *object, void *progress);

/* An XProgress whose payload is a Progress. It needs no GIL. Any exception stops the call. */
bool progress_report(void *payload, size_t done, size_t total);

/* Follows a failure of the call: raises that exception, or else the last error, and returns NULL. */
PyObject *progress_raise(Progress *progress);

#endif
