/* Stands in for CUDA's driver where `make run` asks for the GPU. CAPABILITY is such as 90, or 0 for none. */
#include <stdlib.h>

#include <cuda.h>

static int capability(void) {
    const char *text = getenv("CAPABILITY");
    return text ? (int)strtol(text, NULL, 10) : 0;
}

CUresult cuInit(unsigned Flags) {
    return Flags == 0 && capability() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    (void)dev;
    if (attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *pi = capability() / 10;
    else if (attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        *pi = capability() % 10;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}
