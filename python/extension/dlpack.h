/* Other libraries' arrays, through DLPack. */
#ifndef XMEM_PYTHON_DLPACK_H
#define XMEM_PYTHON_DLPACK_H

#include "array.h"

/* What a class offers in __dlpack_c_exchange_api__. Each returns 0, or -1 with an exception. */
typedef struct {
    uint32_t major, minor;
    void *older;
    void *allocate;
    int (*from_object)(void *object, DLManagedTensorVersioned **managed);
    int (*to_object)(DLManagedTensorVersioned *managed, void **object);
    int (*describe)(void *object, DLTensor *description); /* good until the object changes */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} Exchange;

/* NULL with an exception if the class has none. */
const Exchange *exchange_of(PyObject *type);

/* Borrows, for reading, an Array or a tensor whose class has DLPack's table of C functions. */
DLManagedTensorVersioned *dlpack_borrow(PyObject *source);

/* Ends that. NULL is passed over. */
void dlpack_return(DLManagedTensorVersioned *managed);

#endif
