#include "device/cuda/cuda_driver.h"

#include <cuda_runtime_api.h>

Driver driver;

static bool find_function(const char *name, void *function) {
    void **address = function;
#if CUDART_VERSION >= 12050
    cudaError_t error = cudaGetDriverEntryPointByVersion(name, address, 12000, cudaEnableDefault, NULL);
#else
    cudaError_t error = cudaGetDriverEntryPoint(name, address, cudaEnableDefault, NULL);
#endif
    return error == cudaSuccess && *address;
}

bool driver_find(void) {
#define FIND(name) &&find_function(#name, (void *)&driver.name)
    return true DRIVER_FUNCTIONS(FIND);
#undef FIND
}

int driver_attribute(const Device *device, CUdevice_attribute which) {
    int value = 0;
    driver.cuDeviceGetAttribute(&value, which, device->ordinal);
    return value;
}

CUmemAllocationProp driver_memory(const Device *device) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->ordinal}};
}

XStatus driver_check(CUresult result, const char *what) {
    if (result == CUDA_SUCCESS)
        return XM_OK;
    const char *text = NULL;
    driver.cuGetErrorString(result, &text);
    return fail(result == CUDA_ERROR_OUT_OF_MEMORY ? XM_ERR_NO_MEMORY : XM_ERR_DEVICE,
                "%s gave CUDA error %d, %s", what, (int)result, text ? text : "which has no name");
}
