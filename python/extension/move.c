/* Copying arrays into one block. Each is flushed as bytes, so its dtype does not matter. */
#include "dlpack.h"
#include "stream.h"

typedef struct {
    DLManagedTensorVersioned *loan; /* of the source, which could otherwise be moved meanwhile, */
    XTensor *spillable;             /* or else its tensor, which is read where it lies */
    Array *result;
} Member;

/* The axes from the outermost to the innermost. One that repeats its elements keeps its place. */
static void order_axes(const DLTensor *view, int *order) {
    for (int axis = 0; axis < view->ndim; axis++) {
        order[axis] = axis;
        for (int inner = axis, outer = axis - 1; view->strides[axis] > 0 && outer >= 0; outer--) {
            if (view->strides[order[outer]] >= view->strides[axis])
                break;
            if (view->strides[order[outer]] > 0) {
                order[inner] = order[outer];
                order[inner = outer] = axis;
            }
        }
    }
}

/* The source with its axes in the order of memory. The result gets that order, without gaps or repeats. */
static XTensor *wrap_in_order(const Member *member, bool *is_dense) {
    const DLTensor *view = &member->loan->tensor;
    int order[XM_MAX_RANK];
    int64_t strides[XM_MAX_RANK];
    int64_t dense[XM_MAX_RANK];
    XShape shape = {view->ndim};
    int64_t count = 1;
    order_axes(view, order);
    *is_dense = true;
    for (int place = view->ndim - 1; place >= 0; place--) {
        int axis = order[place];
        shape.dim[place] = view->shape[axis];
        strides[place] = view->strides[axis];
        dense[axis] = count;
        *is_dense &= view->shape[axis] == 1 || view->strides[axis] == count;
        count *= Py_MAX(view->shape[axis], 1);
    }
    if (!*is_dense)
        memcpy(member->result->axes + view->ndim, dense, (size_t)view->ndim * sizeof *dense);
    XDType element = XM_VEC(XM_U8, ((size_t)view->dtype.bits * view->dtype.lanes + 7) / 8);
    int dev_id = view->device.type == DL_CUDA ? view->device.id : XM_CPU;
    return xm_wrap(dev_id, element, shape, strides, view->data, NULL, NULL);
}

/* A source with gaps or repeats is gathered on its own device, so that only its elements travel. */
static XTensor *bytes_of(const Member *member) {
    if (member->spillable)
        return xm_clone(member->spillable);
    bool is_dense = false;
    XTensor *view = wrap_in_order(member, &is_dense);
    if (!view || is_dense)
        return view;
    XTensor *copy = xm_empty(xm_pool_of(view), xm_dtype(view), xm_shape(view));
    XStatus status = xm_copy_many(&copy, &view, 1);
    xm_release(view);
    if (status == XM_OK)
        return copy;
    xm_release(copy);
    return NULL;
}

/* Flushing wrapped memory away waits for the copies, so the sources are done with when this returns. */
static XStatus flush(const Member *members, XTensor **tensors, size_t count, SharedPool *pool,
                     Stream stream) {
    XStatus status = stream_enter(stream);
    for (size_t i = 0; status == XM_OK && i < count; i++) {
        members[i].result->pool = shared_pool_retain(pool);
        members[i].result->tensor = tensors[i] = bytes_of(&members[i]);
        status = tensors[i] ? XM_OK : xm_last_status();
    }
    if (status == XM_OK)
        status = xm_flush(tensors, count, shared_pool_memory(pool));
    stream_leave(stream);
    return status;
}

/* Loans of such arrays would all have to be in their pool at once. A clone keeps the layout of one whose
 * elements lie without gaps or repeats. */
static bool is_spillable(const Array *array) {
    if (!array->pool || !shared_pool_spills(array->pool))
        return false;
    int rank = array_rank(array);
    int64_t count = 1;
    int64_t span = 1;
    for (int axis = 0; axis < rank; axis++) {
        count *= array->axes[axis];
        span += (array->axes[axis] - 1) * array->axes[rank + axis];
    }
    return span == count && !array->read_only;
}

/* Its result, or NULL with an exception. */
static Array *borrow(PyObject *source, Member *member) {
    Array *array = (Array *)source;
    if (!Py_IS_TYPE(source, &array_type) || !is_spillable(array))
        return (member->loan = dlpack_borrow(source)) ? array_like(&member->loan->tensor) : NULL;
    member->spillable = array->tensor;
    int rank = array_rank(array);
    return array_like(&(DLTensor){
        .ndim = rank, .dtype = array->dtype, .shape = array->axes, .strides = array->axes + rank});
}

/* The list of results, which have no data yet. */
static PyObject *borrow_all(PyObject *sources, Member *members) {
    PyObject *results = PyList_New(0);
    for (Py_ssize_t i = 0; results && i < PyTuple_GET_SIZE(sources); i++) {
        members[i].result = borrow(PyTuple_GET_ITEM(sources, i), &members[i]);
        append(&results, (PyObject *)members[i].result);
    }
    return results;
}

static PyObject *move(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *sources = NULL;
    SharedPool *pool = NULL;
    Stream stream;
    if (!PyArg_ParseTuple(arguments, "O!O&O&", &PyTuple_Type, &sources, as_pool, &pool, as_stream, &stream))
        return NULL;
    size_t count = (size_t)PyTuple_GET_SIZE(sources);
    Member *members = PyMem_Calloc(count, sizeof(Member));
    XTensor **tensors = PyMem_Calloc(count, sizeof(XTensor *));
    PyObject *results = members && tensors ? borrow_all(sources, members) : PyErr_NoMemory();
    XStatus status = XM_OK;
    if (results)
        WITHOUT_GIL(status = flush(members, tensors, count, pool, stream));
    if (status != XM_OK)
        Py_SETREF(results, raise_last_error()); /* they still wrap the sources, and so go first */
    for (size_t i = 0; members && i < count; i++)
        dlpack_return(members[i].loan);
    PyMem_Free(members);
    PyMem_Free((void *)tensors);
    return results;
}

bool add_move(PyObject *module) {
    static PyMethodDef functions[] = {{"move", move, METH_VARARGS}, {NULL}};
    return PyModule_AddFunctions(module, functions) == 0;
}
