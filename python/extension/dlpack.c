/* Arrays to and from other libraries, in DLPack's capsules. */
#include "dlpack.h"

#include "stream.h"

static const char VERSIONED[] = "dltensor_versioned";
static const char LEGACY[] = "dltensor";

/* ---- lending ---- */

/* It holds no Python object, so any thread can end it at any time, even after the interpreter has ended. */
typedef struct {
    union {
        DLManagedTensorVersioned versioned;
        DLManagedTensor legacy;
    };
    DLManagedTensorVersioned *bytes; /* the library's own loan */
    SharedPool *pool;
    int64_t axes[];
} Loan;

static void end_loan(Loan *loan) {
    dlpack_return(loan->bytes);
    shared_pool_release(loan->pool);
    free(loan);
}

static void end_versioned(DLManagedTensorVersioned *managed) {
    end_loan(managed->context);
}

static void end_legacy(DLManagedTensor *managed) {
    end_loan(managed->context);
}

static bool is_padded(const Array *array) {
    return array->dtype.bits * array->dtype.lanes < 8;
}

/* On the current stream. */
static Loan *lend(const Array *array, bool read_only) {
    int rank = array_rank(array);
    size_t axes_bytes = (size_t)rank * sizeof(int64_t[2]);
    const Array *owner = array_owner(array);
    DLManagedTensorVersioned *bytes = xm_to_dlpack(owner->tensor, read_only ? XM_READ : XM_READ_WRITE);
    if (!bytes)
        return (Loan *)raise_last_error();
    Loan *loan = malloc(sizeof *loan + axes_bytes);
    if (!loan) {
        dlpack_return(bytes);
        return (Loan *)PyErr_NoMemory();
    }
    char *data = bytes->tensor.data;
    DLTensor view = {data ? data + array->offset : NULL,
                     bytes->tensor.device,
                     rank,
                     array->dtype,
                     loan->axes,
                     loan->axes + rank};
    uint64_t flags = (read_only ? DL_READ_ONLY : 0) | (is_padded(array) ? DL_IS_PADDED : 0);
    *loan = (Loan){.versioned = {DL_MAJOR, DL_MINOR, loan, end_versioned, flags, view},
                   .bytes = bytes,
                   .pool = shared_pool_retain(owner->pool)};
    memcpy(loan->axes, array->axes, axes_bytes);
    return loan;
}

/* A consumer renames the capsule when it takes the loan over. */
static void delete_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, VERSIONED))
        end_versioned(PyCapsule_GetPointer(capsule, VERSIONED));
    else if (PyCapsule_IsValid(capsule, LEGACY))
        end_legacy(PyCapsule_GetPointer(capsule, LEGACY));
}

static PyObject *to_capsule(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Array *array = NULL;
    Stream stream;
    int versioned = false;
    int copied = false;
    if (!PyArg_ParseTuple(arguments, "O!O&pp", &array_type, &array, as_stream, &stream, &versioned, &copied))
        return NULL;
    if (!versioned && is_padded(array))
        return PyErr_Format(PyExc_BufferError, "DLPack before 1.0 cannot describe values of under 8 bits");
    Loan *loan = stream_enter(stream) == XM_OK ? lend(array, array->read_only) : (Loan *)raise_last_error();
    stream_leave(stream);
    if (!loan)
        return NULL;
    loan->versioned.flags |= copied ? DL_IS_COPIED : 0;
    if (!versioned)
        loan->legacy = (DLManagedTensor){loan->versioned.tensor, loan, end_legacy};
    PyObject *capsule = versioned ? PyCapsule_New(&loan->versioned, VERSIONED, delete_capsule)
                                  : PyCapsule_New(&loan->legacy, LEGACY, delete_capsule);
    if (!capsule)
        end_loan(loan);
    return capsule;
}

/* ---- borrowing ---- */

DLManagedTensorVersioned *dlpack_borrow(PyObject *array) {
    if (!Py_IS_TYPE(array, &array_type))
        return (void *)PyErr_Format(PyExc_TypeError, "expected an Array, not %s", Py_TYPE(array)->tp_name);
    Loan *loan = lend((Array *)array, true);
    return loan ? &loan->versioned : NULL;
}

void dlpack_return(DLManagedTensorVersioned *managed) {
    if (managed && managed->deleter)
        managed->deleter(managed);
}

static bool is_aligned(const DLTensor *view) {
    size_t scalar_bytes = view->dtype.bits / 8U;
    return scalar_bytes == 0 || ((uintptr_t)view->data + view->byte_offset) % scalar_bytes == 0;
}

/* A capsule that is refused stays its producer's to delete. */
static PyObject *from_capsule(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule = NULL;
    int may_copy = true;
    if (!PyArg_ParseTuple(arguments, "O|p", &capsule, &may_copy))
        return NULL;
    bool versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (!versioned && !PyCapsule_IsValid(capsule, LEGACY))
        return PyErr_Format(PyExc_TypeError, "expected an unused DLPack capsule, not this %s",
                            Py_TYPE(capsule)->tp_name);
    void *managed = PyCapsule_GetPointer(capsule, versioned ? VERSIONED : LEGACY);
    const DLManagedTensorVersioned *header = managed;
    bool known = !versioned || header->major == DL_MAJOR;
    if (known && !may_copy && !is_aligned(versioned ? &header->tensor : managed))
        return PyErr_Format(PyExc_BufferError, "data that is not aligned cannot be had without a copy");
    bool read_only = versioned && known && header->flags & DL_READ_ONLY;
    XTensor *tensor = versioned ? xm_from_dlpack(managed) : xm_from_dlpack_legacy(managed);
    if (!tensor)
        return PyErr_Format(PyExc_BufferError, "%s", xm_last_error());
    (void)PyCapsule_SetName(capsule, versioned ? "used_dltensor_versioned" : "used_dltensor");
    Array *array = array_of(tensor, NULL);
    if (array)
        array->read_only |= read_only;
    return (PyObject *)array;
}

bool add_dlpack(PyObject *module) {
    static PyMethodDef functions[] = {
        {"from_capsule", from_capsule, METH_VARARGS},
        {"to_capsule", to_capsule, METH_VARARGS},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
