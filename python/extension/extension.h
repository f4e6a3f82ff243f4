/* What the parts of the module xmem._core share. All of it needs the GIL, where nothing else is said. */
#ifndef XMEM_PYTHON_EXTENSION_H
#define XMEM_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "core.h"
#include "xmem.h"

/* Each part adds its names to the module. False comes with an exception. */
bool add_arrays(PyObject *module);
bool add_bytes(PyObject *module);
bool add_dlpack(PyObject *module);
bool add_errors(PyObject *module);
bool add_stream_allocator(PyObject *module);
bool add_files(PyObject *module);
bool add_guests(PyObject *module);
bool add_move(PyObject *module);
bool add_save(PyObject *module);
bool add_streams(PyObject *module);
bool add_torch(PyObject *module);
bool add_pools(PyObject *module);
bool add_torch_allocator(PyObject *module);

/* Adds a table of functions for other extensions, under the last part of its dotted name. */
bool add_capsule(PyObject *module, const char *name, void *table);

/* Raises the thread's latest failure in xmem as an exception of its class, and returns NULL. */
PyObject *raise_last_error(void);

/* Raises an ArgumentError, and returns NULL. */
PyObject *refuse(const char *cause);

/* None, or the last error. */
PyObject *none_or_raise(XStatus status);

/* Takes the item over. If it is NULL or does not fit, the list is cleared. */
static inline void append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) != 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

/* The texts of a tuple, which keeps them alive, followed by NULL. They are for PyMem_Free. */
const char **texts_of(PyObject *tuple);

/* Releases the tensors, and gives their list to PyMem_Free. */
void release_all(XTensor **tensors, size_t count);

/* For a statement that may wait for a device, a disk or a thread that wants the GIL. */
#define WITHOUT_GIL(statement)                       \
    do {                                             \
        PyThreadState *thread = PyEval_SaveThread(); \
        statement;                                   \
        PyEval_RestoreThread(thread);                \
    } while (0)

/* A pool, shared by its Python object and by whatever lives in it. The last of them frees it. */
typedef struct SharedPool SharedPool;

/* A converter for "O&" from a Pool object to its `SharedPool *`, which lasts as long as the object. */
int as_pool(PyObject *object, void *pool);

/* A new Pool object. */
PyObject *pool_with(int dev_id, const XMemOptions *options);

/* A new one of this subclass, which spills, and keeps its placement to itself. */
PyObject *spilling_pool(PyTypeObject *type, int dev_id, XMemOptions options, PyObject *spill_to);

/* An allocator whose payload is a Placement. */
XAllocator allocator_over(Placement *placement);

/* These need no GIL. The last two pass over NULL. */
XMem *shared_pool_memory(const SharedPool *pool);
bool shared_pool_is_plain(const SharedPool *pool);
bool shared_pool_spills(const SharedPool *pool);
void *shared_pool_placement(const SharedPool *pool); /* its payload, or NULL */
SharedPool *shared_pool_retain(SharedPool *pool);
void shared_pool_release(SharedPool *pool);

#endif
