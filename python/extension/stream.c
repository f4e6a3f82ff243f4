#include "stream.h"

static XStream *open_record(Stream stream) {
    return stream.lasts || !stream.handle ? xm_stream_wrap_lasting(stream.dev_id, stream.handle)
                                          : xm_stream_wrap(stream.dev_id, stream.handle);
}

static void close_record(Stream stream, XStream *record) {
    if (record && stream.handle && !stream.lasts)
        (void)xm_stream_free(record);
}

XStatus stream_enter(Stream stream) {
    return stream.dev_id == XM_CPU ? XM_OK : xm_stream_set_current(open_record(stream));
}

void stream_leave(Stream stream) {
    if (stream.dev_id == XM_CPU || !stream.handle)
        return;
    XStream *record = xm_stream_current(stream.dev_id);
    XStream *usual = xm_stream_default(stream.dev_id);
    if (record != usual && xm_stream_set_current(usual) == XM_OK)
        close_record(stream, record);
}

XStream *stream_interrupt(Stream stream) {
    XStream *former = stream.dev_id == XM_CPU ? NULL : xm_stream_current(stream.dev_id);
    (void)stream_enter(stream);
    return former;
}

void stream_resume(XStream *former) {
    if (former)
        (void)xm_stream_set_current(former);
}

XStatus stream_finish(Stream stream) {
    if (stream.dev_id == XM_CPU)
        return XM_OK;
    XStream *record = open_record(stream);
    XStatus status = xm_stream_sync(record);
    close_record(stream, record);
    return status;
}

int as_stream(PyObject *pair, void *stream) {
    Stream *result = stream;
    PyObject *handle = NULL;
    if (!PyArg_Parse(pair, "(iO)", &result->dev_id, &handle))
        return false;
    result->handle = PyLong_AsVoidPtr(handle);
    result->lasts = false;
    return !PyErr_Occurred();
}

static PyObject *finish(PyObject *Py_UNUSED(module), PyObject *pair) {
    Stream stream;
    if (!as_stream(pair, &stream))
        return NULL;
    XStatus status = XM_OK;
    WITHOUT_GIL(status = stream_finish(stream));
    return none_or_raise(status);
}

bool add_streams(PyObject *module) {
    static PyMethodDef functions[] = {{"finish", finish, METH_O}, {NULL}};
    return PyModule_AddFunctions(module, functions) == 0;
}
