/* A new pool's options. */
#ifndef XMEM_MEM_OPTIONS_H
#define XMEM_MEM_OPTIONS_H

#include "base/error.h"
#include "device/device.h"
#include "xmem/pool.h"

/* Checks what the caller gave, which may be NULL, and copies it with the defaults filled in. The allocator is
 * the source or the placement, or all zero. */
XStatus options_read(const Device *device, bool on_disk, const XMemOptions *given, XMemOptions *options,
                     XAllocator *allocator);

/* Copies any struct that begins with its struct_size, and that `macro` makes, over a zeroed one. Fields that
 * the caller does not know stay zero, and those that this library does not know must be. */
XStatus options_read_struct(const void *given, void *known, size_t known_size, const char *macro);

#endif
