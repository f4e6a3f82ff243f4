/* The devices of this process. */
#ifndef XMEM_DEVICE_DEVICE_H
#define XMEM_DEVICE_DEVICE_H

#include "device/backend.h"

enum { MAX_GPUS = 32, MAX_DEVICES = MAX_GPUS + 1 };

const Device *device_host(void);

/* NULL, with a cause, for an unknown id. Only a GPU's id makes the library look for GPUs. */
const Device *device_find(int dev_id);

/* XM_ERR_DEVICE for a GPU in a forked child, where the library makes no call to it. */
XStatus device_check_usable(const Device *device);

/* Adds a GPU of another back end after those found, and returns its id. Call it before any memory is pinned
 * and before other threads use the library. */
int device_add(Device device);

static inline bool device_is_host(const Device *device) {
    return device->id == XM_CPU;
}

/* For tables of MAX_DEVICES entries. */
static inline size_t device_index(const Device *device) {
    return (size_t)device->id + 1;
}

/* "cpu", "gpu 0" and so on. */
typedef struct {
    char text[16];
} DeviceName;
DeviceName device_name(const Device *device);

#endif
