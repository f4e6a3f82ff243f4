/* Keeping the values that a tensor has now. */
#ifndef XMEM_TENSOR_SNAPSHOT_H
#define XMEM_TENSOR_SNAPSHOT_H

#include "tensor/tensor.h"

/* A tensor that keeps the present values, whatever is written afterwards. For data in a pool that spills,
 * guests too, it lies in `spill_to`, and shares the backing once that is up to date. So nothing is copied
 * that is spilled or clean, nothing is brought back, and the pool's own buffer stays private. Data that may
 * be written unseen, through a lock or at its home, is copied there. Of any other data it is a clone. */
XTensor *tensor_snapshot(const XTensor *tensor);

/* Gives the storage of a twin, which nothing else refers to, a copy of its data in a pool. */
XStatus twin_copy_into(XMem *to, Storage *twin);

#endif
