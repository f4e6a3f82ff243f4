/* Locks, for the library's own use. */
#ifndef XMEM_TENSOR_LOCK_H
#define XMEM_TENSOR_LOCK_H

#include "tensor/tensor.h"

/* As xm_lock, for any layout: the address of the first element, or of a sparse tensor's keys. */
char *tensor_lock(XTensor *tensor, XAccess access);

/* As xm_unlock, where the work on the locked data is done at `use`. */
XStatus tensor_unlock(XTensor *tensor, Stamp use);

#endif
