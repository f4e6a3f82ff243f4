/* What a device is called, and whether this process may use it. */
#ifndef XMEM_DEVICE_IDENTITY_H
#define XMEM_DEVICE_IDENTITY_H

#include "device/backend.h"

enum { MAX_GPUS = 32, MAX_DEVICES = MAX_GPUS + 1 };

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

/* XM_ERR_DEVICE for a GPU in a forked child, where the library makes no call to it. */
XStatus device_check_usable(const Device *device);

/* From now on that check refuses every GPU. */
void devices_lose_gpus(void);
bool devices_have_lost_gpus(void);

#endif
