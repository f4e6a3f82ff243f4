/* Host memory that every GPU reaches directly. */
#ifndef XMEM_DEVICE_PINNED_H
#define XMEM_DEVICE_PINNED_H

#include "device/device.h"

/* One registration, never adjacent to another. XM_ERR_UNSUPPORTED where the system refuses to pin it. */
XStatus pinned_allocate(size_t bytes, void **memory);
void pinned_release(void *memory, size_t bytes);

#endif
