/* Host memory that every GPU reaches directly. */
#ifndef XMEM_DEVICE_PINNED_H
#define XMEM_DEVICE_PINNED_H

#include "device/device.h"

/* One registration, never adjacent to another. XM_ERR_UNSUPPORTED where the system refuses to pin it. A
 * forked child does not inherit it. */
XStatus pinned_allocate(size_t bytes, void **memory);
void pinned_release(void *memory, size_t bytes);

/* For that child, in place of a release: keeps other data from ever lying where stale pointers lead. */
void pinned_fence_off(void *memory, size_t bytes);

#endif
