/* DLPack's terms for a tensor, without a loan of its data. */
#ifndef XMEM_IO_DLPACK_LAYOUT_H
#define XMEM_IO_DLPACK_LAYOUT_H

#include "io/dlpack_abi.h"
#include "xmem/tensor.h"

/* It has no address, so the data may stay spilled. The axes are the handle's own. */
XStatus dlpack_layout(XTensor *tensor, DLTensor *layout);

#endif
