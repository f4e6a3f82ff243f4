/* An array is a tensor's bytes, described in DLPack's terms. Since xmem only moves those bytes, it may have a
 * dtype that xmem lacks, and arrays of different dtypes may be views of one tensor. */
#ifndef XMEM_PYTHON_ARRAY_H
#define XMEM_PYTHON_ARRAY_H

#include "dlpack_abi.h"
#include "extension.h"

typedef struct Array {
    PyVarObject ob_base; /* its size is the rank */
    XTensor *tensor;     /* NULL in a view */
    SharedPool *pool;    /* NULL in a view, and for another library's memory */
    struct Array *whole; /* of a view */
    ptrdiff_t offset;    /* of a view, in bytes */
    DLDataType dtype;
    bool read_only;
    int64_t axes[]; /* the dimensions, and then the strides */
} Array;

extern PyTypeObject array_type;

/* With the dtype, shape and strides of the model, and no data yet. */
Array *array_like(const DLTensor *model);

/* An array of all of a dense tensor, which it takes over even if it fails. NULL raises the last error. */
Array *array_of(XTensor *tensor, SharedPool *pool);

PyObject *tuple_of(const int64_t *values, int count);

/* A converter for "O&" from a tuple of integers to an XShape. */
int as_shape(PyObject *tuple, void *address);

/* These need no GIL. */
static inline int array_rank(const Array *array) {
    return (int)array->ob_base.ob_size;
}

static inline const Array *array_owner(const Array *array) {
    return array->whole ? array->whole : array;
}

#endif
