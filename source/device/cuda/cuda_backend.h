/* The CUDA back end. */
#ifndef XMEM_DEVICE_CUDA_CUDA_BACKEND_H
#define XMEM_DEVICE_CUDA_CUDA_BACKEND_H

#include "device/backend.h"

extern const Backend cuda_backend;

/* Describes up to `most` devices, creating no context. Returns their number: 0 without a driver. */
int cuda_find_devices(Device *devices, int most);

#endif
