/* The devices of this process. */
#ifndef XMEM_DEVICE_DEVICE_H
#define XMEM_DEVICE_DEVICE_H

#include "device/identity.h"

const Device *device_host(void);

/* NULL, with a cause, for an unknown id. Only a GPU's id makes the library look for GPUs. */
const Device *device_find(int dev_id);

/* Adds a GPU of another back end after those found, and returns its id. Call it before any memory is pinned
 * and before other threads use the library. */
int device_add(Device device);

/* As xm_device_info. */
XStatus device_describe(const Device *device, XDeviceInfo *info);

#endif
