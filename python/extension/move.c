/* Copying other libraries' arrays into one block. The bytes that each spans are wrapped and flushed, so
 * dtypes and strides do not matter. Arrays whose spans overlap go as one, and arrive as views of it. */
#include "dlpack.h"
#include "stream.h"

typedef struct Member {
    DLManagedTensorVersioned *loan; /* of an Array, which could otherwise be moved meanwhile */
    Array *result;
    int dev_id;
    char *data;
    size_t element_bytes;
    uintptr_t skew; /* by which its elements miss their alignment */
    bool has_gaps;

    struct Member *leader; /* the lowest of those that go as one, if any do */
    char *begin, *end;     /* a leader's take in all of them */
    Array *owner;          /* of those bytes once they are moved; NULL in those that follow a leader */
} Member;

typedef struct {
    size_t count;
    Member *members;
    Member **by_address;
    XTensor **tensors;
    PyObject *results; /* a list of each member's */
    PyObject *wholes; /* a dict, from the place of each view in that list to the array that it is a view of */
} Move;

/* ---- planning ---- */

static uintptr_t alignment_of(const Member *member) {
    const size_t widest = 16;
    return Py_MIN(member->element_bytes & -member->element_bytes, widest);
}

static bool measure(Member *member, const DLTensor *source) {
    const int64_t *strides = member->result->axes + source->ndim;
    int64_t count = 1;
    int64_t span = 1;
    for (int axis = 0; axis < source->ndim; axis++) {
        count *= source->shape[axis];
        span += (source->shape[axis] - 1) * strides[axis];
    }
    member->dev_id = source->device.type == DL_CUDA ? source->device.id : XM_CPU;
    member->element_bytes = ((size_t)source->dtype.bits * source->dtype.lanes + 7) / 8;
    member->has_gaps = count > 0 && span > count && source->ndim <= XM_MAX_RANK;
    if (count > 0 && (!source->data || (source->device.type != DL_CPU && source->device.type != DL_CUDA))) {
        PyErr_SetString(PyExc_BufferError, "an array has no data on the host or on a CUDA GPU");
        return false;
    }
    if (count > 0) {
        member->begin = member->data = (char *)source->data + source->byte_offset;
        member->end = member->begin + (size_t)span * member->element_bytes;
        member->skew = (uintptr_t)member->data & (alignment_of(member) - 1);
    }
    return true;
}

static bool describe(Member *member, PyObject *source, DLTensor *description) {
    if (!Py_IS_TYPE(source, &array_type)) {
        const Exchange *producer = exchange_of((PyObject *)Py_TYPE(source));
        return producer && producer->describe(source, description) == 0;
    }
    member->loan = dlpack_borrow(source);
    if (member->loan)
        *description = member->loan->tensor;
    return member->loan != NULL;
}

static bool measure_all(Move *move, PyObject *sources) {
    for (size_t i = 0; i < move->count; i++) {
        Member *member = move->by_address[i] = &move->members[i];
        DLTensor source;
        if (!describe(member, PyTuple_GET_ITEM(sources, (Py_ssize_t)i), &source))
            return false;
        member->owner = member->result = array_like(&source);
        PyList_SET_ITEM(move->results, (Py_ssize_t)i, (PyObject *)member->result);
        if (!member->result || !measure(member, &source))
            return false;
    }
    return true;
}

static int compare_addresses(const void *left, const void *right) {
    const Member *a = *(Member *const *)left;
    const Member *b = *(Member *const *)right;
    if (a->dev_id != b->dev_id)
        return a->dev_id - b->dev_id;
    if (a->skew != b->skew)
        return (int)a->skew - (int)b->skew;
    return ((uintptr_t)a->data > (uintptr_t)b->data) - ((uintptr_t)a->data < (uintptr_t)b->data);
}

/* A GPU faults on an element that is not aligned, and one copy can align only those of the same skew. */
static bool may_join(const Member *leader, const Member *member) {
    return leader->dev_id == member->dev_id && leader->skew == member->skew &&
           (uintptr_t)member->data < (uintptr_t)leader->end;
}

/* The leader begins early enough for the member to arrive aligned, which is within the same page. */
static void join(Member *leader, Member *member) {
    leader->begin -= ((uintptr_t)leader->begin - member->skew) & (alignment_of(member) - 1);
    leader->end = Py_MAX(leader->end, member->end);
    member->leader = leader;
    member->owner = NULL;
}

static void find_overlaps(Move *move) {
    qsort((void *)move->by_address, move->count, sizeof(Member *), compare_addresses);
    Member *leader = NULL;
    for (size_t i = 0; i < move->count; i++) {
        Member *member = move->by_address[i];
        if (leader && may_join(leader, member)) {
            join(leader, leader);
            join(leader, member);
        } else {
            leader = member;
        }
    }
}

