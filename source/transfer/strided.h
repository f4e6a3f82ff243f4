/* Copying between two strided layouts within one device. */
#ifndef XMEM_TRANSFER_STRIDED_H
#define XMEM_TRANSFER_STRIDED_H

#include "device/stream.h"

/* Strides count elements, and none is negative. The two sides do not overlap. */
XStatus strided_copy(XStream *stream, void *to, const int64_t *to_strides, const void *from,
                     const int64_t *from_strides, int rank, const int64_t *dims, size_t element_bytes);

#endif
