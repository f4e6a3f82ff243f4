/* DLPack's terms for a tensor, without a loan of its data. */
#ifndef XMEM_IO_DLPACK_LAYOUT_H
#define XMEM_IO_DLPACK_LAYOUT_H

#include "io/dlpack_abi.h"
#include "xmem/tensor.h"

DLDataType dlpack_type(XDType dtype);

/* It has no address, so the data may stay spilled. The axes are the handle's own. */
XStatus dlpack_layout(XTensor *tensor, DLTensor *layout);

/* The reverse: a view of the tensor's data in any dtype, which begins `byte_offset` past its first element
 * and stays within the data. NULL, with a cause, unless that is a whole number of the view's elements into
 * it. */
XTensor *dlpack_view(const XTensor *whole, const DLTensor *layout);

#endif
