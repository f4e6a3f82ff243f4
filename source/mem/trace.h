/* XMEM_TRACE=FILE records the requests of all pools, or of those on XMEM_TRACE_DEVICE. A process that
 * finds FILE taken by another records in FILE.PID. */
#ifndef XMEM_MEM_TRACE_H
#define XMEM_MEM_TRACE_H

#include "base/error.h"
#include "device/device.h"

/* Says whether the device is traced. XM_ERR_FILE if it should be and the file cannot be made. */
XStatus trace_wants(const Device *device, bool *wanted);

/* Writes "a ID BYTES" and returns the id, which is never used again; or writes "f ID". */
uint64_t trace_allocation(size_t bytes);
void trace_free(uint64_t id);

#endif
