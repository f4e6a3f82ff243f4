/* Other libraries' arrays, through DLPack. */
#ifndef XMEM_PYTHON_DLPACK_H
#define XMEM_PYTHON_DLPACK_H

#include "array.h"

/* Borrows an Array for reading. */
DLManagedTensorVersioned *dlpack_borrow(PyObject *array);

/* Ends that. NULL is passed over. */
void dlpack_return(DLManagedTensorVersioned *managed);

#endif