/* Makes a member's result a view of its leader's bytes. */
static bool tie(Move *move, size_t index) {
    Member *member = &move->members[index];
    Member *leader = member->leader;
    if (leader->owner)
        Py_INCREF(leader->owner);
    else
        leader->owner = array_of_bytes(leader->end - leader->begin);
    member->result->whole = leader->owner;
    member->result->offset = (size_t)(member->data - leader->begin);
    PyObject *place = leader->owner ? PyLong_FromSize_t(index) : NULL;
    bool noted = place && PyDict_SetItem(move->wholes, place, (PyObject *)leader->owner) == 0;
    Py_XDECREF(place);
    return noted;
}

static bool plan(Move *move, PyObject *sources) {
    if (!measure_all(move, sources))
        return false;
    find_overlaps(move);
    for (size_t i = 0; i < move->count; i++)
        if (move->members[i].leader && !tie(move, i))
            return false;
    return true;
}

/* ---- moving, without the GIL ---- */

/* A row-major copy on the member's own device, so that its gaps do not travel. */
static XTensor *gather(const Member *member) {
    XDType element = XM_VEC(XM_U8, member->element_bytes);
    XShape shape = {array_rank(member->result)};
    memcpy(shape.dim, member->result->axes, (size_t)shape.rank * sizeof(int64_t));
    const int64_t *strides = member->result->axes + shape.rank;
    XTensor *view = xm_wrap(member->dev_id, element, shape, strides, member->data, NULL, NULL);
    XTensor *copy = xm_empty(xm_pool(member->dev_id), element, shape);
    XStatus status = xm_copy_many(&copy, &view, 1);
    xm_release(view);
    array_make_row_major(member->result);
    if (status == XM_OK)
        return copy;
    xm_release(copy);
    return NULL;
}

static XTensor *bytes_of(const Member *member) {
    if (member->has_gaps && !member->leader)
        return gather(member);
    return xm_wrap(member->dev_id, XM_U8, XM_SHAPE(member->end - member->begin), NULL, member->begin, NULL,
                   NULL);
}

static XStatus flush(const Move *move, SharedPool *pool) {
    size_t count = 0;
    for (const Member *member = move->members; member < move->members + move->count; member++) {
        if (!member->owner)
            continue;
        member->owner->pool = shared_pool_retain(pool);
        member->owner->tensor = move->tensors[count++] = bytes_of(member);
        if (!member->owner->tensor)
            return xm_last_status();
    }
    return xm_flush(move->tensors, count, shared_pool_memory(pool));
}

/* Flushing wrapped memory away waits for the copies, so the sources are done with when this returns. */
static XStatus flush_on(Stream stream, const Move *move, SharedPool *pool) {
    XStatus status = stream_enter(stream);
    if (status == XM_OK)
        status = flush(move, pool);
    stream_leave(stream);
    return status;
}

/* ---- the call ---- */

static PyObject *run(Move *move, PyObject *sources, SharedPool *pool, Stream stream) {
    if (!move->members || !move->by_address || !move->tensors || !move->results || !move->wholes)
        return PyErr_NoMemory();
    if (!plan(move, sources))
        return NULL;
    XStatus status = XM_OK;
    WITHOUT_GIL(status = flush_on(stream, move, pool));
    return status == XM_OK ? PyTuple_Pack(2, move->results, move->wholes) : raise_last_error();
}

static PyObject *move_arrays(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *sources = NULL;
    SharedPool *pool = NULL;
    Stream stream;
    if (!PyArg_ParseTuple(arguments, "O!O&O&", &PyTuple_Type, &sources, as_pool, &pool, as_stream, &stream))
        return NULL;
    size_t count = (size_t)PyTuple_GET_SIZE(sources);
    Move move = {count,
                 PyMem_Calloc(count, sizeof(Member)),
                 PyMem_Calloc(count, sizeof(Member *)),
                 PyMem_Calloc(count, sizeof(XTensor *)),
                 PyList_New((Py_ssize_t)count),
                 PyDict_New()};
    PyObject *result = run(&move, sources, pool, stream);
    Py_XDECREF(move.results); /* after a failure, these still wrap the sources */
    Py_XDECREF(move.wholes);
    for (size_t i = 0; move.members && i < count; i++)
        dlpack_return(move.members[i].loan);
    PyMem_Free(move.members);
    PyMem_Free((void *)move.by_address);
    PyMem_Free((void *)move.tensors);
    return result;
}

bool add_move(PyObject *module) {
    static PyMethodDef functions[] = {{"move", move_arrays, METH_VARARGS}, {NULL}};
    return PyModule_AddFunctions(module, functions) == 0;
}
