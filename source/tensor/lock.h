/* Locks, for the library's own use. */
#ifndef XMEM_TENSOR_LOCK_H
#define XMEM_TENSOR_LOCK_H

#include "tensor/tensor.h"

/* As xm_lock, for any layout: the address of the first element, or of a sparse tensor's keys. */
char *tensor_lock(XTensor *tensor, XAccess access);

/* Its core, for a mirror: the lock is the storage's alone, and lasts as long as that does. */
char *storage_lend(const XTensor *tensor, XAccess access);

/* As xm_unlock, where the work on the locked data is done at `use`. */
XStatus tensor_unlock(XTensor *tensor, Stamp use);

#endif
